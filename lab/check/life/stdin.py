"""The checked program's standard input, which a second run must get again."""

import os
import select
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

POLL_MILLISECONDS = 50


class ProgramInput:
    """Gives each run the lab's own stdin from the same point; for a terminal, nothing.

    With `record`, a pipe or socket is read for the program, and kept in that file.
    """

    def __init__(self, record: Path | None) -> None:
        self._record, self._start = record, self._position()

    @staticmethod
    def _position() -> int | None:
        with suppress(OSError):
            return os.lseek(0, 0, os.SEEK_CUR)
        return None

    @property
    def was_read(self) -> bool:
        """Whether stdin is a file, and this run has read from it."""
        return self._position() != self._start

    @contextmanager
    def opened(self) -> Iterator[int]:
        """Yield the descriptor for one run."""
        mode = os.fstat(0).st_mode
        if os.isatty(0):
            with open(os.devnull) as nothing:
                yield nothing.fileno()
        elif self._record and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            with _relayed(self._record) as pipe:
                yield pipe
        else:
            if self._start is not None:
                os.lseek(0, self._start, os.SEEK_SET)
            yield 0


@contextmanager
def _relayed(record: Path) -> Iterator[int]:
    """Yield a pipe that gives what the record holds, and then the rest of stdin."""
    theirs, ours = os.pipe()
    os.set_blocking(ours, False)
    over = threading.Event()

    def is_ready(fd: int, event: int) -> bool:
        (poll := select.poll()).register(fd, event)
        while not over.is_set():
            if poll.poll(POLL_MILLISECONDS):
                return True
        return False

    def relay() -> None:
        with suppress(OSError), open(ours, "wb"), record.open("a+b", buffering=0) as kept:
            sent = 0
            while is_ready(ours, select.POLLOUT):
                if data := os.pread(kept.fileno(), 1 << 16, sent):
                    sent += os.write(ours, data)
                elif not is_ready(0, select.POLLIN) or not kept.write(os.read(0, 1 << 16)):
                    return

    (thread := threading.Thread(target=relay, daemon=True)).start()
    try:
        yield theirs
    finally:
        over.set()
        thread.join()
        os.close(theirs)
