"""Models protection keys under a native process, on a machine that has none.

Two kinds of read are checked: the heartbeat's copy, and a modelled transaction's read of secret
memory. Every other access goes through, so what the model misses can only help the attacker.
"""

import signal
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pudica.targets.model.key_functions import (
    BREAKPOINT,
    MARK,
    NOP,
    OVER_READ,
    replace_functions,
    rights_of,
)
from pudica.targets.tracing import ptrace
from pudica.targets.tracing.memory import Mapping, ProcessMemory
from pudica.targets.tracing.pagemap import PAGE
from pudica.targets.tracing.supervisor import Process, Supervisor, Watcher

KEYS, DISABLE_ACCESS = 16, 1
AT_ENTRY, SEGV_PKUERR = 9, 4
KEEP_KEY = 0xFFFFFFFF  # -1, for pkey_mprotect
ENTRY = "the entry point"


@dataclass
class _ProcessKeys:
    """The protection keys of a program, from its exec on.

    Its forks share this, as each tag is checked against its mark.
    """

    first_byte: bytes  # at the entry point
    breakpoints: dict[int, str]
    allocated: int = 0
    tags: list[tuple[range, int]] = field(default_factory=list)  # pages and key, oldest first

    def key_at(self, address: int) -> int:
        return next((key for pages, key in reversed(self.tags) if address in pages), 0)

    def key_of(self, mapping: Mapping, address: int) -> int:
        return self.key_at(address) if MARK in mapping.flags else 0


def _auxiliary_vector(tid: int) -> bytes:
    """Return what tells one exec from another, and is the same in a fork."""
    return Path(f"/proc/{tid}/auxv").read_bytes()


def _is_closed(key: int, tid: int) -> bool:
    return key != 0 and bool(rights_of(tid) >> 2 * key & DISABLE_ACCESS)


class KeyModel(Watcher):
    """A watcher that hands out protection keys, and enforces them on the heartbeat's copy.

    It goes first among the watchers, so that the others see its faults as the CPU's.
    """

    def __init__(self) -> None:
        self.allocations = 0
        self._images: dict[bytes, _ProcessKeys] = {}
        self._faults: dict[int, tuple[int, int]] = {}  # by thread: the instruction and the address

    def forbids(self, tid: int, address: int) -> bool:
        """Whether the stopped thread has closed the key that this address was given."""
        image = self._images.get(_auxiliary_vector(tid))
        return image is not None and _is_closed(image.key_at(address), tid)

    def key_of(self, pid: int, mapping: Mapping) -> int:
        """Return the key of a mapping that was read with its details, as smaps would show it."""
        image = self._images.get(_auxiliary_vector(pid))
        return image.key_of(mapping, mapping.start) if image else 0

    @contextmanager
    def unchecked(self, pid: int) -> Iterator[None]:
        """Let the heartbeat's copies through without a trap, for a long read of untagged pages."""
        image = self._images[_auxiliary_vector(pid)]
        sites = [address for address, name in image.breakpoints.items() if name == OVER_READ]
        with ProcessMemory(pid) as memory:
            for site in sites:
                memory.write(site, NOP)
            yield
            for site in sites:
                memory.write(site, BREAKPOINT)

    def on_exec(self, process: Process, tid: int) -> None:
        # At the entry point libc is loaded, and the program's constructors have not yet run.
        vector = _auxiliary_vector(tid)
        entry = dict(struct.iter_unpack("<QQ", vector))[AT_ENTRY]
        with ProcessMemory(tid) as memory:
            self._images[vector] = _ProcessKeys(memory.read(entry, 1), {entry: ENTRY})
            memory.write(entry, BREAKPOINT)

    def on_signal(self, supervisor: Supervisor, process: Process, tid: int, number: int) -> bool:
        if number == signal.SIGSEGV and tid in self._faults:
            instruction, address = self._faults.pop(tid)
            ptrace.set_registers(tid, ptrace.get_registers(tid) | {"rip": instruction})
            ptrace.set_signal_info(tid, ptrace.SignalInfo(number, SEGV_PKUERR, address))
        if number != signal.SIGTRAP or ptrace.signal_info(tid).code <= 0:
            return False
        image, registers = self._images.get(_auxiliary_vector(tid)), ptrace.get_registers(tid)
        if image is None or (name := image.breakpoints.get(registers["rip"] - 1)) is None:
            return False
        handlers = {
            ENTRY: self._start,
            "pkey_alloc": self._allocate,
            "pkey_mprotect": self._tag,
            OVER_READ: self._check_copy,
        }
        handlers[name](image, tid, registers)
        ptrace.set_registers(tid, registers)
        return True

    def _start(self, image: _ProcessKeys, tid: int, registers: dict[str, int]) -> None:
        registers["rip"] -= 1
        with ProcessMemory(tid) as memory:
            memory.write(registers["rip"], image.first_byte)
            image.breakpoints = replace_functions(memory)

    def _allocate(self, image: _ProcessKeys, tid: int, registers: dict[str, int]) -> None:
        self.allocations += 1
        image.allocated += 1
        registers["rdi"] = image.allocated if image.allocated < KEYS else -1

    def _tag(self, image: _ProcessKeys, tid: int, registers: dict[str, int]) -> None:
        start, size, key = registers["rdi"], registers["rsi"], registers["rcx"] & 0xFFFFFFFF
        if key != KEEP_KEY:
            image.tags.append((range(start, start + (size + PAGE - 1 & -PAGE)), key))

    def _check_copy(self, image: _ProcessKeys, tid: int, registers: dict[str, int]) -> None:
        start, end = registers["rsi"], registers["rsi"] + registers["rdx"]
        if not any(start < pages.stop and pages.start < end for pages, _ in image.tags):
            return
        with ProcessMemory(tid) as memory:
            mappings = memory.mappings(details=True)
        for mapping in mappings:
            first = max(start, mapping.start)
            if first < min(end, mapping.end) and _is_closed(image.key_of(mapping, first), tid):
                # A jump to nowhere raises a real SIGSEGV, which no signal mask holds back.
                self._faults[tid] = registers["rip"], first
                registers["rip"] = 0
                return
