"""Searches on the cores of this machine."""

import math
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial

from pudica.lab.scan.budget import share_one_heap
from pudica.lab.scan.ranges import PlainDump, in_order, range_size, search_in_ranges, search_range
from pudica.lab.scan.searcher import Searcher
from pudica.lab.scan.walk import Searched
from pudica.validators.capture import Capture
from pudica.validators.dumps.sharing import Share
from pudica.validators.dumps.source import FileSource
from pudica.validators.search.pieces import Piece
from pudica.validators.search.scanner import Scanner


class LocalSearcher(Searcher):
    """Threads that share one scanner. In a large plain file, each reads its own ranges."""

    def __init__(self, scanner: Scanner, threads: int) -> None:
        self.scanner, self.lanes = scanner, threads
        if threads > 2:
            share_one_heap()
        self._pool = ThreadPoolExecutor(self.lanes)

    def search_capture(self, capture: Capture, weight: float, share: Share) -> Searched:
        # Text is read whole to tell what it is, and its ranges would be read a second time.
        if self.lanes > 1 and (plain := PlainDump.of(capture)) and not plain.capture.is_text:
            size = range_size(plain.file.file_size / weight if weight else 0, self.lanes)
            if plain.file.file_size > size:
                pieces_of = partial(self._pieces, plain.file)
                return search_in_ranges(self.scanner, plain, size, pieces_of)
        threads = max(math.ceil(weight * self.lanes), 1)
        return Searched(
            self.scanner.scan(capture, copy_to=lambda _: share.check(), threads=threads)
        )

    def _pieces(self, source: FileSource, ranges: Iterator[range]) -> Generator[Piece, None, None]:
        def start(own: range) -> Future[Piece]:
            return self._pool.submit(search_range, self.scanner, source, own)

        with closing(in_order(start, ranges, 4 * self.lanes)) as started:
            try:
                yield from (work.result() for _, work in started)
            except BaseException:
                source.abandon()  # a range may take minutes
                raise

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
