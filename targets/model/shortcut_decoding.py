"""Puts an instruction into the form of struct decoded, in native/model/shortcut.h."""

import struct
from enum import IntEnum
from typing import Any

from iced_x86 import (
    Code,
    CodeSize,
    ConditionCode,
    EncodingKind,
    Instruction,
    InstructionInfoFactory,
    MemorySizeExt,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)

from pudica.targets.model.hooks import library
from pudica.targets.model.instructions import Role, role_of

# Each action in the order of its number, with the mnemonics that it stands for.
_CONDITIONS = "O NO B AE E NE BE A S NS P NP L GE LE G".split()  # noqa: SIM905
_MNEMONICS = {
    "UNDECODED": "",
    "DECLINE": "",
    "EVEX": "",
    "NOTHING": "NOP ENDBR64",
    "MOVE": "MOV MOVZX",
    "MOVE_SIGNED": "MOVSXD",
    "MOVE_IF": " ".join(f"CMOV{each}" for each in _CONDITIONS),
    "SET_IF": " ".join(f"SET{each}" for each in _CONDITIONS),
    "ADDRESS": "LEA",
    "PUSH": "PUSH",
    "POP": "POP",
    "SWAP_BYTES": "BSWAP",
    "ADD": "ADD",
    "ADD_CARRY": "ADC",
    "SUBTRACT": "SUB",
    "SUBTRACT_BORROW": "SBB",
    "COMPARE": "CMP",
    "NEGATE": "NEG",
    "AND": "AND",
    "OR": "OR",
    "XOR": "XOR",
    "TEST": "TEST",
    "NOT": "NOT",
    "DECREMENT": "DEC",
    "INCREMENT": "INC",
    "SHIFT_LEFT": "SHL",
    "SHIFT_RIGHT": "SHR",
    "SHIFT_SIGNED": "SAR",
    "MUL": "MUL",
    "IMUL": "IMUL",
    "MULX": "MULX",
    "ADCX": "ADCX",
    "ADOX": "ADOX",
    "TRAILING_ZEROS": "TZCNT",
    "LOWEST_BIT": "BSF",
    "JUMP": "JMP",
    "JUMP_IF": " ".join(f"J{each}" for each in _CONDITIONS),
    "JUMP_UNLESS_RCX": "JRCXZ",
    "CALL": "CALL",
    "RETURN": "RET",
    "VECTOR_MOVE": "MOVDQA MOVDQU MOVAPS MOVUPS",
    "VECTOR_AND": "PAND ANDPS",
    "VECTOR_OR": "POR ORPS",
    "VECTOR_XOR": "PXOR XORPS",
    "VECTOR_ADD_32": "PADDD",
    "VECTOR_EQUAL_32": "PCMPEQD",
    "VECTOR_LOW_HALVES": "PUNPCKLQDQ",
    "VECTOR_SHUFFLE": "PSHUFB",
    "VECTOR_BYTES_LEFT": "PSLLDQ",
    "WORD_TO_VECTOR": "MOVQ",
    "VECTOR_TO_WORD": "",  # the same, the other way
    "AES_ENCRYPT": "AESENC",
    "AES_ENCRYPT_LAST": "AESENCLAST",
    "AES_DECRYPT": "AESDEC",
    "AES_DECRYPT_LAST": "AESDECLAST",
    "AES_UNMIX": "AESIMC",
}
ACTIONS = {
    getattr(Mnemonic, mnemonic): action
    for action, mnemonics in _MNEMONICS.items()
    for mnemonic in mnemonics.split()
}
_NUMBERS = {action: number for number, action in enumerate(_MNEMONICS)}
_ONLY_64_BITS = {
    "MOVE_SIGNED",
    "PUSH",
    "POP",
    "MUL",
    "IMUL",
    "MULX",
    "ADCX",
    "ADOX",
    "TRAILING_ZEROS",
    "LOWEST_BIT",
}
_PLAIN_LENGTHS = {
    "JUMP": (2, 5),
    "JUMP_IF": (2, 6),
    "JUMP_UNLESS_RCX": (2,),
    "CALL": (5,),
    "RETURN": (1,),
}
_ACCESSES = {OpAccess.READ: 1, OpAccess.WRITE: 2, OpAccess.READ_WRITE: 3}
_HIGH_BYTES = (Register.AH, Register.BH, Register.CH, Register.DH)
_IMMEDIATES = {
    getattr(OpKind, f"IMMEDIATE{kind}") for kind in ("8", "32", "64", "8TO32", "8TO64", "32TO64")
}
_FORM = struct.Struct("<QQ11B5x")
SIZE, ACTION_AT = _FORM.size, 16
DECLINED, INTERPRETED = (_FORM.pack(0, 0, _NUMBERS[n], *bytes(10)) for n in ("DECLINE", "EVEX"))


class _Operand(IntEnum):
    MEMORY = 16
    IMMEDIATE = 17
    ZERO = 18


class _UnknownFormError(Exception):
    """The shortcut does not run the instruction in this form."""


def decoded(instruction: Instruction) -> bytes:
    """Return the instruction for the shortcut, or DECLINED if Unicorn must run it."""
    if not library().pudica_shortcut_works():
        return DECLINED
    if instruction.encoding == EncodingKind.EVEX:
        return INTERPRETED if role_of(instruction) is Role.RUNS else DECLINED
    action = ACTIONS.get(instruction.mnemonic)
    if not action or instruction.has_lock_prefix or role_of(instruction) is not Role.RUNS:
        return DECLINED
    try:
        return _packed(instruction, action)
    except _UnknownFormError:
        return DECLINED


def _require(condition: object) -> None:
    if not condition:
        raise _UnknownFormError


def _packed(instruction: Instruction, action: str) -> bytes:
    operands, immediate = ([], 0) if action == "NOTHING" else _operands(instruction)
    if action == "WORD_TO_VECTOR" and instruction.code != Code.MOVQ_XMM_RM64:
        _require(instruction.code == Code.MOVQ_RM64_XMM)
        action = "VECTOR_TO_WORD"
    unused_bits = _unused_bits(instruction, action)
    if action == "IMUL":
        _require(len(operands) > 1)
        operands = [operands[0], *operands[-2:]]
    target, source, third = (*operands, *[_Operand.ZERO] * 3)[:3]
    if action.endswith("_IF"):
        third = instruction.condition_code - ConditionCode.O
    displacement, *memory = _memory(instruction, action)
    head = immediate, displacement, _NUMBERS[action], instruction.len
    return _FORM.pack(*head, target, source, third, unused_bits, *memory)


def _operands(instruction: Instruction) -> tuple[list[int], int]:
    """Return the number of each operand, and the value of the one that is a constant."""
    numbers: list[int] = []
    immediate = 0
    for at in range(instruction.op_count):
        if (kind := instruction.op_kind(at)) == OpKind.REGISTER:
            numbers.append(_number(instruction.op_register(at)))
        elif kind == OpKind.MEMORY:
            numbers.append(_Operand.MEMORY)
        else:
            _require(kind == OpKind.NEAR_BRANCH64 or kind in _IMMEDIATES)
            immediate = instruction.near_branch_target or instruction.immediate(at)
            numbers.append(_Operand.IMMEDIATE)
    return numbers, immediate


def _number(register: Any) -> int:
    if RegisterExt.is_xmm(register):
        return RegisterExt.number(register)
    _require(RegisterExt.is_gpr(register) and register not in _HIGH_BYTES)
    return RegisterExt.number(RegisterExt.full_register(register))


def _width(instruction: Instruction, at: int) -> int:
    """Return an operand's size in bytes, or 0 for a constant."""
    if instruction.op_kind(at) == OpKind.REGISTER:
        return RegisterExt.size(instruction.op_register(at))
    is_memory = instruction.op_kind(at) == OpKind.MEMORY
    return MemorySizeExt.size(instruction.memory_size) if is_memory else 0


def _unused_bits(instruction: Instruction, action: str) -> int:
    """Return by how much the result falls short of 64 bits."""
    if action in _PLAIN_LENGTHS:
        # With a prefix, CPUs disagree on a branch's width. A call's only access must be its push.
        _require(instruction.len in _PLAIN_LENGTHS[action])
        _require(instruction.code == Code.RETNQ or instruction.near_branch_target)
        return 0
    if action in ("NOTHING", "SET_IF") or "VECTOR" in action or "AES" in action:
        return 0
    width = _width(instruction, 0)
    is_store = action == "MOVE" and instruction.op0_kind == OpKind.MEMORY
    # A narrower result would have to be merged into its register.
    is_any_width = is_store or action in ("TEST", "COMPARE")
    _require(width == 8 or (width == 4 and action not in _ONLY_64_BITS) or is_any_width)
    return 64 - 8 * (_width(instruction, 1) if instruction.mnemonic == Mnemonic.MOVZX else width)


def _memory(instruction: Instruction, action: str) -> tuple[int, ...]:
    """Return the displacement, base, index, scale, size and access of the operand in memory."""
    if action == "ADDRESS":
        is_relative = instruction.memory_base == Register.RIP
        base = Register.NONE if is_relative else instruction.memory_base
        registers = map(_address_register, (base, instruction.memory_index))
        _require(base != Register.NONE or instruction.memory_displ_size == 8)
        return instruction.memory_displacement, *registers, instruction.memory_index_scale, 0, 0
    if not (used := InstructionInfoFactory().info(instruction).used_memory()):
        return 0, _Operand.ZERO, _Operand.ZERO, 0, 0, 0
    memory, *others = used
    _require(not others and memory.access in _ACCESSES and memory.address_size == CodeSize.CODE64)
    _require(memory.segment not in (Register.FS, Register.GS))
    registers = map(_address_register, (memory.base, memory.index))
    size = MemorySizeExt.size(memory.memory_size)
    return memory.displacement, *registers, memory.scale, size, _ACCESSES[memory.access]


def _address_register(register: Any) -> int:
    if register == Register.NONE:
        return _Operand.ZERO
    _require(RegisterExt.is_gpr64(register))
    return RegisterExt.number(register)
