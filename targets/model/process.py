"""Puts the model under a native process: a thread parks at XBEGIN and resumes after the end."""

import os
import signal
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from iced_x86 import Decoder, Mnemonic

from pudica.targets.model.cpu import VECTOR
from pudica.targets.model.hooks import ModelError
from pudica.targets.model.pages import PAGE, Access, Presence
from pudica.targets.model.transaction import Model, ModelSettings
from pudica.targets.model.wide_registers import run_in_thread
from pudica.targets.tracing import ptrace
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.supervisor import Process, Supervisor, Watcher
from pudica.validators.dumps.elf_format import FXSAVE_XMM, NT_FPREGSET

XBEGIN, BREAKPOINT = b"\xc7\xf8", b"\xcc"
LOAD_RAX_FROM_RDI = b"\x48\x8b\x07"
FXSAVE_MXCSR = 24
# In the top byte of an entry of /proc/PID/pagemap.
PRESENT, FROM_FILE, WRITE_PROTECTED, EXCLUSIVE = 0x80, 0x20, 0x02, 0x01

# Whether a modelled protection key keeps this thread from this address.
Forbids = Callable[[int, int], bool]


@lru_cache(maxsize=16)
def _xbegin_offsets(program: Path, _modified: int) -> tuple[int, ...]:
    with program.open("rb") as stream:
        elf = ELFFile(stream)
        base = min(load["p_vaddr"] - load["p_offset"] for load in elf.iter_segments("PT_LOAD"))
        return tuple(
            instruction.ip - base
            for section in elf.iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR and XBEGIN in section.data()
            for instruction in Decoder(64, section.data(), ip=section["sh_addr"])
            if instruction.mnemonic == Mnemonic.XBEGIN
        )


def xbegin_offsets(program: Path) -> tuple[int, ...]:
    """Return where the program's XBEGINs are, from its first byte in memory."""
    return _xbegin_offsets(program, program.stat().st_mtime_ns)


def _xbegin_sites(memory: ProcessMemory) -> list[int]:
    offsets = xbegin_offsets((memory.folder / "exe").resolve())
    return [memory.program_base() + offset for offset in offsets]


class _ProcessBus:
    def __init__(self, supervisor: Supervisor, tid: int, forbids: Forbids | None) -> None:
        self.parked = tid
        self.memory = ProcessMemory(tid)
        self.sites = _xbegin_sites(self.memory)
        self.delayed_signals: list[int] = []
        self._supervisor, self._forbids = supervisor, forbids
        self._load_instruction = 0
        self._pagemap = os.open(self.memory.folder / "pagemap", os.O_RDONLY)
        self._is_shared: dict[int, bool] = {}  # by page

    def close(self) -> None:
        os.close(self._pagemap)
        self.memory.close()

    def presence(self, page: int) -> Presence:
        """Return what can be done with the page without a fault, as far as pagemap shows.

        That has no bit for writable, Accessed or Dirty.
        """
        entry = os.pread(self._pagemap, 8, page // PAGE * 8)
        if not entry or not entry[7] & PRESENT:
            return Presence.ABSENT
        # Otherwise a write copies it: the zero page, a file's, or one that a fork still shares.
        is_own = entry[7] & (FROM_FILE | EXCLUSIVE) == EXCLUSIVE
        if (is_own or self._is_shared.get(page)) and not entry[7] & WRITE_PROTECTED:
            return Presence.WRITABLE
        return Presence.READABLE

    def access(self, page: int) -> Access | None:
        mapping = self.memory.mapping_at(page)
        if mapping is None or mapping.permissions[0] != "r":
            return None
        self._is_shared[page] = mapping.permissions[3] == "s"
        hidden = mapping.name.startswith("/secretmem")
        return Access("w" in mapping.permissions, "x" in mapping.permissions, hidden)

    def read(self, address: int, size: int) -> bytes:
        data = self.memory.read(address, size)
        for site in self.sites:
            if 0 <= (at := site - address) < len(data):
                data = data[:at] + XBEGIN[:1] + data[at + 1 :]
        return data

    def write(self, address: int, data: bytes) -> None:
        self.memory.write(address, data)

    def read_hidden(self, address: int) -> int | None:
        """Have the parked thread load the word, under its own rights, and then forget it."""
        if self._forbids and self._forbids(self.parked, address):
            return None
        self._load_instruction = self._load_instruction or next(self._load_instructions(), 0)
        if not self._load_instruction:
            raise ModelError("the process has no instruction with which to read memfd_secret")
        tid = self.parked
        saved = ptrace.get_registers(tid)
        ptrace.set_registers(tid, saved | {"rip": self._load_instruction, "rdi": address})
        faults = (signal.SIGSEGV, signal.SIGBUS)
        while (number := self._supervisor.step(tid)) not in (signal.SIGTRAP, *faults):
            self.delayed_signals.append(number)
        word = ptrace.get_registers(tid)["rax"]
        ptrace.set_registers(tid, saved)
        return None if number in faults else word

    def _load_instructions(self) -> Iterator[int]:
        for mapping in self.memory.mappings():
            if mapping.permissions.startswith("r-x"):
                for page in filter(self.presence, range(mapping.start, mapping.end, PAGE)):
                    if (at := self.memory.read(page, PAGE).find(LOAD_RAX_FROM_RDI)) >= 0:
                        yield page + at


class ModelWatcher(Watcher):
    """A watcher that runs a traced process's transactions in the model.

    Breakpoints catch the program's XBEGINs: on Intel without TSX they abort but never trap. The
    trap is taken by ptrace. A signal handler's frame would spill registers to the stack.
    """

    def __init__(self, settings: ModelSettings, forbids: Forbids | None = None) -> None:
        self._settings, self._forbids = settings, forbids
        self._models: dict[Process, tuple[_ProcessBus, Model]] = {}

    def on_exec(self, process: Process, tid: int) -> None:
        self._drop(process)
        with ProcessMemory(tid) as memory:
            for site in _xbegin_sites(memory):
                memory.write(site, BREAKPOINT)

    def on_exit(self, supervisor: Supervisor, process: Process, tid: int) -> None:
        if process.threads <= {tid}:
            self._drop(process)

    def close(self) -> None:
        for process in list(self._models):
            self._drop(process)

    def _drop(self, process: Process) -> None:
        if known := self._models.pop(process, None):
            known[0].close()

    def on_signal(self, supervisor: Supervisor, process: Process, tid: int, number: int) -> bool:
        if number not in (signal.SIGTRAP, signal.SIGILL) or ptrace.signal_info(tid).code <= 0:
            return False
        if process not in self._models:
            bus = _ProcessBus(supervisor, tid, self._forbids)
            self._models[process] = (bus, Model(bus, self._settings, paging=bus.presence))
            self._models[process][1].cpu.engine.quicken_stores()
        bus, model = self._models[process]
        registers = ptrace.get_registers(tid)
        registers["rip"] -= number == signal.SIGTRAP
        if bus.read(registers["rip"], len(XBEGIN)) != XBEGIN:
            return False

        bus.parked = tid
        vectors = bytearray(ptrace.get_register_set(tid, NT_FPREGSET))
        slots = {
            n: slice(FXSAVE_XMM + 16 * i, FXSAVE_XMM + 16 * i + 16) for i, n in enumerate(VECTOR)
        }
        registers |= {name: int.from_bytes(vectors[slot], "little") for name, slot in slots.items()}
        (registers["mxcsr"],) = struct.unpack_from("<I", vectors, FXSAVE_MXCSR)

        registers = run_in_thread(model.run, registers, tid)

        for name, slot in slots.items():
            vectors[slot] = registers[name].to_bytes(16, "little")
        struct.pack_into("<I", vectors, FXSAVE_MXCSR, registers["mxcsr"])
        ptrace.set_register_set(tid, NT_FPREGSET, bytes(vectors))
        ptrace.set_registers(tid, registers)
        while bus.delayed_signals:
            ptrace.signal_thread(process.pid, tid, bus.delayed_signals.pop())
        return True
