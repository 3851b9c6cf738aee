"""Searches captures for secrets. It knows nothing of targets."""
