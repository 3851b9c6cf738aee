"""Says what an address is, and which line of source wrote it."""

import shutil
import subprocess
from functools import lru_cache
from pathlib import Path

from iced_x86 import Decoder, Instruction, InstructionInfoFactory, Register, RegisterExt

from pudica.targets.model.operands import WRITES
from pudica.targets.model.recorder import REGISTER_WORDS, last_write
from pudica.targets.replica.layouts import Layout
from pudica.targets.replica.program import Extent, LoadedProgram
from pudica.validators.traces.recording import KIND_SHIFT, REGISTERS_END, Recording

LOW_BITS = (1 << KIND_SHIFT) - 1
MAX_LOOK_BACK = 200_000  # trace entries, for the writer of a register


@lru_cache(maxsize=4096)
def source_line(path: Path, section: str, offset: int) -> str:
    """For instance "copy_bytes (core/types.h:49) in release (core/step.c:39)", or nothing."""
    if not shutil.which("addr2line"):
        return ""
    argv = ["addr2line", "--functions", "--inlines", "-e", str(path), "-j", section, hex(offset)]
    lines = subprocess.run(argv, capture_output=True, text=True).stdout.splitlines()
    return " in ".join(
        f"{function} ({'/'.join(Path(place.partition(' (')[0]).parts[-2:])})"
        for function, place in list(zip(lines[::2], lines[1::2], strict=False))[:2]
        if "?" not in function + place
    )


class ProgramNames:
    def __init__(self, program: LoadedProgram) -> None:
        self._program = program
        self._areas: list[tuple[Extent, Layout | None]] = []

    def add(self, name: str, address: int, shape: int | Layout) -> None:
        """A later name goes before an earlier one."""
        size, layout = (shape, None) if isinstance(shape, int) else (shape.size, shape)
        self._areas.insert(0, (Extent(name, address, size), layout))

    def place(self, address: int) -> str:
        if address < REGISTERS_END:
            return f"register {REGISTER_WORDS[address // 8].upper()}"
        symbols = ((symbol, None) for symbol in self._program.symbols.values())
        for area, layout in (*self._areas, *symbols):
            if area.holds(address):
                return area.name + (layout or Layout(0, area.size)).name_at(address - area.address)
        return f"address {address:#x}"

    def size_from(self, address: int) -> int:
        """Of the largest object that starts at the address, or of the rest of the one around it."""
        symbols = ((symbol, None) for symbol in self._program.symbols.values())
        for area, layout in (*self._areas, *symbols):
            if area.holds(address):
                return (layout or Layout(0, area.size)).size_from(address - area.address)
        return 0

    def function(self, address: int) -> str:
        """With file and line, if they are known."""
        program, address = self._program, self._whole(address)
        for section in (each for each in program.sections if each.holds(address)):
            if line := source_line(program.path, section.name, address - section.address):
                return line
        return self.place(address)

    def symbol(self, address: int) -> str:
        """The function that holds the address, with the file and line of its start."""
        holders = (s for s in self._program.symbols.values() if s.holds(self._whole(address)))
        return self.function(next((holder.address for holder in holders), address))

    def instruction(self, address: int) -> str:
        if name := self._program.stubs.get(self._whole(address)):
            return f"a call to {name}"
        decoded = self._decode(address)
        text = f"{decoded:g}".partition(" ")[0] if decoded.near_branch_target else f"{decoded:g}"
        return f"`{text}` in {self.function(address)}"

    def writer(self, recording: Recording, time: int, address: int, fallback: int) -> int:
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
