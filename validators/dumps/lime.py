"""LiME images: ranges of physical memory, each after a header."""

import struct
from collections.abc import Iterator

from pudica.validators.capture import Chunk, Seam
from pudica.validators.dumps.extents import FileExtent, extent_at, parted, within
from pudica.validators.dumps.raw import ONLY_ZEROS, RawDump
from pudica.validators.dumps.sharing import ALONE, Share
from pudica.validators.dumps.source import SEAM_SIZE, Keeper, Source
from pudica.validators.places import Place

SIGNATURE = b"EMiL\1\0\0\0"
HEADER = struct.Struct("<8sQQ8x")  # signature, first address, last address
MAX_RANGES = 8192


class LimeDump(RawDump):
    """A LiME image as a capture. Its headers are read as they pass, to give bytes addresses."""

    def __init__(self, name: str, source: Source, share: Share = ALONE) -> None:
        super().__init__(name, source, "LiME")
        self._ranges: list[FileExtent] = []
        self._next_header, self._share = 0, share
        self._keeper = Keeper([(0, HEADER.size)])

    def chunks(self) -> Iterator[Chunk]:
        for chunk in super().chunks():
            self._keeper.feed(chunk)
            while not self.damage and self._take_header():
                self._keeper.feed(chunk)
            yield chunk
        if self.size != self._next_header and self.damage in ("", ONLY_ZEROS):
            self.damage = "the LiME image is cut"

    def _take_header(self) -> bool:
        if len(header := self._keeper.get(self._next_header, HEADER.size)) < HEADER.size:
            return False
        signature, first, last = HEADER.unpack(header)
        if signature != SIGNATURE or last < first or len(self._ranges) == MAX_RANGES:
            self.damage = f"the LiME image is corrupt, or has over {MAX_RANGES:,} ranges"
            return False
        self._ranges.append(
            new := FileExtent(self._next_header + HEADER.size, first, last - first + 1)
        )
        self._share.expect_tables(3 * SEAM_SIZE * len(self._ranges))
        self._next_header = new.offset + new.size
        for wanted in {new.head, new.tail, (self._next_header, HEADER.size)}:
            self._keeper.want(*wanted)
        return True

    def waits_before(self, end: int) -> bool:
        return self._keeper.waits_before(end)

    def memory_in(self, chunk: Chunk) -> Iterator[bytes]:
        return within(self._ranges, chunk)

    def seams(self) -> Iterator[Seam]:
        return self._keeper.seams((low.tail, high.head) for low, high in parted(self._ranges))

    def place(self, offset: int) -> Place:
        found = extent_at(self._ranges, offset)
        return Place.physical(found.address_of(offset)) if found else super().place(offset)
