"""Decides how each dump reaches the workers: by its path, whole or in ranges, or as bytes."""

import math
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace

from pudica.lab.scan.files import DumpFile
from pudica.lab.scan.fleet.addresses import with_scheme
from pudica.lab.scan.fleet.cluster import DaskCluster
from pudica.lab.scan.fleet.identity import NotHereError, SharedFile
from pudica.lab.scan.fleet.jobs import FileJob, ParcelJob, RangeJob
from pudica.lab.scan.fleet.worker import UnfinishedError
from pudica.lab.scan.ranges import (
    EVERYTHING,
    Parcel,
    PlainDump,
    in_order,
    parcels_of,
    range_size,
    search_in_ranges,
)
from pudica.lab.scan.searcher import Prepare, Searcher
from pudica.lab.scan.walk import Searched, walk
from pudica.reports.text import LastingMessage
from pudica.validators.capture import Capture, Chunk
from pudica.validators.dumps import open_source
from pudica.validators.dumps.formats import Unpacker
from pudica.validators.dumps.sharing import Share, TooLargeToShareError
from pudica.validators.dumps.source import FileSource
from pudica.validators.search.pieces import Piece
from pudica.validators.search.scanner import Scanner

MIN_LANES, MAX_LANES = 16, 512  # more than the workers' threads, so that none waits for the client
# These bound the client's memory.
READERS, PARCELS, PARCEL_SIZE = 4, 8, 2 << 20
NOT_SHARED = "a worker does not see the same file at {}: such dumps are sent from here"


class FleetSearcher(Searcher):
    """Has a cluster do all the searching. The client merges, names places, and judges."""

    def __init__(
        self, scanner: Scanner, address: str, progress: Callable[[str], None], names_owners: bool
    ) -> None:
        self.scanner, self._names_owners = scanner, names_owners
        self._progress = progress
        self._readers, self._first_transfer = threading.Semaphore(READERS), threading.Lock()
        self._cluster = DaskCluster(with_scheme(address), scanner, self._tell)
        self.lanes = min(max(3 * self._cluster.threads, MIN_LANES), MAX_LANES)

    def close(self) -> None:
        self._cluster.close()

    def search_file(
        self, dump: DumpFile, share: Share, prepare: Prepare
    ) -> Generator[Searched, None, None]:
        if self._cluster.lost:
            yield Searched.unfinished(dump.name, self._cluster.lost)
            return
        file = self._to_search_whole(dump, share)
        if file and (answer := self._search_whole(file, dump.name)):
            yield from answer
            return
        with self._readers, open_source(dump.path, share) as source:
            # A file that a worker could not search whole is not named to them again.
            may_be_named = dump.size and not file

            def search(capture: Capture) -> Searched:
                prepare(capture)
                if may_be_named and (plain := PlainDump.of(capture)) and plain.file is source:
                    named = SharedFile.of(dump.path, plain.file)
                    return self._search_ranges(named, plain, dump.weight)
                return self.search_capture(capture, dump.weight, share)

            yield from walk(source, dump.name, self.scanner, share, search)

    def _range_size(self, size: int, weight: float) -> int:
        return range_size(size / weight if weight else 0, self._cluster.threads)

    def _to_search_whole(self, dump: DumpFile, share: Share) -> SharedFile | None:
        """Return the file, unless the client must read its structure."""
        if not dump.size or self._names_owners:
            return None
        with self._readers, open_source(dump.path, share) as source:
            if not isinstance(source, FileSource):
                return None
            is_large = dump.size > self._range_size(dump.size, dump.weight)
            if is_large and Unpacker(share).lies_in_place(source, dump.name):
                return None
            return SharedFile.of(dump.path, source)

    def _search_whole(self, file: SharedFile, name: str) -> list[Searched]:
        """Return one worker's searches of a file, or none if the client must read it after all."""
        try:
            return [each.named() for each in self._cluster.submit(FileJob(file, name)).result()]
        except UnfinishedError as error:
            return [Searched.unfinished(name, str(error))]
        except NotHereError:
            self._announce_transfer(file)
        except TooLargeToShareError:
            pass
        return []

    def _search_ranges(self, file: SharedFile, plain: PlainDump, weight: float) -> Searched:
        source, margin = plain.file, self.scanner.margin
        search = _PieceSearch(self._cluster, self.scanner, plain.capture, weight)

        def start(own: range) -> Future[Piece]:
            return self._cluster.submit(RangeJob(file, own))

        def pieces_of(ranges: Iterator[range]) -> Generator[Piece, None, None]:
            with closing(in_order(start, ranges, self.lanes)) as started:
                for own, work in started:
                    try:
                        yield from search.piece_from(work)
                    except NotHereError:
                        self._announce_transfer(file)
                        chunks = source.between(own.start - margin, own.stop + margin)
                        yield from search.sent(chunks, own)

        size = self._range_size(source.file_size, weight)
        return search.doubting(search_in_ranges(self.scanner, plain, size, pieces_of))

    def search_capture(self, capture: Capture, weight: float, share: Share) -> Searched:
        search = _PieceSearch(self._cluster, self.scanner, capture, weight)
        with closing(search.sent(capture.chunks(), EVERYTHING)) as pieces:
            return search.doubting(Searched(self.scanner.merge(capture, pieces, search.reread)))

    def _tell(self, message: str) -> None:
        self._progress(LastingMessage(message))

    def _announce_transfer(self, file: SharedFile) -> None:
        if self._first_transfer.acquire(blocking=False):
            self._tell(NOT_SHARED.format(file.paths[0]))


class _PieceSearch:
    """Gets the pieces of one capture from the cluster, and keeps why some did not come."""

    def __init__(
        self, cluster: DaskCluster, scanner: Scanner, capture: Capture, weight: float
    ) -> None:
        self._cluster, self._margin, self._size = cluster, scanner.margin, capture.size
        self._ahead = max(math.ceil(weight * PARCELS), 2)
        self._problems: dict[str, None] = {}
        self._latest: list[Chunk] = []

    def piece_from(self, work: Future[Piece]) -> Iterator[Piece]:
        """Yield the job's piece, unless it is lost. The others may still show a key."""
        try:
            yield work.result()
        except UnfinishedError as error:
            self._problems[str(error)] = None

    def sent(self, chunks: Iterable[Chunk], whole: range) -> Generator[Piece, None, None]:
        """Send a range's bytes to the workers, and yield its pieces."""

        def start(parcel: Parcel) -> Future[Piece]:
            return self._cluster.submit(ParcelJob(parcel, self._size))

        parcels = parcels_of(chunks, whole, self._margin, PARCEL_SIZE)
        with closing(in_order(start, parcels, self._ahead)) as started:
            for parcel, work in started:
                self._latest = parcel.chunks
                yield from self.piece_from(work)

    def reread(self, _start: int, _end: int) -> list[Chunk]:
        """Return the bytes of the piece that was sent and yielded last."""
        return self._latest

    def doubting(self, searched: Searched) -> Searched:
        return replace(searched, problems=tuple(self._problems))
