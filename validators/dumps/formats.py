"""Chooses the reader for a file by its first bytes, and walks into archives.

Each reader is imported when it is needed, as a scan's start is a large part of its time.
"""

import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

from pudica.validators.capture import Capture
from pudica.validators.dumps import spool, text
from pudica.validators.dumps.compression import DecompressedSource, MemoryAllowance, method_of
from pudica.validators.dumps.container import Container
from pudica.validators.dumps.elf_format import is_elf_core
from pudica.validators.dumps.raw import RawDump
from pudica.validators.dumps.sharing import ALONE, Share
from pudica.validators.dumps.source import DamageError, FileSource, Source
from pudica.validators.dumps.unknown import UnknownDump
from pudica.validators.dumps.unreadable import SIGNATURE_SIZE, refused_format
from pudica.validators.errors import InputError

MAX_LAYERS = 3  # of compression, directly around each other
MAX_DEPTH = 4  # of archives in archives
MAX_MEMBERS = 5000  # in one file, at all depths
MAX_NAME = 200  # of a member; the end of a longer one is shown

_ZIP = (b"PK\3\4", b"PK\5\6", b"PK\7\x08", b"PK00PK")
_APPORT = rb"\s*(?:ProblemType:|[\w.-]+:.*[\r\n][ \t]*(?:ProblemType:|CoreDump:\s*base64))"


def _is_tar(start: bytes) -> bool:
    """Whether the first block has tar's signature, or the checksum of an older tar."""
    if start[257:262] == b"ustar":
        return True
    checksum = re.fullmatch(rb" *([0-7]{4,7})[ \0]+", start[148:156])
    return bool(checksum and int(checksum[1], 8) == sum(start[:148] + b" " * 8 + start[156:512]))


def _apport_encoding(start: bytes) -> str | None:
    """Return the encoding of a crash file, or None if this is none."""
    # Its text may have any bytes in it, so the guess may fail.
    encoding = text.encoding_of(start) or text.BYTES
    start = text.narrowed(start, encoding)
    is_report = re.match(_APPORT, start, re.IGNORECASE | re.DOTALL)
    return encoding if is_report or start.startswith(b"CoreDump: base64") else None


@dataclass(frozen=True)
class _Position:
    """Where a file lies among archives."""

    member: str | None = None  # its name in the innermost
    layers: tuple[str, ...] = ()  # the formats around it, innermost first


_OUTSIDE = _Position()


class Unpacker:
    """Opens one file and all that is in it, within the limits that they share."""

    def __init__(self, share: Share = ALONE) -> None:
        self._share, self._allowance, self._members = share, MemoryAllowance(share), 0

    def walk(
        self, source: Source, name: str, position: _Position = _OUTSIDE
    ) -> Generator[Capture, None, None]:
        """Yield the source's capture, after those of its members if it is a container."""
        with ExitStack() as stack:
            capture = self.open(source, name, stack, position)
            if isinstance(capture, Container):
                try:
                    yield from self._walk_members(capture, position)
                except DamageError as error:
                    capture.damage = str(error)
            yield capture

    def _walk_members(self, container: Container, outer: _Position) -> Iterator[Capture]:
        if len(outer.layers) == MAX_DEPTH:
            raise DamageError(f"archives are nested more than {MAX_DEPTH} deep")
        before = self._members
        for name, source in container.members():
            self._members += 1
            if self._members > MAX_MEMBERS:
                container.give_up()
                raise DamageError(f"only the first {MAX_MEMBERS:,} members were searched")
            name = name if len(name) <= MAX_NAME else f"...{name[-MAX_NAME:]}"
            position = _Position(name or outer.member, (container.format, *outer.layers))
            yield from self.walk(source, ":".join(filter(None, [container.name, name])), position)
        if self._members == before:
            raise DamageError("the archive holds no files")

    def open(
        self, source: Source, name: str, stack: ExitStack, position: _Position = _OUTSIDE
    ) -> Capture:
        """Return the source as a capture, which is good until the stack closes.

        What cannot be read raises InputError. In an archive it is damage, so that the walk goes on.
        """
        layers: list[str] = []
        try:
            while not _is_tar(source.peek(512)) and (method := method_of(source)):
                if len(layers) == MAX_LAYERS:
                    raise InputError(f"{name} is compressed more than {MAX_LAYERS} times over")
                source = DecompressedSource(source, name, method, self._allowance)
                stack.enter_context(closing(source))
                layers.insert(0, method)
            if source.peek(len(spool.FLATTENED)) == spool.FLATTENED:
                source = spool.unflatten(source, stack)
                layers.insert(0, "flattened")
            container = self._container(source, name, stack)
            capture = container or _dump(source, name, stack, position, self._share)
        except InputError as error:
            if not position.layers:
                raise
            capture = RawDump(name, source)
            capture.damage = str(error).replace(name, "the member")
        # A container's format is passed on to its members without the ones around it.
        around = () if isinstance(capture, Container) else position.layers
        capture.format = ", ".join([capture.format, *layers, *around])
        return capture

    def lies_in_place(self, source: FileSource, name: str) -> bool:
        """Whether the file is one dump that can be searched in ranges. It reads only headers."""
        if source.peek(len(spool.FLATTENED)) == spool.FLATTENED or method_of(source):
            return False
        with ExitStack() as stack:
            return isinstance(self.open(source, name, stack), RawDump)

    def _container(self, source: Source, name: str, stack: ExitStack) -> Container | None:
        start = source.peek(text.SAMPLE_SIZE)
        if is_elf_core(start):
            return None
        if _is_tar(start):
            from pudica.validators.dumps.tar_archive import TarArchive

            return TarArchive(name, source, stack)
        if start.startswith(_ZIP):
            from pudica.validators.dumps.zip_archive import ZipArchive

            return ZipArchive(name, source, stack, self._allowance)
        if start.startswith(b"LibvirtQemud"):
            from pudica.validators.dumps.libvirt import LibvirtSave

            return LibvirtSave(name, source, stack)
        if encoding := _apport_encoding(start):
            from pudica.validators.dumps.apport import ApportReport

            return ApportReport(name, source, stack, encoding)
        return None


def _dump(
    source: Source, name: str, stack: ExitStack, position: _Position, share: Share
) -> Capture:
    start = source.peek(SIGNATURE_SIZE)
    if is_elf_core(start):
        from pudica.validators.dumps.elf import ElfDump

        return ElfDump(name, source, share)
    if start.startswith(b"EMiL\1\0\0\0"):
        from pudica.validators.dumps.lime import LimeDump

        return LimeDump(name, source, share)
    if start.startswith((b"KDUMP   ", b"DISKDUMP")):
        from pudica.validators.dumps.kdump import CompressedKdump

        return CompressedKdump(name, spool.seekable(source, stack), share)
    if start.startswith(b"AVML"):
        from pudica.validators.dumps.avml import AvmlImage

        return AvmlImage(name, source)
    if start.startswith(b"QEVM"):
        from pudica.validators.dumps.qemu_stream import MigrationStream

        return MigrationStream(name, source, stack)
    if start.startswith((b"MDMP", b"PMDM")):
        from pudica.validators.dumps.minidump import Minidump

        return Minidump(name, spool.seekable(source, stack), share)
    if what := refused_format(start):
        raise InputError(f"{name} is {what}, which Pudica cannot read: unpack it first")
    return UnknownDump(name, source, position.member)
