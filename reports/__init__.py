"""The report, and the ways to write it."""
