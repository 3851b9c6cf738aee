"""The kernel's exception frame: how it saves and restores a process's registers (XOMOS 5.3)."""

import struct

from pudica.targets.processor.abi import BLOCK, NULL, SAVED
from pudica.targets.processor.costs import PLAIN_REGISTER, PROTECTED_REGISTER
from pudica.targets.processor.registers import SEALED_SIZE, TaggedRegisters

# A register and its MAC, and its owner; native/enclave/signals.c reads the same.
_SLOT = struct.Struct(f"<{SEALED_SIZE}sQ8x")
SEALED_FRAME = _SLOT.size * len(SAVED)


def save_frame(registers: TaggedRegisters, is_long: bool) -> bytes:
    """Return all registers. Only a long frame has room for those that a compartment owns."""
    if not is_long:
        return b"".join(_in_clear(registers, name) for name in SAVED)
    owners = {name: registers.xgetid(name) for name in SAVED}
    return b"".join(
        _SLOT.pack(registers.xenc(name) if owner else _in_clear(registers, name), owner)
        for name, owner in owners.items()
    )


def restore_frame(registers: TaggedRegisters, frame: bytes) -> None:
    """Load what `save_frame` gave, or raise ViolationError."""
    for name, slot in slots_of(frame).items():
        restore_register(registers, name, slot)


def slots_of(frame: bytes) -> dict[str, bytes]:
    """Return each register's part of a frame."""
    size = len(frame) // len(SAVED)
    return {name: frame[size * number :][:size] for number, name in enumerate(SAVED)}


def restore_register(registers: TaggedRegisters, name: str, slot: bytes) -> None:
    """Load one register from a part of a frame, or raise ViolationError."""
    value, owner = (slot, NULL) if len(slot) == BLOCK else _SLOT.unpack(slot)
    if owner == NULL:
        registers.write(name, int.from_bytes(value[:BLOCK], "little"))
    else:
        registers.xdec(name, value, owner)


def frame_instructions(is_protected: bool) -> int:
    """Return what it would take a real kernel to save and restore the frame."""
    return len(SAVED) * (PROTECTED_REGISTER if is_protected else PLAIN_REGISTER)


def _in_clear(registers: TaggedRegisters, name: str) -> bytes:
    return registers.read(name).to_bytes(BLOCK, "little")
