"""ELF cores: of a process, of a kernel (kdump's vmcore), or of a QEMU guest."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from itertools import islice, pairwise

from pudica.validators.capture import Chunk, Gap, Seam
from pudica.validators.dumps import elf_format as elf
from pudica.validators.dumps.address_space import AddressSpace, ProgramSpot
from pudica.validators.dumps.extents import FileExtent, within
from pudica.validators.dumps.raw import ONLY_ZEROS, RawDump
from pudica.validators.dumps.registers import RegisterNotes
from pudica.validators.dumps.sharing import ALONE, Share
from pudica.validators.dumps.source import SEAM_SIZE, DamageError, Keeper, Source
from pudica.validators.places import Place, Region

# These bound the memory that a hostile header can claim.
MAX_HEADER_BYTES = 9 << 20
MAX_NOTE_BYTES = 24 << 20
MAX_NOTES = 50_000
MAX_SEAMS = 4096
MAX_FIRST_BYTES = 16384
SEGMENT_COST = 1200  # about the bytes of memory that each one takes here

PADDING, SECTION_HEADER = 4096, 64
TRAILING_DATA = "the structure of what follows the core's end, which is searched as raw bytes"
FIRST_BYTES = 1024  # of each segment: enough for an ELF header and its build id


class ElfDump(RawDump):
    """An ELF core as a capture.

    Every byte of the file is searched; its structure only says where each byte was.
    """

    def __init__(self, name: str, source: Source, share: Share = ALONE) -> None:
        super().__init__(name, source, "ELF core")
        self._is_x86_64 = self._from_gdb = False
        self._layout, self._share = elf.ElfLayout(), share
        self.reads_programs = True  # on this machine, for the names of their variables
        try:
            segments = self._read_segments()
        except DamageError as error:
            self.damage, segments = str(error), []
        self._loads = sorted((s for s in segments if s.type == elf.PT_LOAD), key=lambda s: s.offset)
        self._stored = [load for load in self._loads if load.file_size]
        self._end = max((s.offset + s.file_size for s in segments if s.file_size), default=0)
        self._physical = any(load.physical for load in self._loads)
        self._note_ranges = self._choose_notes(segments)
        self._seams = self._find_seams()
        notes = sum(size for _, size in self._note_ranges)
        share.expect_tables(2 * notes + 2 * SEAM_SIZE * len(self._seams))
        firsts = [(load.offset, FIRST_BYTES) for load in self._stored[:MAX_FIRST_BYTES]]
        self._keeper = Keeper([*self._note_ranges, *(r for s in self._seams for r in s)])
        self._firsts_keeper = Keeper(firsts)
        self._unread_firsts = deque(offset for offset, _ in firsts)
        self._firsts: dict[int, bytes] = {}  # by offset
        self._registers = RegisterNotes([])
        self._unnamed_registers: list[range] = []  # offsets, on other machines than x86-64
        self._space: AddressSpace | None = None

    def _read_segments(self) -> list[elf.Segment]:
        start = self.source.peek(elf.HEADER.size)
        if (layout := elf.ElfLayout.of(start)) is None:
            raise DamageError("the core's header states no word size or byte order")
        if len(start) < layout.header.size:
            raise DamageError("the core is cut inside its header")
        header, row = layout.header.unpack_from(start), layout.segment.size
        _, _, machine, _, _, table, sections, _, _, entry_size, count, *_ = header
        self._layout = layout
        self._is_x86_64 = machine == elf.EM_X86_64 and layout == elf.ElfLayout()
        self._from_gdb = sections != 0 and count != elf.PN_XNUM
        if count == elf.PN_XNUM and table < MAX_HEADER_BYTES:
            # The true count is at the end of the file, but the notes follow the table.
            (first,) = layout.segments(self.source.peek(table + row)[table:].ljust(row))
            count = max((first.offset - table) // row, 0)
        end = table + count * row
        if entry_size != row or end > MAX_HEADER_BYTES or count > elf.MAX_SEGMENTS:
            raise DamageError(
                f"the core's table of segments is corrupt, or has over {elf.MAX_SEGMENTS:,} rows"
            )
        self._share.expect_tables(end + SEGMENT_COST * count)
        rows = self.source.peek(end)[table:]
        if len(rows) < end - table:
            raise DamageError("the core is cut inside its table of segments")
        return [*layout.segments(rows)]

    @staticmethod
    def _choose_notes(segments: list[elf.Segment]) -> list[tuple[int, int]]:
        ranges, room = [], MAX_NOTE_BYTES
        for segment in segments:
            if segment.type == elf.PT_NOTE and room:
                ranges.append((segment.offset, min(segment.file_size, room)))
                room -= ranges[-1][1]
        return ranges

    def _address(self, load: elf.Segment) -> int:
        return load.physical if self._physical else load.address

    def _find_seams(self) -> list[tuple[tuple[int, int], tuple[int, int]]]:
        seams = []
        for low, high in pairwise(sorted(self._stored, key=self._address)):
            end = low.offset + low.file_size
            if self._address(low) + low.file_size == self._address(high) and end != high.offset:
                left = min(low.file_size, SEAM_SIZE)
                seams.append(((end - left, left), (high.offset, min(high.file_size, SEAM_SIZE))))
        if len(seams) > MAX_SEAMS:
            self.damage = f"more than {MAX_SEAMS} adjoining segments lie apart in the file"
        return seams[:MAX_SEAMS]

    def chunks(self) -> Iterator[Chunk]:
        for chunk in super().chunks():
            self._keeper.feed(chunk)
            self._firsts_keeper.feed(chunk)
            self._take_firsts(chunk.offset + len(chunk.data) - FIRST_BYTES)
            yield chunk
        self._take_firsts(self._end)
        if (self.size or 0) < self._end:
            self.damage = f"the core is cut: it has {self.size:,} of its {self._end:,} bytes"
        elif not self._stored and self.damage in ("", ONLY_ZEROS):
            self.damage = "the core holds no memory"
        self._interpret()
        # gdb ends a core with a header for each of its sections, and their names.
        trailing = (self.size or 0) - self._end
        if not self.damage and trailing > PADDING + SECTION_HEADER * len(self._loads):
            self.gaps.append(Gap(TRAILING_DATA, size=trailing))

    def _take_firsts(self, up_to: int) -> None:
        """Keep the start of each segment that has passed: of a library its header, else a word."""
        while self._unread_firsts and self._unread_firsts[0] <= up_to:
            data = self._firsts_keeper.pop(offset := self._unread_firsts.popleft(), FIRST_BYTES)
            self._firsts.setdefault(offset, data if data.startswith(elf.MAGIC) else data[:8])

    def waits_before(self, end: int) -> bool:
        return self._keeper.waits_before(end) or self._firsts_keeper.waits_before(end)

    def memory_in(self, chunk: Chunk) -> Iterator[bytes]:
        first = bisect_right(self._stored, chunk.offset, key=lambda load: load.offset)
        last = bisect_right(self._stored, chunk.offset + len(chunk.data), key=lambda s: s.offset)
        loads = self._stored[max(first - 1, 0) : last]
        return within([FileExtent(load.offset, 0, load.file_size) for load in loads], chunk)

    def _interpret(self) -> None:
        parsed = (
            note
            for offset, size in self._note_ranges
            for note in elf.parse_notes(self._keeper.pop(offset, size), offset, self._layout.order)
        )
        notes = [*islice(parsed, MAX_NOTES)]
        if not notes and any(size for _, size in self._note_ranges):
            self.damage = self.damage or "the core's notes are blank, so it was not fully written"
        owners = {note.owner for note in notes}
        self._physical = self._physical or bool(owners & {b"QEMU", b"VMCOREINFO"})
        if self._is_x86_64:
            self._registers = RegisterNotes(notes, "CPU" if self._physical else "thread")
        else:
            self._unnamed_registers = [
                range(note.offset, note.offset + len(note.data))
                for note in notes
                if note.owner == b"LINUX" or note.type in (elf.NT_PRSTATUS, elf.NT_FPREGSET)
            ]
        if self._physical:
            self.may_repeat_addresses = True
            self.format = "QEMU dump" if b"QEMU" in owners else "ELF vmcore"
            self.gaps = [
                Gap("filtered pages", s.physical + s.file_size, s.memory_size - s.file_size)
                for s in self._loads
                if s.file_size < s.memory_size
            ]
            return
        threads = self._registers.threads
        self._space = AddressSpace(self._loads, notes, threads, self._first_bytes, self._layout)
        self.gaps = self._space.gaps()
        if self._from_gdb:
            self.gaps.append(Gap("gcore does not record the DONTDUMP ranges that it leaves out"))

    def _first_bytes(self, load: elf.Segment) -> bytes:
        return self._firsts.get(load.offset, b"")[: load.file_size]

    def seams(self) -> Iterator[Seam]:
        return self._keeper.seams(self._seams)

    def _load_at(self, offset: int) -> elf.Segment | None:
        index = bisect_right(self._stored, offset, key=lambda load: load.offset) - 1
        load = self._stored[index] if index >= 0 else None
        return load if load and offset < load.offset + load.file_size else None

    def program_spot(self, offset: int) -> ProgramSpot | None:
        """Return the program or library whose variables may include this byte, if there is one."""
        if self._space and (load := self._load_at(offset)):
            return self._space.program_spot(load.address + offset - load.offset)
        return None

    def place(self, offset: int) -> Place:
        if (load := self._load_at(offset)) is None:
            if any(offset in saved for saved in self._unnamed_registers):
                return Place("saved registers", Region.REGISTER)
            return self._registers.place(offset) or Place("the core's headers or notes")
        address = self._address(load) + offset - load.offset
        if self._space is None:
            return Place.physical(address)
        spot = self.program_spot(offset) if self.reads_programs else None
        return ((spot.place() if spot else None) or self._space.place(load, address)).at(address)
