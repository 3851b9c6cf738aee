"""One value of a file, and the tree that it comes from."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeAlias

MAX_DEPTH, MAX_VALUES, MAX_TEXT = 64, 100_000, 4 << 20


class TooComplexError(Exception):
    """A document is past a limit. The message completes "FILE ...", and quotes nothing of it."""


class DocumentSyntaxError(Exception):
    """A parser refused a document. Its own message is not kept, as it may quote a secret."""

    def __init__(self, line: int | None = None) -> None:
        super().__init__()
        self.line = line


@dataclass
class Pairs:
    """A mapping, as a list: a name may come twice, and parsers disagree on which one wins."""

    items: list[tuple[str, "Node"]] = field(repr=False)


# Every scalar is the text that the file has, so 0123 or 1e5 never becomes a number.
Node: TypeAlias = "str | list[Node] | Pairs"


class Secrecy(Enum):
    """How far a field's name and place say that it is a secret."""

    PUBLIC = auto()  # only a private key, or a token that says what it is, counts
    UNKNOWN = auto()  # also a long random token
    LIKELY = auto()  # any value but a number, a host or a path
    SECRET = auto()  # any value but a switch, or a reference to another
    GIVEN = auto()  # any value: the user named it, or the file has nothing else


@dataclass(frozen=True)
class ConfigField:
    """A value, and the names that lead to it. A line of a bare secret has none."""

    path: tuple[str, ...] = field(repr=False)
    text: str = field(repr=False)
    secrecy: Secrecy
    line: int | None = None  # of a bare secret, in a file that has several
    has_public_parts: bool = False  # such as a URL: only a whole copy counts
    is_opened: bool = False  # its parts are fields of their own, and it is no secret itself
    is_base64: bool = False  # by the rules of its document
    jwk: dict[str, str] | None = field(default=None, repr=False)
