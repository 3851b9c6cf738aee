"""One way to write a secret as bytes."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from pudica.validators.secret import Secret

_BITS_SET = bytes(byte.bit_count() for byte in range(256))
_RUN = re.compile(rb"(.)\1{3,}", re.DOTALL)


@dataclass(frozen=True)
class Form:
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


Encoding = Callable[[Secret], Iterable[Form]]


def weights_of(data: bytes, mask: bytes | None = None) -> bytes:
    """Weights for binary data, whose secret bits are those set in `mask` (by default, all)."""
    weights = bytearray(mask.translate(_BITS_SET) if mask else b"\x08" * len(data))
    # Test keys can hold long runs of one byte, and so does all memory.
    for run in _RUN.finditer(data):
        weights[run.start() : run.end()] = bytes(len(run[0]))
    return bytes(weights)


def swap_within_words(data: bytes, width: int) -> bytes:
    data += bytes(-len(data) % width)
    return b"".join(data[at : at + width][::-1] for at in range(0, len(data), width))
