"""`pudica check`: runs a user's program, and searches its memory for its keys."""
