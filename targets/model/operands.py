"""How an instruction forms its addresses, as struct operand in native/model/recorder.c has it."""

import struct

from iced_x86 import (
    Instruction,
    InstructionInfoFactory,
    MemorySizeExt,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
)

from pudica.targets.model.cpu import GENERAL, REGISTER_IDS
from pudica.targets.model.hooks import ModelError

WRITES = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_OPERAND = struct.Struct("<QHHHBBQ")
SIZE = 2 * _OPERAND.size

_IDS = {getattr(Register, name.upper()): REGISTER_IDS[name] for name in GENERAL}
_IDS |= {Register.NONE: 0}
_SEGMENTS = {Register.FS: REGISTER_IDS["fs_base"], Register.GS: REGISTER_IDS["gs_base"]}
# What these touch is not the address that they name.
_BIT_STRINGS = (Mnemonic.BT, Mnemonic.BTC, Mnemonic.BTR, Mnemonic.BTS)
_PREFETCHES = (Mnemonic.PREFETCHNTA, Mnemonic.PREFETCHT0, Mnemonic.PREFETCHT1, Mnemonic.PREFETCHT2)


def memory_operands(instruction: Instruction) -> bytes:
    used = InstructionInfoFactory().info(instruction).used_memory()
    is_bit_string = instruction.mnemonic in _BIT_STRINGS and instruction.op1_kind == OpKind.REGISTER
    if (
        len(used) > 2
        or (used and is_bit_string)
        or instruction.mnemonic in _PREFETCHES
        or any(each.base not in _IDS or each.index not in _IDS for each in used)
    ):
        raise ModelError(f"the model cannot trace the addresses of `{instruction}`")
    return b"".join(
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
    ).ljust(SIZE, b"\0")
