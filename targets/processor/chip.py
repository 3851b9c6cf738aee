"""A processor that protects a program from its operating system, and from a tap on the bus.

Its public methods are the privileged instructions. A Design says how it guards lines and registers.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import unicorn
from cryptography.hazmat.primitives.asymmetric import rsa
from unicorn.unicorn_py3.arch.intel import UcIntel

from pudica.targets.model.cpu import REGISTER_IDS, Registers
from pudica.targets.model.hooks import RegisterFile
from pudica.targets.processor.abi import (
    BLOCK,
    BY_NUMBER,
    LINE,
    NULL,
    SAVED,
    CrashError,
    Operation,
    ViolationError,
)
from pudica.targets.processor.bus import MemoryBus
from pudica.targets.processor.cache import Cache, Mapped
from pudica.targets.processor.costs import Costs
from pudica.targets.processor.designs import Design
from pudica.targets.processor.key_table import Compartment, KeyTable, RegisterKey
from pudica.targets.processor.package import OAEP, PRIVATE_SECTIONS, pages_of
from pudica.targets.processor.registers import TaggedRegisters, fitted
from pudica.targets.processor.witness import Witness
from pudica.targets.replica.program import LoadedProgram

OWN, SYSCALL, UD2 = b"\xf4", b"\x0f\x05", b"\x0f\x0b"
TRANSLATION_BUFFER = 8 << 20


class TrapCause(Enum):
    """Why a program has trapped."""

    INTERRUPT = auto()
    SYSTEM_CALL = auto()
    INVALID_INSTRUCTION = auto()


class Trap(NamedTuple):
    """What the system is told of a trap. Neither is secret."""

    cause: TrapCause
    was_inside: bool


@contextmanager
def _on_error(then: Callable[[], None]) -> Iterator[None]:
    try:
        yield
    except (ViolationError, CrashError):
        then()
        raise


class Processor:
    """One chip, with its RAM. It runs any number of processes of one program's code."""

    def __init__(
        self,
        design: Design,
        program: LoadedProgram,
        identity: rsa.RSAPrivateKey,
        witness: Witness | None = None,
    ) -> None:
        self.design, self.program, self.bus = design, program, MemoryBus()
        self.on_page_fault: Callable[[int], None] = lambda _: None
        # For a device on the bus. It gets a private line's addresses, and may `rehearse` forgeries;
        # if it returns what one of them gave, the fill takes that.
        self.on_fill: Callable[[int, int], bytes | None] = lambda *_: None
        self.selected = NULL  # the register key that `xentr` uses; the system sets it
        self._identity, self._witness, self._costs = identity, witness, Costs()
        self._table = KeyTable(design.key_table_size)
        self.registers = TaggedRegisters(self._table)
        self._memory = design.memory(self.bus, self._new_key())
        self._private = set(pages_of(program, bytes(program.image), *PRIVATE_SECTIONS))

        engine = UcIntel(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
        engine.ctl_set_cpu_model(unicorn.x86_const.UC_CPU_X86_BROADWELL)
        engine.ctl_set_tcg_buffer_size(TRANSLATION_BUFFER)
        engine.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)
        self._file = RegisterFile(engine, {name: REGISTER_IDS[name] for name in SAVED})
        self.cache = Cache(engine, program, design.cache_size, design.by_instruction, self)
        self._context = design.context(self.cache, self._new_key)
        self._inside: RegisterKey | None = None
        self._null_registers: set[str] = set()  # while inside

    @property
    def instructions(self) -> int:
        """How many it has run."""
        return int(self.cache.state.instructions)

    def costs(self) -> Costs:
        """Return its counts so far."""
        state = self.cache.state
        own = self._costs.instructions  # of the new instructions, where they stand for nothing
        return replace(
            self._costs, instructions=state.instructions - own, l1_misses=state.l1_misses
        )

    def xalloc(self, ticket: bytes, slot: int) -> int:
        """Load a package's key into a slot, and return the index of a new register key."""
        try:
            plain = self._identity.decrypt(ticket, OAEP)
        except ValueError:
            raise ViolationError("the program was encrypted for another processor") from None
        if self._context.has_one_thread and self._table.is_in_use(slot):
            raise ViolationError("the compartment already has its thread")
        key, save_area = self._noted(plain[:BLOCK]), int.from_bytes(plain[BLOCK:])
        index, cipher = self._table.free_index(), self._memory.cipher
        new = Compartment(slot, key, cipher(key), cipher(self._new_key()))
        entry = self._table.add_compartment(new)
        self._table.threads[index] = RegisterKey(index, entry, self._new_key(), save_area)
        self._costs.allocations += self._memory.encrypts
        return index

    def xinval(self, index: int) -> None:
        """Destroy a register key, and clear the registers that it owns."""
        del self._table.threads[self._table.thread(index).index]
        self.registers.clear(index)

    def xrclm(self, slot: int) -> None:
        """Free a compartment's slot. The whole cache is dropped, so write it back first."""
        if not self._memory.may_drop_writes:
            self.cache.flush()
        self._table.remove_compartment(slot)
        self.cache.invalidate()

    def use_pages(self, table: Mapping[int, Mapped]) -> None:
        """Translate by this table. Which pages are private is the program's choice alone."""
        self.cache.use_pages(table, self._private)

    def page_out(self, slot: int, page: int, frame: int) -> bytes:
        """Return a private page as it is kept on disk. Flush its frame first."""
        self.bus.burst += 1
        return self._memory.page_out(self._compartment(slot), page, frame)

    def page_in(self, slot: int, page: int, frame: int, stored: bytes) -> None:
        self.bus.burst += 1
        self._memory.page_in(self._compartment(slot), page, frame, stored)

    def resume(self, inside: bool) -> None:
        """Return from a trap, with the registers as they are, perhaps into a compartment."""
        values, tags = self.registers.take_back()
        if inside:
            self._switch(thread := self._table.thread(self.selected))
            with _on_error(self._leave):
                values = fitted(self._context.resume(thread, values, tags))
            if self._witness:
                values = self._witness.registers_return(values, self.instructions)
        elif any(tag != NULL for tag in tags.values()):
            raise ViolationError("a register belongs to a compartment")
        else:
            self._switch(None)
        self._load(fitted(values))

    def run(self, instructions: int) -> Trap | None:
        """Run until a trap; or for so many instructions, after which it can simply be run on."""
        with _on_error(self.abandon):
            return self._run(instructions)

    def _run(self, instructions: int) -> Trap | None:
        state = self.cache.state
        state.deadline = state.instructions + instructions
        while True:
            address = self._file.read("rip")
            code = bytes(self.program.image[address - self.program.base :][:2])
            if not self.program.base <= address < self.program.writable_from:
                raise CrashError(f"there is no code at {address:#x}")
            if code[:1] == OWN:
                self._run_own(address)
                continue
            self._claim_registers()
            if state.instructions >= state.deadline:
                return None
            if code in (SYSCALL, UD2):
                return self._run_trapping(address)
            self.cache.run(address)

    def interrupt(self, cause: TrapCause = TrapCause.INTERRUPT) -> Trap:
        """Take the processor from the running program."""
        values, owner, thread = fitted(self._file.read_all()), NULL, self._inside
        if thread:
            if self._witness:
                values = self._witness.registers_leave(values)
            with _on_error(self.abandon):
                values, owner = self._context.interrupt(thread, values)
        self._leave()
        self.registers.hand_over(values, owner)
        return Trap(cause, thread is not None)

    def abandon(self) -> None:
        """Drop the running program's registers, as a violation does. That too revokes their key."""
        if self._inside:
            self._inside.register_key = self._new_key()
            self.registers.clear(self._inside.index)
        self._leave()

    def rehearse(self, slot: int, address: int, physical: int) -> bytes:
        """Return the line that a fill would give now, or raise ViolationError, and end nothing.

        This is the lab's instrument, and no instruction. It saves a fresh machine for each forgery.
        """
        return self._memory.load(self._compartment(slot), address, physical)

    def _new_key(self) -> bytes:
        return self._noted(os.urandom(BLOCK))

    def _noted(self, key: bytes) -> bytes:
        if self._witness:
            self._witness.keys.append(key)
        return key

    # What lies behind the cache.

    def load_line(self, owner: int, address: int, physical: int) -> bytes:
        self._count_line(owner)
        self._costs.l2_misses += 1
        if owner == NULL:
            plain = self.bus.read(physical, LINE)
        else:
            plain = self.on_fill(address, physical) or self.rehearse(owner, address, physical)
        if self._witness and self._inside:
            self._witness.line_returns(address, physical, plain, self.instructions)
        return plain

    def store_line(self, owner: int, address: int, physical: int, plain: bytes) -> None:
        self._count_line(owner)
        if owner == NULL:
            self.bus.write(physical, plain)
            return
        compartment = self._table.compartments[owner]
        try:
            self._memory.store(compartment, address, physical, plain)
        except ViolationError:
            # Whoever caused the write-back may be another, and could simply ignore an error.
            compartment.has_lost_a_write = True
        if self._witness:
            self._witness.line_leaves(address, physical, plain)

    def lose_line(self, owner: int, address: int, plain: bytes) -> None:
        if self._witness and owner != NULL:
            self._witness.line_is_lost(address, plain)

    def page_fault(self, page: int) -> None:
        self.on_page_fault(page)

    def _count_line(self, owner: int) -> None:
        self.bus.burst += 1
        self._costs.ciphered_lines += owner != NULL and self._memory.encrypts

    def _compartment(self, slot: int) -> Compartment:
        if slot not in self._table.compartments:
            raise ViolationError("the key table's slot is empty")
        if self._table.compartments[slot].has_lost_a_write:
            raise ViolationError("a line of the compartment could not be written back")
        return self._table.compartments[slot]

    # The instructions that programs run.

    def _switch(self, thread: RegisterKey | None) -> None:
        self._inside, self._null_registers = thread, set()
        self.cache.state.owner = thread.compartment.slot if thread else NULL

    def _leave(self) -> None:
        self._switch(None)
        self._load(dict.fromkeys(SAVED, 0))

    def _load(self, values: Registers) -> None:
        self._file.write_all(values | {"eflags": values["eflags"] | 2})

    def _fetch(self, address: int, size: int) -> bytes:
        code = self.cache.fetch(address, size)
        self.cache.state.instructions += 1
        return code

    def _run_trapping(self, address: int) -> Trap:
        if self._fetch(address, 2) == UD2:
            return self.interrupt(TrapCause.INVALID_INSTRUCTION)
        if self._inside:
            raise CrashError("a system call was made from inside a compartment")
        self._file.write("rip", address + len(SYSCALL))
        return self.interrupt(TrapCause.SYSTEM_CALL)

    def _run_own(self, address: int) -> None:
        _, operation, number = self._fetch(address, 3)
        self._costs.instructions += not self._memory.encrypts
        self._file.write("rip", address + 3)
        thread, register = self._inside, BY_NUMBER[number % len(BY_NUMBER)]
        if operation == Operation.XENTR and not thread:
            self._xentr()
        elif operation == Operation.XEXIT and thread:
            if self._witness and self._witness.marker:
                kept = {*self._null_registers, "r11"}
                self._load(self._witness.registers_exit(self._file.read_all(), kept))
            self._xexit(thread)
        elif operation == Operation.XMVTN and thread:
            self._null_registers.add(register)
        elif operation == Operation.XMVFN and thread:
            self._null_registers.discard(register)
        elif operation == Operation.XRANDOM:
            self._file.write("xmm15", int.from_bytes(self._new_key()))
        elif operation != Operation.LANDING:
            raise CrashError("the instruction cannot run here")

    def _xentr(self) -> None:
        self._context.enter(thread := self._table.thread(self.selected))
        self._switch(thread)
        self._costs.transitions += 1
        if self._witness:
            self._witness.enters()
        target = self._file.read("r11")
        if self.cache.fetch(target, 2) != OWN + bytes([Operation.LANDING]):
            raise ViolationError("the compartment cannot be entered there")
        self._file.write("rip", target)
        self._file.write("xmm15", int.from_bytes(thread.register_key, "little"))
        self._null_registers = set(SAVED) - {"rip", "xmm15"}

    def _xexit(self, thread: RegisterKey) -> None:
        values = self._file.read_all()
        thread.register_key = values["xmm15"].to_bytes(BLOCK, "little")
        moved = {name: values[name] for name in self._null_registers}
        self._costs.transitions += 1
        self._switch(None)
        self._load(dict.fromkeys(SAVED, 0) | moved | {"rip": values["r11"]})

    def _claim_registers(self) -> None:
        """Clear the null compartment's registers, before ordinary code of another can use them."""
        if self._null_registers:
            self._load(self._file.read_all() | dict.fromkeys(self._null_registers, 0))
            self._null_registers = set()
