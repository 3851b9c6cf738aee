"""The ctypes face of native/model/recorder.h."""

import ctypes
import mmap
from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_int, c_uint64, c_void_p
from functools import partial

import unicorn
from iced_x86 import Instruction
from unicorn.unicorn_py3.unicorn import uclib

from pudica.targets.model import operands
from pudica.targets.model.cpu import GENERAL, REGISTER_IDS, VECTOR, Cpu
from pudica.targets.model.hooks import ModelError, WriteSet, library
from pudica.targets.model.interpreter import WIDE, WIDE_SIZE
from pudica.validators.traces.recording import CHANGE

NEVER = (1 << 64) - 1
MAX_TRACE, MAX_CHANGES, MAX_EXEMPT = 1 << 28, 1 << 20, 32
MAX_PRODUCTS, MAX_DIVISIONS = 16384, 100_000
# For each size of key, one product in so many is kept, so that the sample reaches the second prime.
# These are primes, and so out of step with any loop over limbs.
PRODUCT_STRIDES = {1024: 17, 2048: 89, 3072: 293, 4096: 691}
_UNICORN_WORDS = (*GENERAL, "eflags", "mxcsr", *(name for name in VECTOR for _ in range(2)))
_WIDE_WORDS = tuple(name for name in WIDE for _ in range(WIDE_SIZE // 8))
REGISTER_WORDS = _UNICORN_WORDS + _WIDE_WORDS  # in the order of their addresses in a Change
_Span = c_uint64 * 2
_COUNTERS = ("time", "deadline", "expired", "instruction", "trace", "trace_size", "trace_capacity")


def address_of(buffer: mmap.mmap) -> int:
    """Return where the buffer lies in the lab's own memory, for native code."""
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def blank(size: int) -> mmap.mmap:
    """Return a buffer of zeros, which takes memory only as it is filled."""
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)


class Recorder(ctypes.Structure):
    """The log of a replica's run: a trace of its code and accesses, and its visible changes."""

    expired: int

    _fields_ = (
        ("stop", c_void_p),
        ("read_register", c_void_p),
        ("read_registers", c_void_p),
        *((name, c_uint64) for name in _COUNTERS),
        *((name, c_uint64) for name in ("changes", "change_count", "change_capacity")),
        *((name, c_uint64) for name in ("operands", "written", "memory", "seen")),
        ("mapped", _Span),
        ("unnoticed", _Span),
        ("exempt_count", c_uint64),
        ("exempt", _Span * MAX_EXEMPT),
        ("registers", c_uint64 * len(_UNICORN_WORDS)),
        ("register_ids", c_int * len(set(_UNICORN_WORDS))),
        ("wide_registers", c_uint64),
        ("wide_seen", c_uint64 * len(_WIDE_WORDS)),
        *((name, c_uint64) for name in ("product_stride", "multiplications")),
        *((name, c_uint64) for name in ("product_register", "product_count")),
        ("products", c_uint64 * MAX_PRODUCTS),
    )

    def __init__(self, memory: mmap.mmap, base: int) -> None:
        functions = (uclib.uc_emu_stop, uclib.uc_reg_read, uclib.uc_reg_read_batch)
        super().__init__(*(ctypes.cast(function, c_void_p) for function in functions))
        self._seen, self._operands = blank(len(memory)), blank(len(memory) * operands.SIZE)
        self.operands = address_of(self._operands)
        self.memory, self.seen = address_of(memory), address_of(self._seen)
        self.mapped, self.deadline = (base, base + len(memory)), NEVER
        self.product_stride = min(PRODUCT_STRIDES.values())
        self.register_ids[:] = [REGISTER_IDS[name] for name in dict.fromkeys(_UNICORN_WORDS)]
        self.start_afresh()

    def watch_outside(self, cpu: Cpu) -> None:
        """Record the CPU that runs outside transactions, where every change is visible."""
        accesses = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
        cpu.engine.add_native_hook(unicorn.UC_HOOK_CODE, "pudica_visible_instruction", self)
        cpu.engine.add_native_hook(accesses, "pudica_visible_access", self)
        cpu.engine.interpreter.visible = ctypes.addressof(self)
        self.wide_registers = ctypes.addressof(cpu.engine.interpreter.registers)

    def watch_inside(self, cpu: Cpu, written: WriteSet) -> None:
        """Trace the CPU that runs transactions, and note the lines that it writes in `written`."""
        self.written, cpu.on_vetted = ctypes.addressof(written), partial(self._learn, cpu, set())
        cpu.engine.add_native_hook(unicorn.UC_HOOK_CODE, "pudica_hidden_instruction", self)
        cpu.engine.interpreter.hidden = ctypes.addressof(self)

    def _learn(self, cpu: Cpu, watched: set[int], instruction: Instruction) -> None:
        at = (instruction.ip - self.mapped[0]) * operands.SIZE
        self._operands[at : at + operands.SIZE] = operands.memory_operands(instruction)
        if instruction.mnemonic in operands.VARIABLE_TIME and (ip := instruction.ip) not in watched:
            watched.add(ip)
            cpu.engine.hook_add(unicorn.UC_HOOK_CODE, self._on_division, (cpu, instruction), ip, ip)
            cpu.engine.ctl_remove_cache(ip, instruction.next_ip)

    def _on_division(self, _: object, ip: int, _size: int, about: tuple[Cpu, Instruction]) -> None:
        if len(self.divisions) == MAX_DIVISIONS:
            raise ModelError("the operation has more divisions than the sweep can record")
        self.divisions.append((ip, operands.operand_values(about[1], about[0])))

    def start_afresh(self) -> None:
        """Start empty logs, in new buffers, so that what was read from the old ones stays valid."""
        self._trace, self._changes = blank(4 * MAX_TRACE), blank(CHANGE.size * MAX_CHANGES)
        with suppress(OSError):  # it only saves page faults
            self._trace.madvise(mmap.MADV_HUGEPAGE)
        self.trace, self.trace_capacity = address_of(self._trace), MAX_TRACE
        self.changes, self.change_capacity = address_of(self._changes), MAX_CHANGES
        self.time = self.trace_size = self.change_count = 0
        self.multiplications = self.product_register = self.product_count = 0
        self.divisions: list[tuple[int, tuple[int, ...]]] = []

    def rewind_to(self, memory: bytes) -> None:
        """Forget all that was seen since the memory had this content."""
        self._seen[:] = memory
        self.registers[:] = [0] * len(_UNICORN_WORDS)
        self.wide_seen[:] = [0] * len(_WIDE_WORDS)
        self.instruction = 0
        self.start_afresh()

    def recorded_trace(self) -> memoryview:
        """Return the trace's 32-bit entries. Raises ModelError if they did not all fit."""
        if self.trace_size > MAX_TRACE:
            raise ModelError("the operation is too long to record")
        return memoryview(self._trace)[: 4 * self.trace_size].cast("I")

    def recorded_products(self) -> list[int]:
        return list(self.products[: self.product_count])

    def recorded_changes(self) -> bytes:
        return self._changes[: CHANGE.size * self.change_count]

    def is_complete(self) -> bool:
        """Whether every change has fitted into the log."""
        return bool(self.change_count <= MAX_CHANGES)

    def set_exempt(self, spans: Sequence[tuple[int, int]]) -> None:
        """Set the ranges, each a start and an end, whose changes are not recorded."""
        if len(spans) > MAX_EXEMPT:
            raise ModelError(f"a target may declare {MAX_EXEMPT} ranges at most")
        self.exempt[: len(spans)] = [_Span(*span) for span in spans]
        self.exempt_count = len(spans)

    def notice(self, address: int, size: int, exempting: bool = False) -> None:
        """Record a change to the memory that no instruction in plain view made.

        The exempt ranges are left out only with `exempting`.
        """
        span = c_uint64(address), c_uint64(address + size)
        library().pudica_notice(ctypes.byref(self), *span, exempting)

    def stop_after(self, instructions: int) -> None:
        """Start a countdown that stops the transaction after so many instructions."""
        self.deadline = self.time + instructions

    def has_stopped(self) -> bool:
        """Whether the countdown has run out. Asking ends it."""
        stopped = bool(self.expired)
        self.expired, self.deadline = 0, NEVER
        return stopped


def last_write(trace: memoryview, before: int, address: int, size: int) -> int:
    """Return the position in the trace of the last write that starts in this memory, or 0."""
    search = library().pudica_last_write
    search.restype = c_uint64
    entries = ctypes.c_char.from_buffer(trace)
    return int(search(ctypes.byref(entries), *map(c_uint64, (before, address, size))))


def executed_bytes(trace: memoryview, size: int) -> bytearray:
    """Return a one for each of the memory's first bytes at which a traced instruction starts."""
    marks = bytearray(size + 1)
    if trace:
        entries, out = (ctypes.byref(ctypes.c_char.from_buffer(each)) for each in (trace, marks))
        library().pudica_mark_executed(entries, c_uint64(len(trace)), out, c_uint64(size))
    return marks[:size]
