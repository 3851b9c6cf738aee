"""Recognises the signatures that a program makes, and works out what making them computed."""
