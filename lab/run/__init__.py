"""`pudica run` and `pudica defects`: pair targets with attacks, and gather the facts."""
