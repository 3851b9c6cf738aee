"""Which instructions the model runs, which abort a transaction, and which it cannot judge.

Unicorn gives silently wrong results for some instructions (VEX-128 forms, VZEROALL, BZHI, BLSI),
so only a list that is known to be right may run. Anything else is a model error, never an abort.
Unicorn has no AVX-512. The few forms that the core uses run in native/model/interpreter.c.
"""

from enum import Enum, auto

from iced_x86 import (
    Code,
    CpuidFeature,
    EncodingKind,
    Instruction,
    Mnemonic,
    OpKind,
    Register,
    RegisterExt,
)


class Role(Enum):
    """What an instruction means to the model."""

    RUNS = auto()
    ABORTS = auto()
    UNSUPPORTED = auto()
    READS_DEBUG_REGISTER = auto()
    XBEGIN = auto()
    XEND = auto()
    XABORT = auto()
    XTEST = auto()


def _values(kind: object, names: str) -> frozenset[object]:
    return frozenset(getattr(kind, name) for name in names.split())


_RTM = {getattr(Mnemonic, role.name): role for role in Role if role.name.startswith("X")}
_TRUSTED_FEATURES = _values(
    CpuidFeature,
    "INTEL8086 INTEL186 INTEL286 INTEL386 INTEL486 X64 CMOV MULTIBYTENOP CET_IBT "
    "SSE SSE2 SSE3 SSSE3 SSE4_1 SSE4_2 AES PCLMULQDQ ADX",
)
_TRUSTED = _values(Mnemonic, "MULX TZCNT")
# The RTM chapter of the Intel SDM, volume 1: these always abort, or may.
_ABORTING = _values(
    Mnemonic,
    "CPUID PAUSE SYSCALL SYSENTER INT INT1 INT3 UD0 UD1 UD2 HLT CLI STI POPFQ IRETQ IN OUT "
    "VZEROUPPER WRPKRU XSAVE XSAVE64 XSAVEC XSAVEC64 XSAVEOPT XSAVEOPT64 XRSTOR XRSTOR64 "
    "FXSAVE FXSAVE64 FXRSTOR FXRSTOR64 CLFLUSH CLFLUSHOPT MASKMOVDQU MOVNTI MOVNTDQ MOVNTDQA "
    "MOVNTPS MOVNTPD",
)
_ABORTING_FEATURES = _values(CpuidFeature, "FPU FPU287 FPU387 MMX")
_INTERPRETED = _values(
    Mnemonic,
    "VPMADD52LUQ VPMADD52HUQ VPANDQ VPADDQ VPXORQ VALIGNQ VSHUFI64X2 VPSRLVQ VBROADCASTI32X4 "
    "VMOVDQA64",
)
_WIDE = _values(Register, " ".join(f"ZMM{number}" for number in range(16, 32)))


def role_of(instruction: Instruction) -> Role:
    """Return how the model treats the instruction inside a transaction."""
    if role := _RTM.get(instruction.mnemonic):
        return role
    if instruction.code == Code.MOV_R64_DR:
        return Role.READS_DEBUG_REGISTER
    features = set(instruction.cpuid_features())
    registers = [
        instruction.op_register(operand)
        for operand in range(instruction.op_count)
        if instruction.op_kind(operand) == OpKind.REGISTER
    ]
    if instruction.mnemonic in _ABORTING or features & _ABORTING_FEATURES:
        return Role.ABORTS
    if any(map(RegisterExt.is_mm, registers)) or instruction.is_privileged:
        return Role.ABORTS
    if instruction.encoding == EncodingKind.EVEX:
        is_known = set(registers) <= _WIDE and _is_interpreted_form(instruction)
        return Role.RUNS if is_known else Role.UNSUPPORTED
    legacy = instruction.encoding == EncodingKind.LEGACY and features <= _TRUSTED_FEATURES
    trusted = not instruction.is_invalid and (legacy or instruction.mnemonic in _TRUSTED)
    return Role.RUNS if trusted else Role.UNSUPPORTED


def _is_interpreted_form(instruction: Instruction) -> bool:
    """Whether it has one of the interpreter's operations, and is plain in every other way."""
    base = instruction.memory_base
    has_address = OpKind.MEMORY in map(instruction.op_kind, range(instruction.op_count))
    return (
        instruction.mnemonic in _INTERPRETED
        and not (instruction.has_op_mask or instruction.is_broadcast)
        and not instruction.has_segment_prefix
        and instruction.memory_index == Register.NONE
        and (not has_address or base == Register.RIP or RegisterExt.is_gpr64(base))
    )
