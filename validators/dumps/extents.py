"""Ranges of memory that lie somewhere in a file."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from pudica.validators.capture import Chunk
from pudica.validators.dumps.source import SEAM_SIZE


class FileExtent(NamedTuple):
    """A range of memory, and where the file has it. The functions take lists sorted by offset."""

    offset: int
    address: int
    size: int

    @property
    def head(self) -> tuple[int, int]:
        """The offset and size of its first bytes, as a seam needs them."""
        return self.offset, min(self.size, SEAM_SIZE)

    @property
    def tail(self) -> tuple[int, int]:
        """The offset and size of its last bytes."""
        return self.offset + self.size - self.head[1], self.head[1]

    def address_of(self, offset: int) -> int:
        """Return the address of the byte at this offset of the file."""
        return self.address + offset - self.offset


def _index(extents: Sequence[FileExtent], offset: int) -> int:
    return bisect_right(extents, offset, key=lambda extent: extent.offset) - 1


def extent_at(extents: Sequence[FileExtent], offset: int) -> FileExtent | None:
    """Return the extent that holds the byte at this offset, if one does."""
    index = _index(extents, offset)
    found = extents[index] if index >= 0 else None
    return found if found and offset < found.offset + found.size else None


def within(extents: Sequence[FileExtent], chunk: Chunk) -> Iterator[bytes]:
    """Yield the parts of the chunk that lie in an extent."""
    first, last = _index(extents, chunk.offset), _index(extents, chunk.offset + len(chunk.data))
    for extent in extents[max(first, 0) : last + 1]:
        start = extent.offset - chunk.offset
        yield chunk.data[max(start, 0) : max(start + extent.size, 0)]


def parted(extents: Sequence[FileExtent]) -> Iterator[tuple[FileExtent, FileExtent]]:
    """Yield the pairs that adjoin in memory, but not in the file."""
    for low, high in pairwise(sorted(extents, key=lambda extent: extent.address)):
        if low.address + low.size == high.address and low.offset + low.size != high.offset:
            yield low, high
