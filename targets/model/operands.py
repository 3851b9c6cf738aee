"""How an instruction forms its addresses, as struct operand in native/model/recorder.c has it."""

import struct
from typing import Any

from iced_x86 import (
    Instruction,
    InstructionInfoFactory,
    MemorySizeExt,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)

from pudica.targets.model.cpu import GENERAL, REGISTER_IDS, Cpu
from pudica.targets.model.hooks import ModelError

WRITES = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_OPERAND = struct.Struct("<QHHHBBQ")
SIZE = 2 * _OPERAND.size
_PRODUCT = 2
# Those that the model runs, and whose time depends on their operands on some CPU.
VARIABLE_TIME = frozenset(
    getattr(Mnemonic, name + form)
    for names, forms in (("DIV IDIV", [""]), ("DIV SQRT MUL ADD SUB", ["SS", "SD", "PS", "PD"]))
    for name in names.split()
    for form in forms
)

_IDS = {getattr(Register, name.upper()): REGISTER_IDS[name] for name in GENERAL}
_IDS |= {Register.NONE: 0}
_SEGMENTS = {Register.FS: REGISTER_IDS["fs_base"], Register.GS: REGISTER_IDS["gs_base"]}
# What these touch is not the address that they name.
_BIT_STRINGS = (Mnemonic.BT, Mnemonic.BTC, Mnemonic.BTR, Mnemonic.BTS)
_PREFETCHES = (Mnemonic.PREFETCHNTA, Mnemonic.PREFETCHT0, Mnemonic.PREFETCHT1, Mnemonic.PREFETCHT2)


def memory_operands(instruction: Instruction) -> bytes:
    """Return the instruction's operands, packed for the recorder.

    Raises ModelError if the recorder could not work out its addresses.
    """
    used = InstructionInfoFactory().info(instruction).used_memory()
    is_bit_string = instruction.mnemonic in _BIT_STRINGS and instruction.op1_kind == OpKind.REGISTER
    if (
        len(used) > 2
        or (used and is_bit_string)
        or instruction.mnemonic in _PREFETCHES
        or any(each.base not in _IDS or each.index not in _IDS for each in used)
    ):
        raise ModelError(f"the model cannot trace the addresses of `{instruction}`")
    addresses = b"".join(
        _OPERAND.pack(
            each.displacement,
            _SEGMENTS.get(each.segment, 0),
            _IDS[each.base],
            _IDS[each.index],
            each.scale,
            # A repeated instruction has no size, and comes to the hook for each element.
            MemorySizeExt.size(each.memory_size) or MemorySizeExt.size(instruction.memory_size),
            each.access in WRITES,
        )
        for each in used
    )
    return (addresses + _product(instruction)).ljust(SIZE, b"\0")


def _product(instruction: Instruction) -> bytes:
    """Return an operand for the register in which MUL or MULX leaves its upper half; or nothing."""
    if instruction.mnemonic not in (Mnemonic.MUL, Mnemonic.MULX):
        return b""
    upper = Register.RDX if instruction.mnemonic == Mnemonic.MUL else instruction.op0_register
    return _OPERAND.pack(0, 0, _IDS[RegisterExt.full_register(upper)], 0, 0, 8, _PRODUCT)


def operand_values(instruction: Instruction, cpu: Cpu) -> tuple[int, ...]:
    """Return the values of all that the instruction is about to read."""
    info = InstructionInfoFactory().info(instruction)

    def value(register: Any) -> int:
        if register == Register.NONE:
            return 0
        if RegisterExt.is_xmm(register):
            return cpu[f"xmm{RegisterExt.number(register)}"]
        whole = int(cpu.engine.reg_read(_IDS[RegisterExt.full_register(register)]))
        return whole % (1 << 8 * RegisterExt.size(register))

    read = [each for each in info.used_registers() if each.access != OpAccess.WRITE]
    values = [value(e.register) for e in read if not RegisterExt.is_segment_register(e.register)]
    for each in info.used_memory():
        address = each.displacement + value(each.base) + value(each.index) * each.scale
        address += cpu.engine.reg_read(_SEGMENTS[each.segment]) if each.segment in _SEGMENTS else 0
        size = MemorySizeExt.size(each.memory_size)
        values.append(int.from_bytes(cpu.peek(address % (1 << 64), size), "little"))
    return tuple(values)
