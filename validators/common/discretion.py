"""Decides which of the user's own words a message may repeat.

People type a key or a password where a file's name belongs, and logs outlive the mistake.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

WITHHELD = "<withheld>"
SHORTEST_SECRET = 8
_FILE_NAME = re.compile(
    r"[\w ./+@-]*\.(pem|der|key|crt|cer|pub|p12|pfx|p8|pk8|asc|gpg|jwks?|json|ya?ml|toml|xml|ini"
    r"|env|conf|cfg|properties|txt|log|hex|bin|core|dump|dmp|raw|lime|gz|xz|zst|tar|zip)",
    re.I,
)
# A name or a flag, a small number, or the usual name of a core.
_PLAIN = re.compile(r"[a-z_./-]{,24}|[\d.+-]{,12}|core\.[a-z.-]*\d{1,8}")
_RANDOM = re.compile(r"(?=[a-zA-Z+=]*\d)[a-zA-Z\d+=]{20}")
_DATA = re.compile(r"b'.*'|b\".*\"|(?=[\w+/=-]*\d)[\w+/=-]{12,}|(?:\w{1,4}[,: ] ?){7,}\w*", re.S)


def is_file_name(word: str) -> bool:
    """Whether the word is surely meant as a file's name, even if there is no such file."""
    if os.path.lexists(word):
        return True
    path = Path(word)
    folder = next((each for each in path.parents if os.path.isdir(each)), Path())
    rest = word if not folder.name else str(path.relative_to(folder))
    if _RANDOM.search(rest) or not word.isprintable():
        return False
    return bool(folder.name or _FILE_NAME.fullmatch(word))


def could_be_secret(word: str) -> bool:
    """Whether an argument may be a secret. Of one that should name a secret's file, any may."""
    return len(word) >= SHORTEST_SECRET and not (_PLAIN.fullmatch(word) or is_file_name(word))


def without_arguments(message: str, arguments: Iterable[str]) -> str:
    """Return the message without those of the arguments, or their parts, that could be secret."""
    pieces = {
        piece
        for argument in arguments
        for piece in (argument, *argument.split("=", 1), *re.split(r"[\r\n=]", argument))
        if len(piece) >= SHORTEST_SECRET
    }
    for piece in sorted(pieces, key=len, reverse=True):
        spellings = {piece, repr(piece)[1:-1], ascii(piece)[1:-1], str(Path(piece))}
        for spelling in spellings:
            if len(spelling) >= SHORTEST_SECRET and spelling in message and could_be_secret(piece):
                message = message.replace(spelling, WITHHELD)
    return message


def without_data(text: str) -> str:
    """Return an extension's words without what may spell bytes or a long number, but for paths."""
    plain = "".join(each if each.isascii() else "?" for each in text)
    pieces = re.split(r"(?<!\S)(/[\w./-]+)", plain)
    return "".join(each if os.path.lexists(each) else _DATA.sub(WITHHELD, each) for each in pieces)
