"""How much of a secret each of its bytes gives away."""

import re

MIN_SECRET_SIZE = 8

_BITS_SET = bytes(byte.bit_count() for byte in range(256))
_RUN = re.compile(rb"(.)\1{3,}", re.DOTALL)


def _has_run(data: bytes) -> bool:
    """Whether `_RUN` may match, which this tells several times as fast."""
    number = int.from_bytes(data)
    return b"\0\0\0" in (number ^ number >> 8).to_bytes(len(data))


def weights_of(data: bytes, mask: bytes | None = None) -> bytes:
    """Return the number of secret bits in each byte of binary data.

    The secret bits are those set in `mask` (by default, all).
    """
    weights = bytearray(mask.translate(_BITS_SET) if mask else b"\x08" * len(data))
    if not _has_run(data):
        return bytes(weights)
    # Test keys can hold long runs of one byte, and so does all memory.
    for run in _RUN.finditer(data):
        weights[run.start() : run.end()] = bytes(len(run[0]))
    return bytes(weights)


def is_searchable(value: bytes) -> bool:
    """Whether the value has a varied stretch that the scanner's stride cannot step over."""
    return b"\x08" * MIN_SECRET_SIZE in weights_of(value)
