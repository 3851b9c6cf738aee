"""Errors that every layer may raise."""


class PudicaError(Exception):
    """A failure with a cause that the message names. It never holds key bytes."""


class InputError(PudicaError):
    """Something that the user gave cannot be used. Commands exit with status 2."""
