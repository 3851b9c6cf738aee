"""What a protection costs: the SGX/SEV study's workloads, plain and under a launcher."""
