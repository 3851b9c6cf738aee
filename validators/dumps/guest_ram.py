"""A guest's RAM, put together in nameless files from pages that arrive in any order."""

import os
from collections.abc import Iterator
from contextlib import ExitStack

from pudica.validators.capture import Chunk
from pudica.validators.dumps.source import SEAM_SIZE, source_of
from pudica.validators.dumps.spool import scratch_file


class RebuiltRam:
    """The last state of all pages, followed by every version that a later one replaced.

    A replaced page keeps the edges that its neighbours had, so a copy across them stays whole.
    """

    def __init__(self, size: int, page_size: int, stack: ExitStack) -> None:
        self.size, self.page_size = size, page_size
        self.pages_seen, self.is_blank = 0, True
        self._seen = bytearray(size // page_size // 8 + 1)
        self._zeros = bytes(page_size)
        self._image, self._history, self._origins = (scratch_file(stack) for _ in range(3))
        self._image.truncate(size)
        self._version_size = page_size + 2 * SEAM_SIZE
        self._versions = 0

    def page(self, offset: int) -> bytes:
        """Return the page at this offset, as it is now."""
        return os.pread(self._image.fileno(), self.page_size, offset)

    def put(self, offset: int, page: bytes) -> None:
        """Make this the content of the page at `offset`."""
        index, bit = divmod(offset // self.page_size, 8)
        old = self._zeros
        if self._seen[index] >> bit & 1:
            old = self.page(offset)
        else:
            self._seen[index] |= 1 << bit
            self.pages_seen += 1
        if page == old:
            return
        if old != self._zeros:
            self._retire(offset)
        self.is_blank = False
        while page:  # a write is short just before the disk is full, and the next one raises
            written = os.pwrite(self._image.fileno(), page, offset)
            page, offset = page[written:], offset + written

    def _retire(self, offset: int) -> None:
        start = max(offset - SEAM_SIZE, 0)
        version = os.pread(self._image.fileno(), self._version_size, start)
        self._history.write(version.ljust(self._version_size, b"\0"))
        self._origins.write(start.to_bytes(8))
        self._versions += 1

    def _version_offset(self, number: int) -> int:
        return self.size + 1 + number * (self._version_size + 1)  # apart, so that none adjoin

    @property
    def end(self) -> int:
        """An offset that lies past all chunks."""
        return self._version_offset(self._versions)

    def chunks(self) -> Iterator[Chunk]:
        """Yield the image without its holes, and then the replaced versions."""
        yield from source_of(self._image.fileno()).chunks()
        self._history.seek(0)
        self._origins.flush()
        for number in range(self._versions):
            yield Chunk(self._version_offset(number), self._history.read(self._version_size))

    def origin(self, offset: int) -> int:
        """Return the offset in the image that a byte of any chunk has, or had."""
        if offset < self.size:
            return offset
        number, within = divmod(offset - self.size - 1, self._version_size + 1)
        return int.from_bytes(os.pread(self._origins.fileno(), 8, 8 * number)) + within
