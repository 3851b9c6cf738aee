"""Keeps a run's report on disk as it grows, says how it was made, and opens saved ones."""
