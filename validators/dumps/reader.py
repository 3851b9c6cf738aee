"""Reads a source by the byte, for formats whose records follow each other."""

from collections.abc import Iterator

from pudica.validators.capture import CHUNK_SIZE
from pudica.validators.dumps.source import Source, is_zeros


class ByteReader:
    """A position in a source, which moves forward. Every result is short only at the end."""

    def __init__(self, source: Source) -> None:
        self._pieces, self._held, self._at = source.dense(), b"", 0

    def _fill(self, size: int) -> None:
        if (missing := size - len(self._held) + self._at) <= 0:
            return
        pieces = [self._held[self._at :]]
        while missing > 0 and (piece := next(self._pieces, None)) is not None:
            pieces.append(piece)
            missing -= len(piece)
        self._held, self._at = b"".join(pieces), 0

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes, and stay before them."""
        self._fill(size)
        return self._held[self._at : self._at + size]

    def read(self, size: int) -> bytes:
        """Return the next `size` bytes. The caller bounds the size."""
        data = self.peek(size)
        self._at += len(data)
        return data

    def read_some(self, most: int = CHUNK_SIZE) -> bytes:
        """Return up to `most` bytes of those at hand, and none only at the end."""
        self._fill(1)
        return self.read(min(most, len(self._held) - self._at))

    def back(self, size: int) -> None:
        """Give back the last `size` bytes of what the latest call has read."""
        self._at -= size

    def take(self, size: int) -> Iterator[bytes]:
        """Yield the next `size` bytes in pieces."""
        while size > 0 and (piece := self.read_some(min(size, CHUNK_SIZE))):
            size -= len(piece)
            yield piece

    def rest(self) -> Iterator[bytes]:
        """Yield all that is left, in pieces."""
        return iter(self.read_some, b"")

    def skip_zeros(self, unit: int = 1) -> int:
        """Move past whole units of zeros, and return how many bytes that was."""
        skipped = 0
        for size in (1 << 16, 512, unit):
            while self.peek(1) == b"\0" and len(data := self.peek(size)) == size and is_zeros(data):
                skipped += len(self.read(size))
        return skipped
