"""Text that came from users, their files or their programs."""

import os
import re
import shlex
from collections.abc import Iterable


def printable(text: str) -> str:
    """Return the text with control characters as escapes, so that they cannot act on a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def byte_count(size: float) -> str:
    """Return a size in words, such as "512 bytes" or "1.5 MiB"."""
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:,.0f} {unit}" if unit == "bytes" else f"{size:,.1f} {unit}"


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return the count with its noun, such as "1 case" or "2 cases"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Iterable[str], separator: str = ", ", most: int = 8) -> str:
    """Join the first `most` distinct names, and say how many more there are."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most:,} more" if distinct[most:] else ""
    return separator.join(distinct[:most]) + more


def shell_line(words: Iterable[str]) -> str:
    """Return the words as a command line for bash.

    Control characters and undecodable bytes are spelled out, and mean the same.
    """

    def quoted(word: str) -> str:
        if word.isprintable():
            return shlex.quote(word)
        try:
            data = os.fsencode(word)
        except UnicodeError:
            data = word.encode(errors="backslashreplace")
        return "$'" + re.sub(rb"[^ -~]|['\\]", lambda m: b"\\x%02x" % m[0][0], data).decode() + "'"

    return " ".join(map(quoted, words))


def shortened(name: str, most: int = 60) -> str:
    """Return a long name without its start: the end of a path says the most."""
    return name if len(name) <= most else "..." + name[3 - most :]


class LastingMessage(str):
    """A message of progress that qualifies the result, so that the next must not overwrite it."""
