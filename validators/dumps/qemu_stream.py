"""QEMU's migration stream, as its migration/savevm.c and ram.c write it.

volatility3's layer reads only the block pc.ram and only the last version of a page, knows no
compressed or XBZRLE pages, and holds a tuple for every page in memory.
"""

import re
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple

from pudica.validators.capture import Capture, Chunk
from pudica.validators.dumps.guest_ram import RebuiltRam
from pudica.validators.dumps.raw import ONLY_ZEROS
from pudica.validators.dumps.reader import ByteReader
from pudica.validators.dumps.source import DamageError, Source, numbered
from pudica.validators.places import Place

START, PART, END, SUBSECTION, CONFIGURATION, COMMAND, FOOTER = 1, 2, 3, 5, 7, 8, 0x7E
# The flags in the low bits of a page's offset.
FILLED, BLOCK_LIST, PLAIN, END_OF_PAGES, SAME_BLOCK = 2, 4, 8, 0x10, 0x20
XBZRLE, COMPRESSED, FLUSH, FLAGS = 0x40, 0x100, 0x200, 0x3FF
STREAM_VERSION, RAM_VERSION = 3, 4
MAX_RAM, MAX_BLOCKS = 1 << 40, 4096
MAX_PAGES = 1 << 28
LOW_MEMORY = 2 << 30  # a PC has at least this much of pc.ram at address 0, before the PCI hole
BROKEN = "the QEMU stream is cut or corrupt"

# A stream ends with a zero byte after the last section, and usually a description in JSON.
_DESCRIPTION = re.compile(rb'\x00\x06(....)\{\s*"', re.DOTALL)
_BARE_END = re.compile(rb"\x7e\0\0..\0", re.DOTALL)


class _RamBlock(NamedTuple):
    start: int  # in the rebuilt RAM
    size: int
    name: bytes


def _small_number(data: bytes, at: int) -> tuple[int, int]:
    """Return a LEB128 number of one or two bytes, and the position after it."""
    if data[at] < 0x80:
        return data[at], at + 1
    return data[at] & 0x7F | data[at + 1] << 7, at + 2


def _with_changes(old: bytes, changes: bytes) -> bytes:
    """Apply XBZRLE: in turns, a number of bytes that stay, and a counted run of new ones."""
    page, at, position = bytearray(old), 0, 0
    while at < len(changes):
        same, at = _small_number(changes, at)
        count, at = _small_number(changes, at)
        position += same
        if position + count > len(page) or at + count > len(changes):
            raise IndexError
        page[position : position + count] = changes[at : at + count]
        position, at = position + count, at + count
    return bytes(page)


class MigrationStream(Capture):
    """A stream as a capture: its RAM blocks, the pages that were sent again, and the devices."""

    def __init__(self, name: str, source: Source, stack: ExitStack) -> None:
        super().__init__(name, "QEMU migration stream", may_repeat_addresses=True)
        self._source, self._reader, self._stack = source, ByteReader(source), stack
        self._page_size = 4096
        self._blocks: dict[bytes, _RamBlock] = {}
        self._block: _RamBlock | None = None
        self._ram: RebuiltRam | None = None
        self._last_read = b""

    def _bytes(self, size: int) -> bytes:
        self._last_read = self._reader.read(size)
        if len(self._last_read) < size:
            raise DamageError(BROKEN)
        return self._last_read

    def _number(self, size: int) -> int:
        return int.from_bytes(self._bytes(size))

    def _name(self) -> bytes:
        return self._bytes(self._number(1))

    def _next_is(self, kind: int) -> bool:
        return self._reader.peek(1) == bytes([kind]) and bool(self._bytes(1))

    def chunks(self) -> Iterator[Chunk]:
        try:
            self._configuration()
            self._ram_sections()
            self._last_read = b""
        except DamageError as error:
            self.damage = str(error)
        if ram := self._ram:
            self.skipped_zeros = ram.size
            for chunk in ram.chunks():
                self.skipped_zeros -= len(chunk.data) if chunk.offset < ram.size else 0
                yield chunk
        yield from self._devices(ram.end if ram else 0)
        self.damage = self._source.damage or self.damage or self._lacking()

    def _lacking(self) -> str:
        total = sum(block.size for block in self._blocks.values()) // self._page_size
        if self._ram and self._ram.pages_seen < total:
            return f"the stream has only {self._ram.pages_seen:,} of the guest's {total:,} pages"
        return "" if self._ram and not self._ram.is_blank else ONLY_ZEROS

    def _configuration(self) -> None:
        if self._bytes(8)[4:] != STREAM_VERSION.to_bytes(4):
            raise DamageError("the QEMU stream has a version that Pudica cannot read")
        if self._next_is(CONFIGURATION):
            self._bytes(min(self._number(4), 256))  # the machine's type
        while self._next_is(SUBSECTION):
            name, _version = self._name(), self._number(4)
            if name == b"configuration/target-page-bits" and 10 <= (bits := self._number(4)) <= 16:
                self._page_size = 1 << bits
            elif name == b"configuration/uuid":
                self._bytes(16)
            else:
                raise DamageError(
                    "the QEMU stream has a capability that Pudica cannot read, "
                    "such as mapped-ram or x-ignore-shared"
                )

    def _ram_sections(self) -> None:
        """Read up to the end of the RAM. Other sections do not state their length."""
        ram_section, kind = None, None
        while kind != END:
            if (kind := self._number(1)) == COMMAND:
                self._bytes(self._number(4) & 0xFFFF)
                continue
            section = self._number(4)
            if kind == START and ram_section is None:
                if (self._name(), self._number(8) & 0xFFFF_FFFF) != (b"ram", RAM_VERSION):
                    raise DamageError("the QEMU stream does not start with the guest's RAM")
                ram_section = section
            elif kind not in (PART, END) or section != ram_section:
                raise DamageError("the QEMU stream is corrupt, or has other data amid its RAM")
            self._pages()
            if self._next_is(FOOTER) and self._number(4) != section:
                raise DamageError(BROKEN)

    def _pages(self) -> None:
        while (word := self._number(8)) != END_OF_PAGES:
            offset, kind = word & ~FLAGS, word & FLAGS & ~SAME_BLOCK
            if kind == BLOCK_LIST and self._ram is None:
                self._block_list(offset)
            elif word != FLUSH:
                if not word & SAME_BLOCK:
                    self._block = self._blocks.get(self._name())
                block, ram = self._block, self._ram
                if not (block and ram) or offset >= block.size or offset % self._page_size:
                    raise DamageError(BROKEN)
                ram.put(block.start + offset, self._page(kind, ram, block.start + offset))

    def _block_list(self, total: int) -> None:
        if total > min(MAX_RAM, MAX_PAGES * self._page_size):
            raise DamageError("the QEMU stream is corrupt, or of a guest with over 1 TiB of RAM")
        start, blocks = 0, dict[bytes, _RamBlock]()
        while total:
            name, size = self._name(), self._number(8)
            is_sound = 0 < size <= total and size % self._page_size == 0 and name not in blocks
            if not is_sound or len(blocks) == MAX_BLOCKS:
                raise DamageError(BROKEN)
            blocks[name] = _RamBlock(start, size, name)
            # With an empty page between blocks, which do not adjoin.
            start, total = start + size + self._page_size, total - size
        self._blocks, self._ram = blocks, RebuiltRam(start, self._page_size, self._stack)

    def _page(self, kind: int, ram: RebuiltRam, offset: int) -> bytes:
        size, page = self._page_size, b""
        try:
            if kind == PLAIN:
                page = self._bytes(size)
            elif kind == FILLED:
                page = self._bytes(1) * size
            elif kind == COMPRESSED:
                inflater = zlib.decompressobj()
                page = inflater.decompress(self._bytes(min(self._number(4), 2 * size)), size + 1)
                page = page if inflater.eof else b""
            elif kind == XBZRLE and self._number(1) == 1:
                page = _with_changes(ram.page(offset), self._bytes(self._number(2)))
        except (zlib.error, IndexError):
            raise DamageError(BROKEN) from None
        if len(page) != size:
            raise DamageError(BROKEN)
        return page

    def _devices(self, offset: int) -> Iterator[Chunk]:
        """Yield the rest as it is, and check that it ends as a stream does."""
        recent, stated_end, last_byte = b"", None, None
        for chunk in numbered(chain([self._last_read], self._reader.rest()), offset):
            window = recent + chunk.data
            for found in _DESCRIPTION.finditer(window):
                start = chunk.offset - len(recent) + found.end(1)
                stated_end = start + int.from_bytes(found[1])
            if content := chunk.data.rstrip(b"\0"):  # libvirt may pad the file
                last_byte = chunk.offset + len(content)
            recent = window[-32:]
            yield chunk
        is_described = stated_end is not None and stated_end == last_byte
        if not (is_described or (stated_end is None and _BARE_END.fullmatch(recent[-6:]))):
            self.damage = self.damage or "the QEMU stream is cut, or data follows it"

    def place(self, offset: int) -> Place:
        if self._ram is None or offset >= self._ram.end:
            return Place("the state of the CPUs and devices, or a damaged part of the stream")
        origin, blocks = self._ram.origin(offset), [*self._blocks.values()]
        block = blocks[bisect_right(blocks, origin, key=lambda each: each.start) - 1]
        at = origin - block.start
        place = Place(f"offset {at:#x} of RAM block {block.name.decode(errors='replace')}")
        if block.name == b"pc.ram" and at < LOW_MEMORY:
            place = Place.physical(at)
        if offset >= self._ram.size:
            place = Place(f"{place.label}, before the page was sent again", address=place.address)
        return place
