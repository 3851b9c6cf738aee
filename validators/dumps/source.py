"""A dump's bytes as a stream, whether it is a file, a sparse file or a pipe."""

import errno
import heapq
import os
import select
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError

from pudica.validators.capture import CHUNK_SIZE, Chunk, Seam
from pudica.validators.dumps.sharing import ALONE, Share

SEAM_SIZE = 2048  # kept on each side of a seam
HOLE_EDGE = 4096  # of a hole, which is read for secrets that begin or end with zeros

_ZEROS = bytes(CHUNK_SIZE)


class DamageError(Exception):
    """A dump's structure cannot be followed any further. The message becomes its `damage`."""


def is_zeros(data: bytes) -> bool:
    """Whether all the bytes are zero."""
    return _ZEROS.startswith(data) if len(data) <= CHUNK_SIZE else not data.strip(b"\0")


def numbered(pieces: Iterable[bytes], offset: int = 0) -> Iterator[Chunk]:
    """Yield the pieces as chunks that follow each other, from `offset` on."""
    for data in filter(None, pieces):
        yield Chunk(offset, data)
        offset += len(data)


class Source:
    """Chunks that are read once, front to back. A range that no chunk covers is zeros."""

    def __init__(self, chunks: Iterable[Chunk], size: int | None = None) -> None:
        self.size = size
        self.fd: int | None = None  # where the same bytes can be read in any order
        self.damage = ""
        self.skipped_zeros = 0
        self._rest = iter(chunks)
        self._peeked: deque[Chunk] = deque()

    def peek(self, size: int) -> bytes:
        """Return the first `size` bytes, or all if there are fewer. Only before `chunks`."""
        while not self._peeked or self._peeked[-1].offset + len(self._peeked[-1].data) < size:
            if (chunk := next(self._rest, None)) is None:
                break
            self._peeked.append(chunk)
        start = bytearray()
        for offset, data in self._peeked:
            start += bytes(min(offset, size) - len(start)) + data[: max(size - offset, 0)]
        return bytes(start)

    def chunks(self) -> Iterator[Chunk]:
        """Yield the content, counting the holes in `skipped_zeros`, and set `size` at the end."""
        end = 0
        while chunk := self._peeked.popleft() if self._peeked else next(self._rest, None):
            self.skipped_zeros += chunk.offset - end
            end = chunk.offset + len(chunk.data)
            yield chunk
        self.size = end

    def dense(self) -> Iterator[bytes]:
        """Yield the content with its holes filled in."""
        end = 0
        for offset, data in self.chunks():
            for at in range(end, offset, CHUNK_SIZE):
                yield bytes(min(CHUNK_SIZE, offset - at))
            yield data
            end = offset + len(data)


class FileSource(Source):
    """A regular file without its holes. Any range of it can be read, from any thread."""

    def __init__(self, fd: int, size: int, share: Share = ALONE) -> None:
        self._file, self.file_size, self._share = fd, size, share
        self._is_abandoned = False
        self.has_shrunk = False  # a read has met its end before `size`
        # Whether `chunks` must read a range. It passes over the others as if they were holes.
        self.is_needed: Callable[[int, int], bool] = _always
        super().__init__(self._read(0, size, lambda *span: self.is_needed(*span)), size)
        self.fd = fd

    def abandon(self) -> None:
        """Make the threads that read it raise CancelledError."""
        self._is_abandoned = True

    def between(self, start: int, end: int) -> Iterator[Chunk]:
        """Yield the bytes that `chunks` would yield of this range."""
        return self._read(max(start, 0), min(end, self.file_size), _always)

    def runs(self, start: int, end: int) -> list[range]:
        """Return the parts of this range that `between` would yield without a hole."""
        runs: list[range] = []
        for cell in self._cells(max(start, 0), min(end, self.file_size)):
            first = runs.pop().start if runs and runs[-1].stop == cell.start else cell.start
            runs.append(range(first, cell.stop))
        return runs

    def read(self, start: int, end: int) -> bytes:
        """Return these bytes, or fewer if the file has shrunk."""
        self._share.check()
        if self._is_abandoned:
            raise CancelledError
        data = b""
        while missing := end - start - len(data):
            if not (more := os.pread(self._file, missing, end - missing)):
                self.has_shrunk = True
                break
            data += more
        return data

    def _read(self, start: int, end: int, is_needed: Callable[[int, int], bool]) -> Iterator[Chunk]:
        for cell in self._cells(start, end):
            if cell.stop > self.file_size - HOLE_EDGE or is_needed(cell.start, cell.stop):
                if data := self.read(cell.start, cell.stop):
                    yield Chunk(cell.start, data)
                if len(data) < len(cell):
                    return

    def _cells(self, offset: int, end: int) -> Iterator[range]:
        """Yield the cells that are not left out, as far as they lie in this range."""
        while (offset := max(offset, self.next_cell(offset))) < end:
            yield (cell := range(offset, min(_cell_of(offset) + CHUNK_SIZE, end)))
            offset = cell.stop

    def next_cell(self, offset: int) -> int:
        """Return the first cell, from the offset's on, with data or the file's end in or near it.

        Whole cells are read or left out, so it does not matter where the reading began.
        """
        try:
            data = os.lseek(self._file, max(_cell_of(offset) - HOLE_EDGE, 0), os.SEEK_DATA)
        except OSError as error:
            data = self.file_size if error.errno == errno.ENXIO else offset
        return _cell_of(min(data, self.file_size) - HOLE_EDGE)


def _cell_of(offset: int) -> int:
    return offset - offset % CHUNK_SIZE


def _always(_start: int, _end: int) -> bool:
    return True


def source_of(fd: int, share: Share = ALONE) -> Source:
    """Return a descriptor's bytes as a source, which skips the holes of a regular file."""
    status = os.fstat(fd)
    if stat.S_ISREG(status.st_mode) and status.st_size and os.lseek(fd, 0, os.SEEK_CUR) == 0:
        return FileSource(fd, status.st_size, share)
    return Source(_stream_chunks(fd))


def _stream_chunks(fd: int) -> Iterator[Chunk]:
    return numbered(iter(lambda: b"".join(_pieces(fd, CHUNK_SIZE)), b""))


def _pieces(fd: int, size: int) -> Iterator[bytes]:
    """Yield pieces of up to `size` bytes in all, fewer only at the end of the stream.

    It waits in short turns: a signal just before a blocking read would stay unhandled.
    """
    readable = select.poll()
    readable.register(fd, select.POLLIN)
    while size:
        if readable.poll(200):
            if not (piece := os.read(fd, size)):
                return
            size -= len(piece)
            yield piece


class Keeper:
    """Copies chosen ranges out of a stream as it passes."""

    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        self._waiting = sorted(set(ranges))
        self._open: list[tuple[int, int]] = []
        self._kept: dict[tuple[int, int], bytearray] = {}

    def want(self, offset: int, size: int) -> None:
        """Ask for one more range.

        It must start in or after the last chunk fed, which may then be fed again.
        """
        heapq.heappush(self._waiting, (offset, size))

    def waits_before(self, end: int) -> bool:
        """Whether a range that is not yet complete starts before this offset."""
        return bool(self._open or (self._waiting and self._waiting[0][0] < end))

    def feed(self, chunk: Chunk) -> None:
        """Keep whatever the chunk holds of the wanted ranges."""
        end = chunk.offset + len(chunk.data)
        while self._waiting and self._waiting[0][0] < end:
            self._open.append(heapq.heappop(self._waiting))
        for offset, size in self._open:
            kept = self._kept.setdefault((offset, size), bytearray())
            kept += bytes(max(min(chunk.offset - offset, size) - len(kept), 0))
            start = offset + len(kept) - chunk.offset
            kept += chunk.data[start : start + size - len(kept)]
        self._open = [(offset, size) for offset, size in self._open if offset + size > end]

    def get(self, offset: int, size: int) -> bytes:
        """Return a wanted range. It is shorter than asked for if the stream ended first."""
        return bytes(self._kept.get((offset, size), b""))

    def pop(self, offset: int, size: int) -> bytes:
        """Return a wanted range as `get` does, and forget it."""
        return bytes(self._kept.pop((offset, size), b""))

    def seams(self, pairs: Iterable[tuple[tuple[int, int], tuple[int, int]]]) -> Iterator[Seam]:
        """Yield a seam for each pair of kept ranges whose left one is complete."""
        for left, right in pairs:
            if len(data := self.get(*left)) == left[1]:
                yield Seam(Chunk(left[0], data), Chunk(right[0], self.get(*right)))
