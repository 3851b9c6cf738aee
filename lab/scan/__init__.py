"""`pudica scan`: searches dump files or a running process for keys."""
