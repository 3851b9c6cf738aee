"""Targets that run natively, as traced processes."""
