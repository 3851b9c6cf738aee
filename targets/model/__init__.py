"""Runs RTM transactions on Unicorn, for CPUs that cannot."""
