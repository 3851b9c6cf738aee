"""zip archives, read front to back as PKWARE's APPNOTE describes them.

zipfile needs the directory at the end, which a pipe or a cut file does not give; it holds all of
that in memory; and it unpacks bzip2 and LZMA members without a bound.
"""

import struct
import zlib
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import NamedTuple

from pudica.validators.capture import Chunk
from pudica.validators.dumps.compression import DecompressedSource, MemoryAllowance
from pudica.validators.dumps.container import Container, Member
from pudica.validators.dumps.reader import ByteReader
from pudica.validators.dumps.source import DamageError, Source, numbered
from pudica.validators.errors import InputError

LOCAL, DESCRIPTOR, CENTRAL = b"PK\3\4", b"PK\7\x08", b"PK\1\2"
END, END64, LOCATOR = b"PK\5\6", b"PK\6\6", b"PK\6\7"
# flags, method, CRC, packed size, size, and the lengths of the name and the extra field
LOCAL_HEADER = struct.Struct("<6xHH4xIIIHH")
# For each record of the directory: its fixed part, with the lengths of what follows.
RECORDS = {
    CENTRAL: struct.Struct("<28xHHH12x"),
    END64: struct.Struct("<4xH6x"),
    LOCATOR: struct.Struct("<20x"),
    END: struct.Struct("<20xH"),
}
ENCRYPTED, SIZE_FOLLOWS = 1, 8
ZIP64_FIELD, IN_ZIP64 = 1, 0xFFFF_FFFF
STORED, LZMA = 0, 14
METHODS = {8: "deflate", 12: "bzip2", LZMA: "lzma", 93: "zstd", 95: "xz"}
MAX_ENTRIES = 100_000
CUT = "the zip archive is cut or corrupt"
AFF4_INDEX = "information.turtle"


class _Entry(NamedTuple):
    name: str
    flags: int
    method: int
    packed_size: int


def _zip64_packed_size(extra: bytes, size: int) -> int:
    """Return the packed size from the extra field. It follows the size, if that is there too."""
    at = 0
    while at + 4 <= len(extra):
        kind, length = struct.unpack_from("<HH", extra, at)
        if kind == ZIP64_FIELD:
            start = at + 4 + (8 if size == IN_ZIP64 or length >= 16 else 0)
            return int.from_bytes(extra[start : start + 8], "little")
        at += 4 + length
    return IN_ZIP64


class ZipArchive(Container):
    """A zip archive. Each member is checked against its CRC, and their number against the list."""

    def __init__(
        self, name: str, source: Source, stack: ExitStack, allowance: MemoryAllowance
    ) -> None:
        super().__init__(name, "zip", source, stack)
        self._allowance = allowance
        # Of the member that is being read:
        self._current, self._crc, self._flaw, self._trailer = Source(()), 0, "", b""

    def _own_bytes(self, size: int) -> bytes:
        self.keep(data := self.reader.read(size))
        if len(data) < size:
            raise DamageError(CUT)
        return data

    def members(self) -> Iterator[Member]:
        if self.reader.peek(4) in (DESCRIPTOR, b"PK00"):  # the first part of a split archive
            self._own_bytes(4)
        count = 0
        while self.reader.peek(4) == LOCAL:
            if (count := count + 1) > MAX_ENTRIES:
                raise DamageError(f"the zip archive has over {MAX_ENTRIES:,} entries")
            entry = self._local_header()
            if entry.name == AFF4_INDEX:
                self.damage = "this is an AFF4 image, whose members Pudica cannot read"
            packed = self._packed(entry)
            with closing(content := self._content(entry, packed)):
                source = self._current = Source(content)
                if not entry.name.endswith(("/", "\\")) or source.peek(1) or source.damage:
                    yield Member(entry.name or "(no name)", source)
            deque(packed, 0)
            self.keep(self._trailer)
        if self._directory() != count:
            raise DamageError("the zip archive lists other members than it holds")

    def _local_header(self) -> _Entry:
        header = LOCAL_HEADER.unpack(self._own_bytes(LOCAL_HEADER.size))
        flags, method, self._crc, packed_size, size, name_size, extra_size = header
        name, extra = self._own_bytes(name_size), self._own_bytes(extra_size)
        if packed_size == IN_ZIP64:
            packed_size = _zip64_packed_size(extra, size)
        self._flaw, self._trailer = "", b""
        return _Entry(name.decode(errors="surrogateescape"), flags, method, packed_size)

    def _directory(self) -> int:
        """Read to the end of the archive, and return how many members its directory lists."""
        count = 0
        while record := RECORDS.get(signature := self.reader.peek(4)):
            self._own_bytes(sum(record.unpack(self._own_bytes(record.size))))
            count += signature == CENTRAL
            if signature == END:
                self.reader.skip_zeros()
                if self.reader.peek(1):
                    raise DamageError("data follows the zip archive")
                return count
        raise DamageError(CUT)

    def _packed(self, entry: _Entry) -> Iterator[bytes]:
        """Yield the member's bytes as they are stored."""
        if entry.flags & SIZE_FOLLOWS:
            yield from self._up_to_descriptor()
            return
        missing = entry.packed_size
        for piece in self.reader.take(missing):
            missing -= len(piece)
            yield piece
        if missing:
            self._flaw = "the member is cut"

    def _up_to_descriptor(self) -> Iterator[bytes]:
        """Yield bytes up to a descriptor that states just their number, and read that."""
        count, margin = 0, 28  # the longest descriptor, and the signature after it
        while window := self.reader.peek(1 << 17):
            end = len(window) - margin if len(window) == 1 << 17 else len(window)
            at = window.find(DESCRIPTOR)
            while 0 <= at < end:
                if window[at + 8 : at + 12] == struct.pack("<I", (count + at) & IN_ZIP64):
                    yield self.reader.read(at)
                    is_short = window[at + 16 : at + 20] in (LOCAL, CENTRAL)
                    self._trailer = self.reader.read(16 if is_short else 24)
                    self._crc = int.from_bytes(self._trailer[4:8], "little")
                    return
                at = window.find(DESCRIPTOR, at + 1)
            count += end
            yield self.reader.read(end)
        self._flaw = "the member is cut"

    def _content(self, entry: _Entry, packed: Iterator[bytes]) -> Generator[Chunk, None, None]:
        """Yield the member's content, or its stored bytes if they cannot be unpacked."""
        flaw, crc = "", 0
        if entry.flags & ENCRYPTED:
            flaw = "the member is encrypted: unpack it first"
        elif entry.method != STORED and entry.method not in METHODS:
            flaw = f"Pudica cannot undo zip's compression method {entry.method}: unpack it first"
        with ExitStack() as stack:
            source = Source(numbered(packed))
            if entry.method in METHODS and not flaw:
                source = _as_lzma_file(source) if entry.method == LZMA else source
                method = METHODS[entry.method]
                source = DecompressedSource(source, "the member", method, self._allowance)
                stack.callback(source.close)
            try:
                for chunk in source.chunks():
                    crc = zlib.crc32(chunk.data, crc)
                    yield chunk
            except InputError as error:
                flaw = str(error)
        mismatch = "the member is corrupt: its CRC is wrong" if crc != self._crc else ""
        self._current.damage = flaw or self._flaw or source.damage or mismatch


def _as_lzma_file(source: Source) -> Source:
    """Give the data the header of a .lzma file of unknown size, in place of zip's own."""
    reader = ByteReader(source)
    return Source(numbered(chain([reader.read(9)[4:] + b"\xff" * 8], reader.rest())))
