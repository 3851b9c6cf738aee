"""Shows that a worker has the client's code, and sees the client's file."""

import hashlib
import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

from pudica import validators
from pudica.lab import scan
from pudica.lab.scan.files import FileStamp
from pudica.validators.dumps.sharing import Share
from pudica.validators.dumps.source import FileSource

SAMPLES, SAMPLE_SIZE = 4, 4096


@cache
def code_identity() -> str:
    """Return Pudica's version, with a hash of the Python code that reads and searches dumps."""
    digest = hashlib.sha256()
    for package in (validators, scan):
        for path in sorted(Path(inspect.getfile(package)).parent.rglob("*.py")):
            digest.update(path.read_bytes())
    return f"{version('pudica')}+{digest.hexdigest()[:12]}"


@cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()


def _sample(fd: int, size: int) -> bytes:
    last = max(size - SAMPLE_SIZE, 0)
    parts = (os.pread(fd, SAMPLE_SIZE, last * n // (SAMPLES - 1)) for n in range(SAMPLES))
    return hashlib.sha256(b"".join(parts)).digest()


class NotHereError(Exception):
    """The worker does not see the client's file, as the client saw it."""


@dataclass(frozen=True)
class SharedFile:
    """A file as the client sees it. A copy does not count, as its bytes may differ anywhere."""

    paths: tuple[Path, ...]  # absolute: as it was named, and without links
    stamp: FileStamp
    device: tuple[str, int]  # a kernel's boot, and its number for the file system
    sample: bytes

    @classmethod
    def of(cls, path: Path, source: FileSource) -> Self:
        """Describe the file that is open as `source`."""
        fd = source.fd
        assert fd is not None
        stamp = FileStamp.of(fd)
        assert stamp
        paths = tuple(dict.fromkeys([path.absolute(), path.resolve()]))
        return cls(paths, stamp, (_boot_id(), os.fstat(fd).st_dev), _sample(fd, stamp.size))

    @contextmanager
    def opened(self, share: Share) -> Iterator[FileSource]:
        """Yield the file on a worker. Raise NotHereError if it differs, before or afterwards."""
        fd = self._open()
        try:
            self._check(fd)
            yield (source := FileSource(fd, self.stamp.size, share))
            self._check(fd)
            if source.has_shrunk:
                raise NotHereError
        finally:
            os.close(fd)

    def _open(self) -> int:
        for path in self.paths:
            if FileStamp.of(path) == self.stamp:  # whatever else is there is not even opened
                with suppress(OSError):
                    return os.open(path, os.O_RDONLY)
        raise NotHereError

    def _check(self, fd: int) -> None:
        boot, device = self.device
        if (
            FileStamp.of(fd) != self.stamp
            or (boot == _boot_id() and os.fstat(fd).st_dev != device)
            or _sample(fd, self.stamp.size) != self.sample
        ):
            raise NotHereError
