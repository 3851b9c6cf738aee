"""Reads a TOML file, and each of its tables strictly."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pudica.validators.common.discretion import WITHHELD, could_be_secret
from pudica.validators.common.files import decode_text, read_small
from pudica.validators.errors import InputError

T = TypeVar("T")


def load_toml(path: Path, limit: int, what: str, parse: Callable[[dict[str, Any]], T]) -> T:
    """Return what `parse` makes of a file, however an editor saved it. Errors name the file."""
    import tomllib  # slow to load

    text = decode_text(read_small(path, limit, what))
    try:
        if text is None:
            raise InputError("it is not UTF-8 text")
        return parse(tomllib.loads(re.sub(r"\r\n?", "\n", text)))
    except (tomllib.TOMLDecodeError, InputError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


class TomlTable:
    """Hands out values by type, and objects to whatever is left: a typo must not loosen a check."""

    def __init__(self, values: object, title: str) -> None:
        if not isinstance(values, dict):
            raise InputError(f"{title} must be a table")
        self._values, self._title = dict(values), title
        self._known: list[str] = []

    def take(self, name: str, kinds: tuple[type, ...], wanted: str, default: Any) -> Any:
        """Remove a value and return it, or `default`. `wanted` names its `kinds` for an error."""
        self._known.append(name)
        value = self._values.pop(name, default)
        if value is not default and type(value) not in kinds:
            raise InputError(f"{name} must be {wanted}")
        return value

    def is_text(self, name: str) -> bool:
        """Whether a string of this name is there to take."""
        return isinstance(self._values.get(name), str)

    def text(self, name: str) -> str:
        """Take a string, and strip it. It is empty if absent."""
        return str(self.take(name, (str,), "a string", "")).strip()

    def count(self, name: str) -> int | None:
        """Take a whole number that is not negative, or None if absent."""
        value: int | None = self.take(name, (int,), "a whole number", None)
        if value is not None and value < 0:
            raise InputError(f"{name} cannot be negative")
        return value

    def strings(
        self, name: str, among: Sequence[str] = (), may_be_empty: bool = False
    ) -> list[str]:
        """Take a string or a list of strings, as a list. Each must be in `among`, if given."""
        value = self.take(name, (str, list), "a string or a list of strings", None)
        values = [value] if isinstance(value, str) else value or []
        if value == [] and not may_be_empty:
            raise InputError(f"{name} cannot be empty: leave it out to mean any")
        if not all(isinstance(each, str) for each in values):
            raise InputError(f"{name} must be a string or a list of strings")
        for each in values:
            if among and each.strip() not in among:
                raise InputError(f"{name} is one of {', '.join(among)}, not {each!r}")
        return [each.strip() for each in values]

    def mapping(self, name: str) -> dict[str, str]:
        """Take a table whose values are all strings."""
        value = self.take(name, (dict,), "a table", {})
        if not all(isinstance(each, str) for each in value.values()):
            raise InputError(f"every value under [{name}] must be a string (quote names with dots)")
        return dict(value)

    def close(self) -> None:
        """Raise if the table holds a name that nobody took."""
        for name in self._values:
            shown = WITHHELD if could_be_secret(name) else repr(name)
            raise InputError(f"{self._title} has no {shown}; it takes {', '.join(self._known)}")
