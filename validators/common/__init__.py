"""Helpers for every layer: small files, native programs, extensions and tables."""
