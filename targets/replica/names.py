"""Says what an address is, and which line of source wrote it."""

import shutil
import subprocess
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from iced_x86 import Decoder, Instruction, InstructionInfoFactory, Register, RegisterExt

from pudica.targets.model.operands import WRITES
from pudica.targets.model.recorder import REGISTER_WORDS, last_write
from pudica.targets.replica.layouts import Layout
from pudica.targets.replica.program import Extent, LoadedProgram
from pudica.validators.places import Frame, Place, Region, Usage
from pudica.validators.traces.recording import KIND_SHIFT, REGISTERS_END, Recording

LOW_BITS = (1 << KIND_SHIFT) - 1
MAX_LOOK_BACK = 200_000  # trace entries, for the writer of a register


@lru_cache(maxsize=4096)
def source_frames(path: Path, section: str, offset: int) -> tuple[Frame, ...]:
    """Return the source line of an instruction, and the line into which that was inlined."""
    if not shutil.which("addr2line"):
        return ()
    argv = ["addr2line", "--functions", "--inlines", "-e", str(path), "-j", section, hex(offset)]
    lines = subprocess.run(argv, capture_output=True, text=True).stdout.splitlines()
    frames = []
    for function, position in list(zip(lines[::2], lines[1::2], strict=False))[:2]:
        if "?" not in function + position:
            file, _, line = position.partition(" (")[0].rpartition(":")
            frames.append(Frame(function, "/".join(Path(file).parts[-2:]), int(line), path.name))
    return tuple(frames)


class _Area(NamedTuple):
    extent: Extent
    layout: Layout
    region: Region


class ProgramNames:
    """Names the addresses of a replica: its program's symbols, and the areas that are added."""

    def __init__(self, program: LoadedProgram) -> None:
        self.workspaces: list[range] = []
        self._program = program
        self._areas: list[_Area] = []

    def add(
        self, name: str, address: int, shape: int | Layout, region: Region | None = None
    ) -> None:
        """Name a range. A later name goes before an earlier one, and by default has its region."""
        layout = Layout(0, shape) if isinstance(shape, int) else shape
        region = region or self.place(address).region or Region.HEAP
        self._areas.insert(0, _Area(Extent(name, address, layout.size), layout, region))

    def _area_at(self, address: int) -> _Area | None:
        if added := next((area for area in self._areas if area.extent.holds(address)), None):
            return added
        symbol = next((s for s in self._program.symbols.values() if s.holds(address)), None)
        return _Area(symbol, Layout(0, symbol.size), Region.STATIC) if symbol else None

    def place(self, address: int) -> Place:
        """Return the register or the variable at the address, down to a structure's member."""
        if address < REGISTERS_END:
            return Place.register(REGISTER_WORDS[address // 8].upper())
        if (area := self._area_at(address)) is None:
            return Place(f"address {address:#x}", address=address)
        members, offset = area.layout.member_at(address - area.extent.address)
        symbol = ".".join([area.extent.name, *members])
        usage = Usage.WORKSPACE if any(address in each for each in self.workspaces) else None
        label = f"{symbol}+{offset:#x}" if offset else symbol
        return Place(label, area.region, symbol, usage, address)

    def size_from(self, address: int) -> int:
        """Return the size of the largest object that starts here, or the rest of the one around."""
        area = self._area_at(address)
        return area.layout.size_from(address - area.extent.address) if area else 0

    def function(self, address: int) -> Place:
        """Return the code at the address, such as "copy_bytes (core/types.h:49)"."""
        program, address = self._program, self._whole(address)
        for section in (each for each in program.sections if each.holds(address)):
            if frames := source_frames(program.path, section.name, address - section.address):
                label = " in ".join(f"{f.function} ({f.file}:{f.line})" for f in frames)
                return Place(label, written_by=frames)
        return Place(self.place(address).label)

    def symbol(self, address: int) -> str:
        """Return the function that holds the address, with the file and line of its start."""
        holders = (s for s in self._program.symbols.values() if s.holds(self._whole(address)))
        return self.function(next((holder.address for holder in holders), address)).label

    def instruction(self, address: int) -> Place:
        """Return the instruction in assembler, with its function."""
        if name := self._program.stubs.get(self._whole(address)):
            return Place(f"a call to {name}")
        decoded = self._decode(address)
        text = f"{decoded:g}".partition(" ")[0] if decoded.near_branch_target else f"{decoded:g}"
        function = self.function(address)
        return replace(function, label=f"`{text}` in {function}")

    def writer(self, recording: Recording, time: int, address: int, fallback: int) -> int:
        """Return the instruction that wrote a word which appeared with a commit at that time.

        If there was no such commit, or the trace does not show the write, return `fallback`.
        """
        commit = next((each for each in recording.commits if each.time == time), None)
        if commit is None or not time:
            return fallback
        if address >= REGISTERS_END:
            # Either word of a vector has the vector's address in the trace.
            position = last_write(recording.trace, commit.position, address & -16, address % 16 + 8)
            return recording.instruction_before(position) if position else fallback
        name, factory = REGISTER_WORDS[address // 8], InstructionInfoFactory()
        wanted = RegisterExt.full_register(getattr(Register, name.upper(), Register.NONE))
        looked_at = recording.trace[max(commit.position - MAX_LOOK_BACK, 0) : commit.position]
        for entry in dict.fromkeys(each for each in looked_at[::-1] if not each >> KIND_SHIFT):
            instruction = self._decode(entry)
            if name == "eflags" and instruction.rflags_modified:
                return entry
            for used in factory.info(instruction).used_registers():
                if RegisterExt.full_register(used.register) == wanted and used.access in WRITES:
                    return entry
        return fallback

    def _whole(self, address: int) -> int:
        return self._program.base | address & LOW_BITS

    def _decode(self, address: int) -> Instruction:
        code = self._program.image[address & LOW_BITS : (address & LOW_BITS) + 15]
        return Decoder(64, bytes(code), ip=address & LOW_BITS).decode()
