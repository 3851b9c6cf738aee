"""Opens a dump file as a capture, whatever its format."""

import os
import stat
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pudica.validators.capture import Capture
from pudica.validators.dumps.container import Container
from pudica.validators.dumps.formats import Unpacker
from pudica.validators.dumps.sharing import ALONE, Share
from pudica.validators.dumps.source import Source, source_of
from pudica.validators.errors import InputError

STDIN = Path("-")


def check_readable(path: Path) -> None:
    """Refuse a path that is missing, or is no file or pipe.

    Devices, and the live memory under /proc, are not read.
    """
    try:
        status = os.fstat(0) if path == STDIN else path.stat()
    except OSError as error:
        raise InputError(f"cannot read the dump {path}: {error.strerror}") from None
    is_null = stat.S_ISCHR(status.st_mode) and status.st_rdev == os.makedev(1, 3)
    kinds = (stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK)
    is_live = status.st_dev == os.stat("/proc/self").st_dev and path.name != "vmcore"
    if is_live or not (is_null or stat.S_IFMT(status.st_mode) in kinds):
        raise InputError(f"{'stdin' if path == STDIN else path} is not a dump file or a pipe")


def dump_name(path: Path) -> str:
    """Return what reports call the dump at this path."""
    return "stdin" if path == STDIN else str(path)


@contextmanager
def open_source(path: Path, share: Share = ALONE) -> Iterator[Source]:
    """Yield the bytes of a file or pipe as they are. The path "-" is stdin."""
    check_readable(path)
    try:
        fd = os.dup(0) if path == STDIN else os.open(path, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot read the dump {path}: {error.strerror}") from None
    try:
        yield source_of(fd, share)
    finally:
        os.close(fd)


@contextmanager
def open_dump(path: Path, name: str | None = None) -> Iterator[Capture]:
    """Yield a single dump as a capture, with its compression undone. The path "-" is stdin."""
    with open_source(path) as source, ExitStack() as stack:
        capture = Unpacker().open(source, name or dump_name(path), stack)
        if isinstance(capture, Container):
            raise InputError(f"{capture.name} is no single dump ({capture.format})")
        yield capture


def dumps_in(path: Path) -> Generator[Capture, None, None]:
    """Yield the dump at this path, or each one in an archive and then the `Container` itself.

    Read each capture before asking for the next, and close the generator.
    """
    with open_source(path) as source:
        yield from Unpacker().walk(source, dump_name(path))
