"""Lets the workers of one test session share a machine, or one of them have it alone."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Bytes of the file. All enter by the door, so one who waits there to be alone is not overtaken.
DOOR, ROOM = 0, 1


class MachineLock:
    """A lock on a file, which the workers of one session hold together or alone.

    xdist starts no test before every worker is up, so all of them open the same file.
    """

    def __init__(self, session: str) -> None:
        # With the host's name, as several may share a folder for temporary files.
        self._path = Path(tempfile.gettempdir(), f"pudica-{session}-{os.uname().nodename}.lock")
        self._fd = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)

    @contextmanager
    def held(self, alone: bool) -> Iterator[None]:
        """Hold the lock for the block: `alone`, or shared with other workers."""
        try:
            fcntl.lockf(self._fd, fcntl.LOCK_EX, 1, DOOR)
            fcntl.lockf(self._fd, fcntl.LOCK_EX if alone else fcntl.LOCK_SH, 1, ROOM)
            fcntl.lockf(self._fd, fcntl.LOCK_UN, 1, DOOR)
            yield
        finally:
            fcntl.lockf(self._fd, fcntl.LOCK_UN)

    def close(self) -> None:
        """Delete the lock's file, and close it."""
        self._path.unlink(missing_ok=True)
        os.close(self._fd)
