"""One way to write a secret as bytes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from pudica.validators.keys.secret import Secret


@dataclass(frozen=True)
class Form:
    """The bytes of a secret in one encoding, and how the search is to treat them."""

    name: str
    data: bytes = field(repr=False)
    # The secret bits in each byte. Evidence is counted in these, so padding never makes a finding.
    weights: bytes = field(repr=False)
    plain: bool = False  # the secret's own bytes, which get half of the false-alarm budget
    sparse: bool = False  # ASCII with about four secret bits a byte or fewer
    name_in_lines: str = ""  # set for text that is also found broken into lines
    anchored: bool = False  # starts with public bytes that must match too
    thinned: bool = False  # indexed by half its windows: found from one whole limb or 11 bytes
    derived: bool = False  # computed from the secret, so a part of it is no part of the secret
    sampled: bool = False  # indexed by a quarter of its windows: found from 40 bytes


Encoding = Callable[[Secret], Iterable[Form]]


def swap_within_words(data: bytes, width: int) -> bytes:
    """Reverse the bytes of each word of `width` bytes. Zeros first fill up the last word."""
    data += bytes(-len(data) % width)
    swapped = bytearray(len(data))
    for at in range(width):
        swapped[at::width] = data[width - 1 - at :: width]
    return bytes(swapped)
