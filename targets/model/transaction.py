"""One transaction, from XBEGIN to its commit or abort."""

import random
from collections import Counter
from dataclasses import dataclass, field

import unicorn
from iced_x86 import Decoder, FlowControl, Instruction
from unicorn import Uc, UcError, x86_const

from pudica.targets.model.hooks import Gate, ModelError, NumberSet, add_native_hook
from pudica.targets.model.instructions import Role, role_of
from pudica.targets.model.pages import PAGE, Bus, PrivatePages

EXPLICIT, RETRY, CONFLICT, CAPACITY, NESTED = 1, 2, 4, 8, 32
L1_SETS, L1_WAYS = 64, 8  # 32 KiB of 64-byte lines
MAX_NESTING = 7
INJECTED_ABORT_RATE = 0.05  # in the lab's runs
# On hardware, a timer interrupt ends a transaction that runs on and on.
MAX_BLOCKS = 50_000_000

GENERAL = ("rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", *(f"r{n}" for n in range(8, 16)))
VECTOR = tuple(f"xmm{n}" for n in range(16))
_IDS = {
    name: getattr(x86_const, f"UC_X86_REG_{name.upper()}")
    for name in (*GENERAL, *VECTOR, "rip", "eflags", "mxcsr", "fs_base", "gs_base")
}
_ARITHMETIC_FLAGS, _DIRECTION_FLAG = 0x8D5, 0x400
_FLAGS = _ARITHMETIC_FLAGS | _DIRECTION_FLAG
_FAULTS = {
    getattr(unicorn, f"UC_ERR_{access}_{cause}")
    for access in ("READ", "WRITE", "FETCH")
    for cause in ("UNMAPPED", "PROT")
} | {unicorn.UC_ERR_EXCEPTION}

Registers = dict[str, int]


@dataclass
class ModelSettings:
    """Shared by the models of one target, which also count into it."""

    abort_rate: float = 0.0  # of injected aborts, which keep the retry path in use
    track_writes: bool = False  # needed for capacity aborts; makes the model slower
    randomness: random.Random = field(default_factory=random.Random)
    commits: int = 0
    aborts: int = 0
    most_lines: int = 0  # in any one write set
    fullest_set: int = 0

    def counts(self) -> dict[str, int]:
        return {"model_commits": self.commits, "model_aborts": self.aborts}


class Model:
    """The model of one address space. It keeps its translated code between transactions."""

    def __init__(self, bus: Bus, settings: ModelSettings) -> None:
        self._bus, self._settings = bus, settings
        self._engine = Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
        self._engine.ctl_set_cpu_model(x86_const.UC_CPU_X86_BROADWELL)
        # For kernel addresses. The method is newer than the binding's type stubs.
        self._engine.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)  # type: ignore[attr-defined]
        self._pages = PrivatePages(self._engine, bus)
        self._special: dict[int, tuple[Role, Instruction]] = {}
        self._gate, self._written = Gate(), NumberSet()
        add_native_hook(self._engine, unicorn.UC_HOOK_BLOCK, "pudica_gate_block", self._gate)
        if settings.track_writes:
            hook = unicorn.UC_HOOK_MEM_WRITE
            add_native_hook(self._engine, hook, "pudica_note_write", self._written)

    def decode(self, address: int) -> Instruction:
        return Decoder(64, self._bus.read(address, 15), ip=address).decode()

    def run(self, registers: Registers) -> Registers:
        """From a thread's registers at an XBEGIN to those after the commit or abort."""
        xbegin = self.decode(registers["rip"])
        settings = self._settings
        if settings.randomness.random() < settings.abort_rate:
            # An abort undoes everything, so from outside it does not matter where it struck.
            status: int | None = settings.randomness.choice((0, CONFLICT | RETRY, CAPACITY))
        else:
            status = self._transact(registers | {"rip": xbegin.next_ip})
        if status is not None:
            return self.abort(registers, status)
        settings.commits += 1
        after = {name: self._read(name) for name in (*GENERAL, *VECTOR, "rip")}
        flags = registers["eflags"] & ~_FLAGS | self._read("eflags") & _FLAGS
        return registers | after | {"eflags": flags}

    def abort(self, registers: Registers, status: int) -> Registers:
        self._settings.aborts += 1
        return registers | {"rax": status, "rip": self.decode(registers["rip"]).near_branch_target}

    def _read(self, name: str) -> int:
        return int(self._engine.reg_read(_IDS[name]))

    def _write(self, name: str, value: int) -> None:
        self._engine.reg_write(_IDS[name], value)

    def _transact(self, registers: Registers) -> int | None:
        """The abort status, or None after a commit."""
        self._pages.refresh()
        for name in _IDS:
            self._write(name, registers[name] & _FLAGS | 2 if name == "eflags" else registers[name])
        status = self._run_to_end(registers)
        if self._settings.track_writes and not self._fits_cache():
            return CAPACITY
        if status is None and not self._pages.publish():
            return CONFLICT | RETRY
        return status

    def _fits_cache(self) -> bool:
        lines, settings = self._written.drain(), self._settings
        fullest = max(Counter(line % L1_SETS for line in lines).values(), default=0)
        settings.most_lines = max(settings.most_lines, len(lines))
        settings.fullest_set = max(settings.fullest_set, fullest)
        return fullest <= L1_WAYS

    def _run_to_end(self, before: Registers) -> int | None:
        depth = 1
        self._gate.blocks_left = MAX_BLOCKS
        while depth:
            nested = NESTED if depth > 1 else 0
            if (reached := self._run_to_special()) is None:
                return nested
            role, instruction = reached
            if role is Role.UNSUPPORTED:
                raise ModelError(f"the model cannot run `{instruction}` at {instruction.ip:#x}")
            if role is Role.XABORT:
                return EXPLICIT | nested | instruction.immediate8 << 24
            if role is Role.ABORTS or (role is Role.XBEGIN and depth == MAX_NESTING):
                return nested
            if role is Role.READS_DEBUG_REGISTER:
                to, source = (operand.strip() for operand in f"{instruction:n}"[3:].split(","))
                if source not in before:  # user space, where it faults
                    return nested
                self._write(to, before[source])
            if role is Role.XTEST:
                self._write("eflags", self._read("eflags") & ~_ARITHMETIC_FLAGS)
            depth += (role is Role.XBEGIN) - (role is Role.XEND)
            self._write("rip", instruction.next_ip)
        return None

    def _run_to_special(self) -> tuple[Role, Instruction] | None:
        """Runs up to an instruction that Unicorn must not run. None on a fault or a time-out."""
        while (address := self._read("rip")) not in self._special:
            self._gate.unknown_size = 0
            try:
                self._engine.emu_start(address, 0)
            except UcError as error:
                if error.errno in _FAULTS:
                    return None
                raise ModelError(f"Unicorn stopped at {self._read('rip'):#x}: {error}") from None
            if self._pages.error:
                raise self._pages.error
            if self._pages.faulted or not self._gate.blocks_left or not self._read("rip"):
                return None
            if self._gate.unknown_size:
                self._vet(self._read("rip"))
            elif self._read("rip") not in self._special:
                raise ModelError(f"Unicorn stopped at {self._read('rip'):#x} for no known reason")
        return self._special[address]

    def _vet(self, start: int) -> None:
        """Reads up to the next branch, and sets a trap at the first instruction that needs one."""
        for instruction in Decoder(64, self._bus.read(start, 2 * PAGE), ip=start):
            if (role := role_of(instruction)) is not Role.RUNS:
                if (address := instruction.ip) not in self._special:
                    self._special[address] = (role, instruction)
                    self._engine.hook_add(unicorn.UC_HOOK_CODE, _stop, None, address, address)
                    self._engine.ctl_remove_cache(start, address + 1)
                break
            if instruction.flow_control != FlowControl.NEXT:
                break
        self._gate.vetted.add(start)


def _stop(engine: Uc, *_: object) -> None:
    engine.emu_stop()
