"""Searches many dumps side by side, and hands over their results in order."""

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace

from pudica.lab.scan.files import CHANGED, DumpFile, FileStamp
from pudica.lab.scan.searcher import Prepare, Searcher
from pudica.lab.scan.walk import Searched
from pudica.validators.dumps.sharing import DictionaryPool, Share, SmallShare, TooLargeToShareError

MAX_WAITING = 16 << 20  # the memory of results that wait for an earlier dump's


class Lanes:
    """Runs ahead of the dump whose results are asked for, in bounded memory.

    A pipe, and a dump that needs much memory, is searched alone when its turn has come.
    """

    def __init__(
        self, searcher: Searcher, dumps: Sequence[DumpFile], dictionaries: int, side_by_side: bool
    ) -> None:
        self._searcher, self._dumps = searcher, dumps
        is_shared = side_by_side and len(dumps) > 1 and searcher.lanes > 1
        self._unstarted = (n for n, dump in enumerate(dumps) if is_shared and dump.size is not None)
        self._started: dict[int, Future[list[Searched]]] = {}
        self._running: set[Future[list[Searched]]] = set()
        self._waiting = 0
        self._threads, self._dictionaries = (
            ThreadPoolExecutor(searcher.lanes),
            DictionaryPool(dictionaries),
        )
        self._is_closed = threading.Event()

    def results(
        self, number: int, prepare: Prepare, progress: Callable[[str], None]
    ) -> Generator[Searched, None, None]:
        """Yield the searches of a dump. Ask for each dump in turn."""
        dump = self._dumps[number]
        self._run_ahead()
        if work := self._started.pop(number, None):
            progress(f"scanning {dump.name}")
            while work in self._running:
                self._collect()
                self._run_ahead()
            self._waiting -= _cost(work)
            if not isinstance(work.exception(), TooLargeToShareError):
                yield from work.result()
                return
        while self._running:
            self._collect()
        yield from self._search(replace(dump, weight=1), Share(self._check), prepare)

    def _run_ahead(self) -> None:
        while len(self._running) < self._searcher.lanes and self._waiting < MAX_WAITING:
            if (number := next(self._unstarted, None)) is None:
                return
            share = SmallShare(self._check, self._dictionaries)
            searches = self._search(self._dumps[number], share, lambda _: None)
            self._started[number] = work = self._threads.submit(list[Searched], searches)
            self._running.add(work)

    def _collect(self) -> None:
        done, self._running = wait(self._running, return_when=FIRST_COMPLETED)
        self._waiting += sum(map(_cost, done))

    def _search(
        self, dump: DumpFile, share: Share, prepare: Prepare
    ) -> Generator[Searched, None, None]:
        stamp = FileStamp.of(dump.path)
        with closing(self._searcher.search_file(dump, share, prepare)) as searches:
            for searched in searches:
                yield searched if FileStamp.of(dump.path) == stamp else searched.doubted(CHANGED)

    def _check(self) -> None:
        if self._is_closed.is_set():
            raise CancelledError

    def close(self) -> None:
        """End the searches that are under way, and close the searcher."""
        self._is_closed.set()
        self._searcher.close()
        self._threads.shutdown(cancel_futures=True)


def _cost(work: Future[list[Searched]]) -> int:
    return 0 if work.exception() else sum(searched.cost for searched in work.result())
