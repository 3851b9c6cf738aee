"""Names the places in a process's core, and lists what the core left out."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pudica.validators.capture import Gap
from pudica.validators.dumps import elf_format as elf
from pudica.validators.dumps.registers import Thread
from pudica.validators.dumps.symbols import read_image
from pudica.validators.places import Place, Region, Usage

AT_PHDR, AT_RANDOM, AT_SYSINFO_EHDR = 3, 25, 33
MAX_AUXV = 4096
RED_ZONE, RANDOM_SIZE = 128, 16
ARENA_SIZE = 64 << 20  # glibc aligns each thread arena to its size
BRK_RANGE = 1 << 30  # how far from the program the kernel may start the heap
STATIC_PIE_BRK = range(0x5555_5555_4000, 0x5555_5555_4000 + 2 * BRK_RANGE)


class MappedFile(NamedTuple):
    """One mapping of a file, as a core's NT_FILE note lists it."""

    start: int
    end: int
    page: int
    path: str


class ProgramSpot(NamedTuple):
    """An address, as an offset from the start of the program or library that is mapped below it."""

    path: str
    header: bytes  # the file's first bytes, as the core has them
    offset: int

    def place(self) -> Place | None:
        """Return the static data there, only if the file starts on this machine as in the core."""
        path = Path(self.path)
        with suppress(OSError, ValueError):
            if not path.is_file():
                return None
            with path.open("rb") as stream:
                if stream.read(len(self.header)) != self.header:
                    return None
            image = read_image(path)
            if symbol := image.at(self.offset):
                return Place.variable(symbol.name, self.offset - symbol.offset, self.path)
            if self.offset < image.span:
                return Place(f"static data of {self.path}", Region.STATIC)
        return None


def _mapped_files(data: bytes, layout: elf.ElfLayout) -> list[MappedFile]:
    head, row = layout.words(2), layout.words(3)
    count = head.unpack_from(data)[0] if len(data) >= head.size else 0
    table_end = head.size + row.size * count
    if table_end > len(data) or count > elf.MAX_SEGMENTS:
        return []
    paths = map(sys.intern, data[table_end:].decode(errors="replace").split("\0", count))
    rows = row.iter_unpack(data[head.size : table_end])
    return [MappedFile(a, b, page, path) for (a, b, page), path in zip(rows, paths, strict=False)]


def _holds(segment: elf.Segment, address: int) -> bool:
    return 0 <= address - segment.address < segment.memory_size


class AddressSpace:
    """The layout of a process, worked out from its core's segments and notes."""

    def __init__(
        self,
        loads: list[elf.Segment],
        notes: list[elf.Note],
        threads: list[Thread],
        first_bytes: Callable[[elf.Segment], bytes],
        layout: elf.ElfLayout,
    ) -> None:
        self._loads, self._threads, self._first_bytes = loads, threads, first_bytes
        data = {(note.owner, note.type): note.data for note in notes}
        self._files = _mapped_files(data.get((b"CORE", elf.NT_FILE), b""), layout)
        auxv, pair = data.get((b"CORE", elf.NT_AUXV), b"")[:MAX_AUXV], layout.words(2)
        self._auxv = dict(pair.iter_unpack(auxv[: len(auxv) // pair.size * pair.size]))
        self._names: dict[int, str] = {}
        self._headers: dict[int, bytes] = {}  # by the start of each file's mapping
        self.recorded_gaps: list[Gap] | None = None
        with suppress(KeyError, ValueError, TypeError, RecursionError):
            own = json.loads(data[elf.PUDICA_NOTE])
            self._names = {int(start): str(name) for start, name in own["names"]}
            self.recorded_gaps = [
                Gap(str(reason), address and int(address), size and int(size), bool(harmless))
                for reason, address, size, harmless in own["gaps"]
            ]

    def _file_at(self, address: int) -> MappedFile | None:
        return next((file for file in self._files if file.start <= address < file.end), None)

    def place(self, segment: elf.Segment, address: int) -> Place:
        """Return what the address in that segment belongs to, if it is no program's variable."""
        if stack := self._on_stack(segment, address):
            is_given = self._is_in_environment(segment, address)
            return Place(stack.label, Region.ENVIRONMENT) if is_given else stack
        if file := self._file_at(address):
            return Place(f"mapping of {file.path}", Region.MAPPING)
        name = self._names.get(segment.address, "")
        if name == "[heap]" or (not self._names and self._is_brk_heap(segment)):
            return Place("heap", Region.HEAP)
        if segment.address % ARENA_SIZE == 0 and self._is_arena(segment):
            return Place("heap (thread arena)", Region.HEAP)
        return Place(f"anonymous mapping {name or f'at {segment.address:#x}'}", Region.MAPPING)

    def _is_in_environment(self, segment: elf.Segment, address: int) -> bool:
        """Whether the address is among the program's arguments and variables.

        On the first stack, Linux puts those above the random bytes.
        """
        random_bytes = self._auxv.get(AT_RANDOM, -1)
        return _holds(segment, random_bytes) and address >= random_bytes + RANDOM_SIZE

    def program_spot(self, address: int) -> ProgramSpot | None:
        """Return the address within the nearest ELF file below it, if there is one."""
        below = [file for file in self._files if file.page == 0 and file.start <= address]
        if not below:
            return None
        file = max(below)
        if file.start not in self._headers:
            starts = (self._first_bytes(s) for s in self._loads if s.address == file.start)
            self._headers[file.start] = next(starts, b"")
        header = self._headers[file.start]
        is_elf = header.startswith(elf.MAGIC)
        return ProgramSpot(file.path, header, address - file.start) if is_elf else None

    def _on_stack(self, segment: elf.Segment, address: int) -> Place | None:
        is_main_stack = _holds(segment, self._auxv.get(AT_RANDOM, -1))
        for thread in self._threads:
            # glibc puts a thread's control block at the top of its stack.
            owns = is_main_stack if thread.number == 1 else _holds(segment, thread.tls)
            running_here = _holds(segment, thread.stack_pointer)
            if owns and running_here:
                is_live = address >= thread.stack_pointer - RED_ZONE
                part, usage = ("live", None) if is_live else ("dead", Usage.RETURNED)
                label = f"stack of thread {thread.number} ({part} part)"
                return Place(label, Region.STACK, usage=usage)
            if owns:
                return Place(f"stack of thread {thread.number}", Region.STACK)
        if is_main_stack:
            return Place("stack of the main thread", Region.STACK)
        for thread in self._threads:
            distance = address - thread.stack_pointer
            if _holds(segment, thread.stack_pointer) and abs(distance) < 8192:
                return Place(f"near the stack pointer of thread {thread.number}", Region.STACK)
        return None

    def _is_brk_heap(self, segment: elf.Segment) -> bool:
        program = self._file_at(self._auxv.get(AT_PHDR, -1))
        if program is None:
            return False
        end = max(file.end for file in self._files if file.path == program.path)
        # The mapping that starts right at the program's end is its .bss.
        later = [load.address for load in self._loads if load.address > end]
        follows = segment.address == min(later, default=0) and segment.address - end < 2 * BRK_RANGE
        return follows or segment.address in STATIC_PIE_BRK

    def _is_arena(self, segment: elf.Segment) -> bool:
        """Whether the segment starts as a thread arena's heap does.

        Its first word points at the arena's state, just inside some arena.
        """
        state = int.from_bytes(self._first_bytes(segment)[:8], "little")
        return state > ARENA_SIZE and state % ARENA_SIZE < 256

    def gaps(self) -> list[Gap]:
        """Return the memory that the core leaves out: as recorded in it, or else inferred."""
        if self.recorded_gaps is not None:
            return self.recorded_gaps
        files = {file.start: file for file in self._files}
        return [
            self._gap(load, files.get(load.address))
            for load in self._loads
            if load.file_size < load.memory_size
        ]

    def _gap(self, load: elf.Segment, file: MappedFile | None) -> Gap:
        extent = (load.address + load.file_size, load.memory_size - load.file_size)
        if file and not load.flags & elf.PF_W and not file.path.endswith(" (deleted)"):
            return Gap(f"read-only pages of {file.path}", *extent, harmless=True)
        if file:
            return Gap(f"mapping of {file.path}", *extent)
        before_vdso = self._auxv.get(AT_SYSINFO_EHDR, 0) - load.address
        if load.flags == elf.PF_R and 0 < before_vdso <= 8 * 4096:
            return Gap("the kernel's clock data", *extent, harmless=True)
        kind = "DONTDUMP or never touched" if load.flags else "a guard, a reserve or DONTDUMP"
        return Gap(f"anonymous memory: {kind}", *extent)
