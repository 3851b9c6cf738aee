"""Opens a dump file as a capture, whatever its format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pudica.validators.capture import Capture
from pudica.validators.dumps.elf import ElfDump, is_elf_core
from pudica.validators.dumps.raw import RawDump
from pudica.validators.dumps.source import source_of


@contextmanager
def open_dump(path: Path, name: str | None = None) -> Iterator[Capture]:
    fd = os.open(path, os.O_RDONLY)
    try:
        source = source_of(fd)
        reader = ElfDump if is_elf_core(source.peek(64)) else RawDump
        yield reader(name or str(path), source)
    finally:
        os.close(fd)
