"""Tells the user which fields of their files are searched for."""

from collections.abc import Callable, Iterable

from pudica.reports.text import LastingMessage
from pudica.validators.keys.user_keys import UserKey


def announce_fields(keys: Iterable[UserKey], progress: Callable[[str], None]) -> None:
    """Give the names of the fields that were taken from each file, never their values."""
    for key in keys:
        if key.fields:
            progress(LastingMessage(f"taking from {key.name}: {', '.join(key.fields)}"))
