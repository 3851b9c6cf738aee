"""`pudica profile`: how transactions fare, by the CPU's counters or in the model."""
