"""Searches captures for secrets, and for numbers that give them away."""
