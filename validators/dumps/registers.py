"""Threads and their registers, from a core's notes."""

import struct
from dataclasses import dataclass

from pudica.validators.dumps import elf_format as elf
from pudica.validators.dumps import xsave
from pudica.validators.places import Place


@dataclass(frozen=True)
class Thread:
    """A thread or CPU in a core, with the registers that locate its stack."""

    number: int  # threads from 1, in the order of their ids; CPUs from 0
    tid: int
    stack_pointer: int
    tls: int


class RegisterNotes:
    """The threads or CPUs in a core's notes, and where each one's registers are saved."""

    def __init__(self, notes: list[elf.Note], noun: str = "thread") -> None:
        self._noun = noun
        self._owned: list[tuple[elf.Note, int]] = []  # with the index of their thread
        self._offsets: xsave.Offsets = {}
        found: list[tuple[int, int, int]] = []
        for note in notes:
            if (note.owner, note.type) == (b"LINUX", elf.NT_X86_XSAVE_LAYOUT):
                self._offsets = xsave.stated_offsets(note.data)
                continue
            if (note.owner, note.type) == (b"CORE", elf.NT_PRSTATUS):
                if len(note.data) < elf.PRSTATUS_SIZE:
                    continue
                values = struct.unpack_from("<27Q", note.data, elf.PRSTATUS_REGISTERS)
                registers = dict(zip(elf.GENERAL_REGISTERS, values, strict=True))
                (tid,) = struct.unpack_from("<i", note.data, elf.PRSTATUS_TID)
                found.append((tid, registers["rsp"], registers["fs_base"]))
            elif note.type not in (elf.NT_FPREGSET, elf.NT_X86_XSTATE) or not found:
                continue
            self._owned.append((note, len(found) - 1))
        order = sorted(range(len(found)), key=lambda i: found[i][0] if noun == "thread" else i)
        numbers = {index: number for number, index in enumerate(order, int(noun == "thread"))}
        self.threads = [Thread(numbers[index], *values) for index, values in enumerate(found)]

    def place(self, offset: int) -> Place | None:
        """Return the register that is saved at this offset of the dump, if any is."""
        for note, index in self._owned:
            at = offset - note.offset
            if not 0 <= at < len(note.data):
                continue
            if note.type == elf.NT_PRSTATUS:
                slot = (at - elf.PRSTATUS_REGISTERS) // 8
                known = 0 <= slot < len(elf.GENERAL_REGISTERS)
                name = elf.GENERAL_REGISTERS[slot].upper() if known else "state"
            else:
                name = xsave.register_at(at, note.data, self._offsets)
            return Place.register(name, f"{self._noun} {self.threads[index].number}")
        return None
