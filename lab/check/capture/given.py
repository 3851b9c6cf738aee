"""The files that the program is given, which hold keys through no fault of its own."""

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pudica.lab.check.capture.descriptors import FileId, file_id

MAX_REMEMBERED = 4 << 20


class GivenFiles:
    """Knows the key files, the scenario's [files] and stdin under any name, and what they held."""

    def __init__(self, key_files: Mapping[Path, str], others: Iterable[Path]) -> None:
        self.key_names: dict[FileId, str] = {}
        self.contents: dict[FileId, bytes] = {}  # as given; empty for a very large one
        self._paths: dict[Path, str] = dict.fromkeys([*others, Path("/dev/stdin")], "")
        self._paths |= key_files
        self._pins: list[int] = []

    def note(self) -> None:
        """Add the files that the paths lead to now. The setup command may have replaced them."""
        for path, key_name in self._paths.items():
            with suppress(OSError):
                status = path.stat()
                if key_name:
                    self.key_names[file_id(status)] = key_name
                if stat.S_ISREG(status.st_mode):
                    # Were it deleted, a file of the program's could get its inode number.
                    self._pins.append(pin := os.open(path, os.O_RDONLY | os.O_NONBLOCK))
                    size = status.st_size if status.st_size <= MAX_REMEMBERED else 0
                    self.contents[file_id(status)] = os.pread(pin, size, 0)

    def close(self) -> None:
        while self._pins:
            os.close(self._pins.pop())
