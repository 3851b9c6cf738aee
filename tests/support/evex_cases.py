"""Seeded cases of each AVX-512 instruction that the model knows, encoded by iced-x86.

A case sets a base register, runs one instruction, puts the register back, and returns. The cases of
one instruction run in turn on one memory. Their outcome is, for each, whether it faulted and then
ZMM16-31; and at the end, the memory. programs/evex_cases.c gives the same from a CPU.
"""

import random
from functools import cache
from typing import NamedTuple

from iced_x86 import Code, Encoder, Instruction, MemoryOperand, Register

CODE, SAVED, DATA, DATA_SIZE, SLOT = 0x1000_0000, 0x1000_1000, 0x1000_8000, 8192, 64
COUNT = 384
_BINARY = "EVEX_{}_ZMM_K1Z_ZMM_ZMMM512B64"
CODES = {
    **{n: _BINARY.format(n.upper()) for n in ("vpmadd52luq", "vpmadd52huq", "vpandq", "vpaddq")},
    **{n: _BINARY.format(n.upper()) for n in ("vpxorq", "vpsrlvq")},
    **{n: _BINARY.format(n.upper()) + "_IMM8" for n in ("valignq", "vshufi64x2")},
    "vbroadcasti32x4": "EVEX_VBROADCASTI32X4_ZMM_K1Z_M128",
    "vmovdqa64": "EVEX_VMOVDQA64_ZMM_K1Z_ZMMM512",
    "vmovdqa64-store": "EVEX_VMOVDQA64_ZMMM512_K1Z_ZMM",
}
BASES = [*range(Register.RAX, Register.R15 + 1), Register.RIP]
_EDGES = [0, 1, 51, 52, 63, 64, 65, 256, 2**32, 2**51, 2**52 - 1, 2**52, 2**63, 2**64 - 1]


class Case(NamedTuple):
    code: bytes
    registers: bytes
    target: int  # registers count from ZMM16
    first: int
    second: int
    address: int | None  # takes the place of `second`
    immediate: int


def _lanes(randomness, count):
    def lane():
        if randomness.getrandbits(2):
            return randomness.getrandbits(64 if randomness.getrandbits(2) else 6)
        return randomness.choice(_EDGES)

    return b"".join(lane().to_bytes(8, "little") for _ in range(count))


def _address(randomness):
    """Mostly aligned. Some cross into the second page, or beyond it."""
    if randomness.getrandbits(2):
        return DATA + 64 * randomness.randrange(DATA_SIZE // 64)
    end = randomness.choice([1024, 4096, DATA_SIZE])
    return DATA + end - randomness.choice([0, 8, 16, 32, randomness.randrange(64)])


def _operand(randomness, base, address, size):
    """Return the memory operand, and the value that its base must have."""
    if base == Register.RIP:
        return MemoryOperand(base, displ=address, displ_size=8), 0
    short = size * randomness.choice([-128, -1, 1, 127, randomness.randrange(-128, 128)])
    long = randomness.choice([128 * size, -129 * size, 8, randomness.randrange(-(2**31), 2**31)])
    displacement = randomness.choice([0, short, short, long])
    operand = MemoryOperand(base, displ=displacement, displ_size=int(displacement != 0))
    return operand, (address - displacement) % 2**64


def _instruction(name, target, first, second, immediate):
    kind = "mem" if isinstance(second, MemoryOperand) else "reg"
    if name == "vmovdqa64-store":
        shape, operands = f"{kind}_reg", (second, target)
    elif name in ("vmovdqa64", "vbroadcasti32x4"):
        shape, operands = f"reg_{kind}", (target, second)
    elif CODES[name].endswith("IMM8"):
        shape, operands = f"reg_reg_{kind}_u32", (target, first, second, immediate)
    else:
        shape, operands = f"reg_reg_{kind}", (target, first, second)
    return getattr(Instruction, f"create_{shape}")(getattr(Code, CODES[name]), *operands)


def _encoded(instructions):
    encoder, address = Encoder(64), CODE
    for instruction in [*instructions, Instruction.create(Code.RETNQ)]:
        address += encoder.encode(instruction, address)
    return encoder.take_buffer().ljust(SLOT, b"\xcc")


def _case(name, number, randomness):
    target, first, second = (randomness.randrange(16) for _ in range(3))
    registers, immediate = _lanes(randomness, 128), number % 256
    wide = Register.ZMM16 + target, Register.ZMM16 + first
    if number % 3 == 0 and name != "vbroadcasti32x4":
        code = _encoded([_instruction(name, *wide, Register.ZMM16 + second, immediate)])
        return Case(code, registers, target, first, second, None, immediate)
    base, address = BASES[number % len(BASES)], _address(randomness)
    operand, value = _operand(randomness, base, address, 16 if name == "vbroadcasti32x4" else 64)
    steps = [_instruction(name, *wide, operand, immediate)]
    if base != Register.RIP:
        saved = MemoryOperand(Register.RIP, displ=SAVED, displ_size=8)
        steps = [
            Instruction.create_mem_reg(Code.MOV_RM64_R64, saved, base),
            Instruction.create_reg_u64(Code.MOV_R64_IMM64, base, value),
            *steps,
            Instruction.create_reg_mem(Code.MOV_R64_RM64, base, saved),
        ]
    return Case(_encoded(steps), registers, target, first, second, address, immediate)


@cache
def cases_of(name):
    """Return the memory at the start, and the cases."""
    randomness = random.Random(name)
    return _lanes(randomness, DATA_SIZE // 8), [_case(name, n, randomness) for n in range(COUNT)]


def program_input(name):
    memory, cases = cases_of(name)
    return memory + b"".join(case.code + case.registers for case in cases)
