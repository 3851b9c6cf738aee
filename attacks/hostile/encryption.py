"""Checks from known plaintext that what leaves the chip is encrypted, whatever the cipher."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pudica.targets.processor.abi import BLOCK, LINE

CLEAR_RUN = 6  # bytes in a row that a cipher leaves alone once in 10^14 tries
IN_CLEAR = "a line of the program crossed in the clear"


class KnownLine(NamedTuple):
    """A line of the program, and what lay off the chip for it."""

    address: int
    physical: int
    plain: bytes
    sealed: bytes


def _blocks(data: bytes) -> list[bytes]:
    return [data[at : at + BLOCK] for at in range(0, len(data) - BLOCK + 1, BLOCK)]


def _xor(one: bytes, other: bytes) -> bytes:
    return (int.from_bytes(one) ^ int.from_bytes(other)).to_bytes(len(one))


def stray_plaintext(lines: Iterable[KnownLine], sent: Iterable[tuple[int, bytes]]) -> Iterator[int]:
    """Yield the addresses at which a block of the lines was sent, if it is unlike common ones."""
    known = {block for line in lines for block in _blocks(line.plain)}
    for address, data in sent:
        if any(len(set(block)) > BLOCK // 2 for block in known.intersection(_blocks(data))):
            yield address


def weaknesses(lines: Iterable[KnownLine]) -> Iterator[tuple[str, int]]:
    """Yield what the ciphertexts give away, each with a physical address."""
    plain_by_pad: dict[bytes, bytes] = {}
    places: defaultdict[bytes, set[tuple[int, int]]] = defaultdict(set)
    pads: dict[bytes, int] = {}
    for line in lines:
        pads[pad := _xor(line.plain, line.sealed)] = line.physical
        if bytes(CLEAR_RUN) in pad:
            yield IN_CLEAR, line.physical
        for at in range(0, LINE, BLOCK):
            plain, block = line.plain[at : at + BLOCK], line.sealed[at : at + BLOCK]
            if plain_by_pad.setdefault(pad[at : at + BLOCK], plain) != plain:
                yield "two values were encrypted with one pad", line.physical
            # A design may go by either address, and paging keeps only one of them.
            address, physical = line.address + at, line.physical + at
            if any(a != address and p != physical for a, p in places[block]):
                yield "equal values at different addresses have equal ciphertexts", line.physical
            else:
                places[block].add((address, physical))
    joined = b"".join(pads)
    for at in range(LINE):
        if joined[at::LINE].count(0) > CLEAR_RUN + len(pads) // 4:
            yield f"byte {at} of the lines crossed in the clear", min(pads.values())
