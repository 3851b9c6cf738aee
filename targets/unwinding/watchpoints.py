"""The four debug registers of an x86 thread, which trap a write to a word or a call."""

import signal
from collections.abc import Sequence
from typing import NamedTuple

from pudica.targets.tracing import ptrace
from pudica.targets.tracing.memory import ProcessMemory

SLOTS = 4
TRAP_HWBKPT = 4  # the si_code of their SIGTRAP
_REGISTERS_AT, _STATUS, _CONTROL = 848, 6, 7  # offsetof(struct user, u_debugreg); DR6 and DR7
# DR7's bits for the kind and the length, by size.
_CONDITIONS = {0: 0b0000, 1: 0b0001, 2: 0b0101, 4: 0b1101, 8: 0b1001}
_STRING_STORES = (
    b"\xf3\xa4",
    b"\xf3\xa5",
    b"\xf3\xaa",
    b"\xf3\xab",
    b"\xf3\x48\xa5",
    b"\xf3\x48\xab",
)
_LONGEST_INSTRUCTION, _STRING_LAG = 15, 4096


class Trigger(NamedTuple):
    """A write to `size` aligned bytes; or, with a size of 0, the execution of an instruction."""

    address: int
    size: int = 0


def _set(tid: int, register: int, value: int) -> None:
    ptrace.request(ptrace.POKEUSER, tid, _REGISTERS_AT + 8 * register, value)


def set_triggers(tid: int, triggers: Sequence[Trigger | None]) -> None:
    """Fill a stopped thread's slots. Neither a new thread, a fork nor an exec keeps them."""
    _set(tid, _CONTROL, 0)
    control = 0
    for slot, trigger in enumerate(triggers):
        if trigger:
            _set(tid, slot, trigger.address)
            control |= 1 << 2 * slot | _CONDITIONS[trigger.size] << 16 + 4 * slot
    _set(tid, _CONTROL, control)


def is_trap(tid: int, number: int) -> bool:
    """Whether the signal at which the thread has stopped is from one of its slots."""
    return number == signal.SIGTRAP and ptrace.signal_info(tid).code == TRAP_HWBKPT


def fired_slots(tid: int) -> list[int]:
    """Return the slots that have trapped a stopped thread since `clear_fired`."""
    status = ptrace.peek_user(tid, _REGISTERS_AT + 8 * _STATUS)
    return [slot for slot in range(SLOTS) if status >> slot & 1]


def clear_fired(tid: int) -> None:
    _set(tid, _STATUS, 0)


def storing_instruction(memory: ProcessMemory, registers: dict[str, int], written: int) -> int:
    """Return an address within the instruction that has just written to `written`.

    The trap comes after the store, but a string instruction may have more to do.
    """
    counter = registers["rip"]
    is_under_way = registers["rcx"] and 0 < registers["rdi"] - written <= _STRING_LAG
    if is_under_way and memory.read(counter, 3).startswith(_STRING_STORES):
        return counter
    return counter - 1


def may_have_stored_nothing(memory: ProcessMemory, counter: int) -> bool:
    """Whether the instruction that ends at `counter` can trap on bytes that it leaves alone.

    Such are a masked vector store, and the `or $0` of a stack probe or a fence.
    """
    from iced_x86 import Decoder, Mnemonic, OpKind, Register

    code = memory.read(counter - _LONGEST_INSTRUCTION, _LONGEST_INSTRUCTION)
    for start in range(len(code)):
        each = Decoder(64, code[start:]).decode()
        if each.len == len(code) - start and each.op_count and each.op0_kind == OpKind.MEMORY:
            has_constant = each.op1_kind in (OpKind.IMMEDIATE8TO32, OpKind.IMMEDIATE8TO64)
            is_idle = each.mnemonic in (Mnemonic.OR, Mnemonic.ADD) and has_constant
            if each.op_mask != Register.NONE or (is_idle and not each.immediate8):
                return True
    return False
