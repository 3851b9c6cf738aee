"""Lets several dumps be read at once, in little more memory than one of them may take."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

ALL_DICTIONARIES = 40 << 20  # of the dumps that are read side by side, at most
LARGEST_DICTIONARY = 16 << 20
LARGEST_TABLES = 4 << 20  # of one dump: its segments, notes and seams


class TooLargeToShareError(Exception):
    """The dump needs more memory than it may take beside others. Read it again, alone."""


class Share:
    """What the reader of a dump may take. This one is alone, and may take all."""

    def __init__(self, check: Callable[[], None] = lambda: None) -> None:
        self.check = check  # called as the file is read; raises to end the reading

    def expect_tables(self, size: int) -> None:
        """Say that the dump's structure takes this much memory."""

    @contextmanager
    def dictionary(self, size: int) -> Iterator[None]:
        """Hold the memory of one decompressor."""
        yield


ALONE = Share()


class DictionaryPool:
    """The memory for the decompressors of all dumps that are read side by side."""

    def __init__(self, size: int) -> None:
        self._left, self._returned = size, threading.Condition()

    def take(self, size: int, seconds: float) -> bool:
        """Take that much, if it is free within the time."""
        with self._returned:
            if is_free := self._returned.wait_for(lambda: size <= self._left, seconds):
                self._left -= size
            return is_free

    def give_back(self, size: int) -> None:
        with self._returned:
            self._left += size
            self._returned.notify_all()


class SmallShare(Share):
    """The share of one dump among others. It raises TooLargeToShareError past its limits."""

    def __init__(self, check: Callable[[], None], pool: DictionaryPool) -> None:
        super().__init__(check)
        self._pool, self._held = pool, 0

    def expect_tables(self, size: int) -> None:
        if size > LARGEST_TABLES:
            raise TooLargeToShareError

    @contextmanager
    def dictionary(self, size: int) -> Iterator[None]:
        if size > LARGEST_DICTIONARY:
            raise TooLargeToShareError
        while not self._pool.take(size, 0.1):
            self.check()
            if self._held:  # two that wait with full hands would wait for ever
                raise TooLargeToShareError
        self._held += size
        try:
            yield
        finally:
            self._held -= size
            self._pool.give_back(size)
