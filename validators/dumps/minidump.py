"""Minidumps of Windows, Breakpad and Crashpad.

Every byte is searched; the streams say where it was, what is missing, and whether the file is cut.
"""

import os
import struct
from collections.abc import Iterator
from typing import Any

from pudica.validators.capture import Chunk, Gap, Seam
from pudica.validators.dumps.extents import FileExtent, extent_at, parted, within
from pudica.validators.dumps.raw import RawDump
from pudica.validators.dumps.sharing import ALONE, Share
from pudica.validators.dumps.source import DamageError, Source
from pudica.validators.places import Place, Region

HEADER = "8xII8xQ"  # the number of streams, the offset of their directory, flags
STREAM = "III"  # type, size, offset
THREAD = "24xQIIII"  # its stack's address, size and offset; its context's size and offset
MODULE = "QI8xI52xII24x"  # address, size, offset of the name; size and offset of the build id
MEMORY, MEMORY64 = "QII", "QQ"  # address, size, and in the first the offset
REGION = "Q16xQII8x"  # address, size, state, protection
THREADS, MODULES, MEMORY_LIST, MEMORY64_LIST, REGIONS = 3, 4, 5, 9, 16
LINUX_COMMAND_LINE, LINUX_ENVIRONMENT = 0x47670006, 0x47670007
WITH_FULL_MEMORY, COMMITTED = 2, 0x1000
MAX_ROWS, MAX_NAME = 100_000, 1024
ROW_COST = 300  # about the bytes of memory that each one takes here
CUT, CORRUPT = "the minidump is cut", "the minidump is corrupt"
PARTIAL = "all memory but the stacks and the few ranges that a minidump chooses"


class Minidump(RawDump):
    """A minidump as a capture. Its source must be seekable."""

    def __init__(self, name: str, source: Source, share: Share = ALONE) -> None:
        super().__init__(name, source, "minidump")
        assert source.fd is not None
        self._fd, self._order = source.fd, "<" if source.peek(4) == b"MDMP" else ">"
        self._share = share
        self._memory: list[FileExtent] = []
        self._stacks: list[range] = []  # addresses, for each thread
        self._contexts: list[range] = []  # offsets, for each thread
        self._environment: list[range] = []  # offsets
        self._modules: list[tuple[range, int]] = []  # addresses, and the offset of the name
        try:
            self._read_streams()
        except DamageError as error:
            self.damage = str(error)
        self._memory = sorted({extent for extent in self._memory if extent.size})
        if not self._memory:
            self.damage = self.damage or "the minidump holds no memory"

    def _stored(self, offset: int, size: int) -> range:
        """Return these offsets, and note if the file ends before them."""
        if size and offset + size > (self.size or 0):
            self.damage = CUT
        return range(offset, offset + size)

    def _rows(self, layout: str, offset: int, count: int = 1) -> Iterator[tuple[Any, ...]]:
        row = struct.Struct(self._order + layout)
        if count > MAX_ROWS or len(self._memory) > MAX_ROWS:
            raise DamageError(f"{CORRUPT}, or has a list of over {MAX_ROWS:,} rows")
        self._share.expect_tables(ROW_COST * (count + len(self._memory)))
        if len(data := os.pread(self._fd, row.size * count, offset)) < row.size * count:
            raise DamageError(CUT)
        return row.iter_unpack(data)

    def _list(self, layout: str, stream: range) -> Iterator[tuple[Any, ...]]:
        """Return the rows after a count. Some writers pad the count to eight bytes."""
        ((count,),) = self._rows("I", stream.start)
        spare = len(stream) - count * struct.calcsize("<" + layout)
        if spare not in (4, 8):
            raise DamageError(CORRUPT)
        return self._rows(layout, stream.start + spare, count)

    def _read_streams(self) -> None:
        ((count, directory, flags),) = self._rows(HEADER, 0)
        regions, has_all = None, False
        for kind, size, offset in self._rows(STREAM, directory, count):
            stream = self._stored(offset, size)
            if kind == THREADS:
                self._read_threads(stream)
            elif kind == MODULES:
                self._read_modules(stream)
            elif kind == MEMORY_LIST:
                for address, length, at in self._list(MEMORY, stream):
                    self._add(at, address, length)
            elif kind == MEMORY64_LIST:
                self._read_memory64(stream)
                has_all = bool(flags & WITH_FULL_MEMORY)
            elif kind == REGIONS:
                regions = stream
            elif kind in (LINUX_COMMAND_LINE, LINUX_ENVIRONMENT):
                self._environment.append(stream)
        if not has_all:
            self.gaps = [Gap(PARTIAL)]
        elif regions and (size := self._size_left_out(regions)):
            self.gaps = [Gap("committed memory that the minidump does not hold", None, size)]

    def _add(self, offset: int, address: int, size: int) -> None:
        self._stored(offset, size)
        self._memory.append(FileExtent(offset, address, size))

    def _read_threads(self, stream: range) -> None:
        rows = [*self._list(THREAD, stream)]
        self._stacks = [range(address, address + size) for address, size, *_ in rows]
        self._contexts = [self._stored(offset, size) for *_, size, offset in rows]
        for address, size, offset, *_ in rows:
            if offset:  # with full memory, the stack is only in the list of that
                self._add(offset, address, size)

    def _read_modules(self, stream: range) -> None:
        self._modules = []
        for address, size, name, id_size, id_offset in self._list(MODULE, stream):
            self._modules.append((range(address, address + size), name))
            self._stored(id_offset, id_size)
            if name:
                self._stored(name + 4, next(self._rows("I", name))[0])

    def _read_memory64(self, stream: range) -> None:
        ((count, offset),) = self._rows("QQ", stream.start)
        if len(stream) < 16 + 16 * count:
            raise DamageError(CORRUPT)
        for address, size in self._rows(MEMORY64, stream.start + 16, count):
            self._add(offset, address, size)
            offset += size

    def _size_left_out(self, stream: range) -> int:
        """Return how much of the memory that the process had committed is not in the dump."""
        ((header_size, row_size, count),) = self._rows("IIQ", stream.start)
        if row_size != struct.calcsize("<" + REGION):
            raise DamageError(CORRUPT)
        rows = self._rows(REGION, stream.start + header_size, count)
        wanted = sorted((at, at + size) for at, size, state, _ in rows if state == COMMITTED)
        held = iter(sorted((each.address, each.address + each.size) for each in self._memory))
        missing, current = 0, next(held, None)
        for start, end in wanted:
            while start < end:
                if current and current[1] <= start:
                    current = next(held, None)
                elif current and current[0] <= start:
                    start = current[1]
                else:
                    stop = min(end, current[0]) if current else end
                    missing, start = missing + stop - start, stop
        return missing

    def memory_in(self, chunk: Chunk) -> Iterator[bytes]:
        return within(self._memory, chunk)

    def seams(self) -> Iterator[Seam]:
        for low, high in parted(self._memory):
            if max(low.offset + low.size, high.offset) <= (self.size or 0):
                halves = (low.tail, high.head)
                yield Seam(*(Chunk(at, os.pread(self._fd, size, at)) for at, size in halves))

    def _module_name(self, offset: int) -> str:
        data = os.pread(self._fd, 4 + MAX_NAME, offset).ljust(4)
        (size,) = struct.unpack_from(self._order + "I", data)
        return data[4:][:size].decode("utf-16-le" if self._order == "<" else "utf-16-be", "replace")

    def place(self, offset: int) -> Place:
        if extent := extent_at(self._memory, offset):
            return self._owner(extent.address_of(offset)).at(extent.address_of(offset))
        for number, context in enumerate(self._contexts, 1):
            if offset in context:
                return Place(f"registers of thread {number}", Region.REGISTER)
        if any(offset in stream for stream in self._environment):
            return Place("the program's arguments or environment", Region.ENVIRONMENT)
        return Place("the minidump's headers or annotations")

    def _owner(self, address: int) -> Place:
        for number, stack in enumerate(self._stacks, 1):
            if address in stack:
                return Place(f"stack of thread {number}", Region.STACK)
        for addresses, name in self._modules:
            if address in addresses:
                return Place(f"static data of {self._module_name(name)}", Region.STATIC)
        return Place(f"memory at {address:#x}", Region.MAPPING)
