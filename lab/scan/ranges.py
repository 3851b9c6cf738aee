"""Cuts a capture into ranges that are searched apart, and merges what they yield."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple, Self, TypeVar

from pudica.lab.scan.files import CHANGED
from pudica.lab.scan.walk import Searched
from pudica.validators.capture import Capture, Chunk
from pudica.validators.dumps.raw import RawDump
from pudica.validators.dumps.source import FileSource
from pudica.validators.search.blocks import BLOCK_SIZE
from pudica.validators.search.pieces import Piece
from pudica.validators.search.scanner import Scanner

SMALLEST_RANGE, LARGEST_RANGE = 8 << 20, 256 << 20
RANGES_PER_THREAD = 8  # so that the threads end at nearly the same time
EVERYTHING = range(sys.maxsize)

Item = TypeVar("Item")
Result = TypeVar("Result")


class PlainDump(NamedTuple):
    """A capture whose offsets are those of a file, so that any range of it can be read."""

    capture: RawDump
    file: FileSource

    @classmethod
    def of(cls, capture: Capture) -> Self | None:
        if isinstance(capture, RawDump) and isinstance(capture.source, FileSource):
            return cls(capture, capture.source)
        return None


def range_size(total: float, threads: int) -> int:
    """Return the size of the ranges in which so many threads best share `total` bytes."""
    size = int(total / (RANGES_PER_THREAD * threads)) // BLOCK_SIZE * BLOCK_SIZE
    return min(max(size, SMALLEST_RANGE), LARGEST_RANGE)


def in_order(
    start: Callable[[Item], Future[Result]], items: Iterable[Item], ahead: int
) -> Generator[tuple[Item, Future[Result]], None, None]:
    """Yield each item with its work, which has been started for up to `ahead` of them.

    Closing the generator cancels the rest, and waits for what is running in this process.
    """
    started: deque[tuple[Item, Future[Result]]] = deque()
    try:
        for item in items:
            started.append((item, start(item)))
            if len(started) >= ahead:
                yield started[0]
                started.popleft()
        while started:
            yield started[0]
            started.popleft()
    finally:
        wait([work for _, work in started if not work.cancel()])


def ranges_of(source: FileSource, size: int) -> Iterator[range]:
    """Cut a file into ranges of this size. One that starts in a hole takes all of that besides."""
    start = 0
    while start < source.file_size:
        end = (max(start, source.next_cell(start)) // size + 1) * size
        yield range(start, end)
        start = end


def search_range(scanner: Scanner, source: FileSource, own: range) -> Piece:
    """Read one range of a file, and search it."""
    return scanner.search_range(source, own.start, own.stop, source.file_size)


def search_in_ranges(
    scanner: Scanner,
    plain: PlainDump,
    size: int,
    pieces_of: Callable[[Iterator[range]], Generator[Piece, None, None]],
) -> Searched:
    """Search a file in ranges of this size. Here, only what its structure needs is read."""
    capture, source = plain
    skimmed = capture.skim()

    def pieces() -> Generator[Piece, None, None]:
        read = scanned = 0
        with closing(pieces_of(ranges_of(source, size))) as searched:
            for piece in searched:
                # In step with the search, so that what both need is read from the disk once.
                while read < piece.end and (chunk := next(skimmed, None)):
                    read = chunk.offset + len(chunk.data)
                scanned += piece.scanned
                yield piece
        deque(skimmed, 0)
        capture.skipped_zeros = source.file_size - scanned

    def reread(start: int, end: int) -> Iterator[Chunk]:
        return source.between(start - scanner.margin, end + scanner.margin)

    with closing(pieces()) as each:
        result = scanner.merge(capture, each, reread)
    return Searched(replace(result, damage=CHANGED) if source.has_shrunk else result)


class Parcel(NamedTuple):
    """A range of a capture with its bytes, for a searcher that cannot read them itself."""

    own: range
    chunks: list[Chunk]  # with the margins


def parcels_of(chunks: Iterable[Chunk], whole: range, margin: int, size: int) -> Iterator[Parcel]:
    """Cut the `whole` range of a stream into parcels of about `size` bytes, however far apart."""
    held: list[Chunk] = []
    start, end, count = whole.start, None, 0
    for chunk in chunks:
        held.append(chunk)
        count, stop = count + len(chunk.data), chunk.offset + len(chunk.data)
        if end is None and count >= size:
            end = stop + -stop % BLOCK_SIZE
        if end is not None and end < whole.stop and stop >= end + margin:
            yield Parcel(range(start, end), _within(held, start - margin, end + margin))
            held = _within(held, end - margin, stop)
            start, end, count = end, None, sum(len(each.data) for each in held)
    yield Parcel(range(start, whole.stop), held)


def _within(chunks: list[Chunk], start: int, end: int) -> list[Chunk]:
    cut = (
        Chunk(max(offset, start), data[max(start - offset, 0) : max(end - offset, 0)])
        for offset, data in chunks
    )
    return [chunk for chunk in cut if chunk.data]
