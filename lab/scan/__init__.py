"""`pudica scan`: searches dump files for keys."""
