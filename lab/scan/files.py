"""The dumps that a scan was given, and whether they stay as they were."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from pudica.validators.dumps import STDIN, dump_name

CHANGED = "the dump changed while it was searched"


class FileStamp(NamedTuple):
    """What tells one state of a file from another, on any machine that mounts it."""

    inode: int
    size: int
    modified: int
    changed: int  # no program can set this time

    @classmethod
    def of(cls, file: Path | int) -> Self | None:
        """Return the stamp of a regular file, or None if it is none."""
        with suppress(OSError):
            status = os.stat(0 if file == STDIN else file)
            if stat.S_ISREG(status.st_mode):
                return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return None


@dataclass(frozen=True)
class DumpFile:
    """One file or pipe to search."""

    path: Path
    size: int | None  # None if it can be read only once
    weight: float = 1  # its part of all the bytes that are searched side by side

    @property
    def name(self) -> str:
        return dump_name(self.path)


def weighed(paths: Sequence[Path]) -> list[DumpFile]:
    """Return the dumps at these paths, with their sizes as they are now."""
    stamps = [None if path == STDIN else FileStamp.of(path) for path in paths]
    total = sum(stamp.size for stamp in stamps if stamp) or 1
    return [
        DumpFile(path, stamp.size, stamp.size / total) if stamp else DumpFile(path, None)
        for path, stamp in zip(paths, stamps, strict=True)
    ]
