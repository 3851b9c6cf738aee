"""Compares recordings of every instruction, for what depends on a secret."""
