"""LiME images: ranges of physical memory, each after a header."""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from pudica.validators.capture import Chunk, Seam
from pudica.validators.dumps.raw import RawDump
from pudica.validators.dumps.source import SEAM_SIZE, Keeper, Source
from pudica.validators.places import Place

SIGNATURE = b"EMiL\1\0\0\0"
HEADER = struct.Struct("<8sQQ8x")  # signature, first address, last address
MAX_RANGES = 8192


class _Range(NamedTuple):
    offset: int
    address: int
    size: int

    @property
    def head(self) -> tuple[int, int]:
        return self.offset, min(self.size, SEAM_SIZE)

    @property
    def tail(self) -> tuple[int, int]:
        return self.offset + self.size - self.head[1], self.head[1]


class LimeDump(RawDump):
    """A LiME image as a capture. Its headers are read as they pass, to give bytes addresses."""

    def __init__(self, name: str, source: Source) -> None:
        super().__init__(name, source, "LiME")
        self._ranges: list[_Range] = []
        self._next_header = 0
        self._keeper = Keeper([(0, HEADER.size)])

    def chunks(self) -> Iterator[Chunk]:
        for chunk in super().chunks():
            self._keeper.feed(chunk)
            while not self.damage and self._take_header():
                self._keeper.feed(chunk)
            yield chunk
        if self.size != self._next_header:
            self.damage = self.damage or "the LiME image is cut"

    def _take_header(self) -> bool:
        if len(header := self._keeper.get(self._next_header, HEADER.size)) < HEADER.size:
            return False
        signature, first, last = HEADER.unpack(header)
        if signature != SIGNATURE or last < first or len(self._ranges) == MAX_RANGES:
            self.damage = f"the LiME image is corrupt, or has over {MAX_RANGES:,} ranges"
            return False
        self._ranges.append(new := _Range(self._next_header + HEADER.size, first, last - first + 1))
        self._next_header = new.offset + new.size
        for wanted in {new.head, new.tail, (self._next_header, HEADER.size)}:
            self._keeper.want(*wanted)
        return True

    def seams(self) -> Iterator[Seam]:
        pairs = pairwise(sorted(self._ranges, key=lambda each: each.address))
        return self._keeper.seams(
            (a.tail, b.head) for a, b in pairs if a.address + a.size == b.address
        )

    def place(self, offset: int) -> Place:
        index = bisect_right(self._ranges, offset, key=lambda each: each.offset) - 1
        if index < 0 or offset >= (found := self._ranges[index]).offset + found.size:
            return super().place(offset)
        return Place.physical(found.address + offset - found.offset)
