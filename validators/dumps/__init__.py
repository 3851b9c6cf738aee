"""Opens a dump file as a capture, whatever its format."""

import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pudica.validators.capture import Capture
from pudica.validators.dumps import kdump, lime, spool
from pudica.validators.dumps.compression import unwrap
from pudica.validators.dumps.elf import ElfDump, is_elf_core
from pudica.validators.dumps.raw import RawDump
from pudica.validators.dumps.source import Source, source_of
from pudica.validators.errors import InputError

STDIN = Path("-")
MAX_LAYERS = 3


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


@contextmanager
def open_dump(path: Path, name: str | None = None) -> Iterator[Capture]:
    """Yield a dump as a capture, with its compression undone. The path "-" is stdin."""
    check_readable(path)
    name = name or ("stdin" if path == STDIN else str(path))
    with ExitStack() as stack:
        try:
            fd = os.dup(0) if path == STDIN else os.open(path, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"cannot read the dump {path}: {error.strerror}") from None
        stack.callback(os.close, fd)
        source, layers = source_of(fd), list[str]()
        while unwrapped := unwrap(source, name):
            if len(layers) == MAX_LAYERS:
                raise InputError(f"{name} is compressed more than {MAX_LAYERS} times over")
            source = unwrapped[0]
            layers.insert(0, unwrapped[1])
        if source.peek(len(spool.FLATTENED)) == spool.FLATTENED:
            file = stack.enter_context(tempfile.TemporaryFile())
            damage = spool.unflatten(source, file)
            source = source_of(file.fileno())
            source.damage = damage
            layers.insert(0, "flattened")
        capture = _by_format(source, name, stack)
        capture.format = ", ".join([capture.format, *layers])
        yield capture


def _by_format(source: Source, name: str, stack: ExitStack) -> Capture:
    start = source.peek(64)
    if is_elf_core(start):
        return ElfDump(name, source)
    if start.startswith(lime.SIGNATURE):
        return lime.LimeDump(name, source)
    if start.startswith(kdump.SIGNATURES):
        if source.fd is not None:
            return kdump.CompressedKdump(name, source.fd, source.damage)
        file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        return kdump.CompressedKdump(name, file.fileno(), spool.spool(source, file))
    dump = RawDump(name, source)
    # No memory image is this short, but the start of a header is.
    if 0 < len(start) < 18 and any(magic.startswith(start[:4]) for magic in _MAGICS):
        dump.damage = "the dump is cut inside its header"
    elif re.fullmatch(rb"[ -~]{0,200}\r?\n", source.peek(256)):
        dump.damage = "this is one line of text, such as an error message, and not a dump"
    return dump


_MAGICS = (
    b"\x7fELF",
    b"EMiL",
    b"KDUM",
    b"make",
    b"\x1f\x8b",
    b"\xfd7zX",
    b"(\xb5/\xfd",
    b'\4"M\x18',
)
