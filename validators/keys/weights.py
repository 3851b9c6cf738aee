"""How much of a secret each of its bytes gives away."""

MIN_SECRET_SIZE = 8

_BITS_SET = bytes(byte.bit_count() for byte in range(256))
_ONES_FOR_ZERO = b"\xff" + bytes(255)


def _runs_in(data: bytes) -> int:
    """Return a number that has 0xff for each byte in a run of four or more equal ones."""
    number = int.from_bytes(data)
    changes = (number ^ number >> 8).to_bytes(len(data))[1:]
    if b"\0\0\0" not in changes:
        return 0
    repeats = int.from_bytes(changes.translate(_ONES_FOR_ZERO))
    fourths = repeats & repeats >> 8 & repeats >> 16
    return fourths | fourths << 8 | fourths << 16 | fourths << 24


def weights_of(data: bytes, mask: bytes | None = None) -> bytes:
    """Return the number of secret bits in each byte of binary data.

    The secret bits are those set in `mask` (by default, all).
    """
    weights = bytes(mask).translate(_BITS_SET) if mask else b"\x08" * len(data)
    # Test keys can hold long runs of one byte, and so does all memory.
    if runs := _runs_in(data):
        return (int.from_bytes(weights) & ~runs).to_bytes(len(weights))
    return weights


def is_searchable(value: bytes) -> bool:
    """Whether the value has a varied stretch that the scanner's stride cannot step over."""
    return b"\x08" * MIN_SECRET_SIZE in weights_of(value)
