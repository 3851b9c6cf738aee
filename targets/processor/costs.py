"""The cycle model, with the parameters of XOMOS 6.2. Simulated cycles are never throughput."""

from dataclasses import astuple, dataclass
from operator import sub
from typing import Self

MEMORY_CYCLES, CIPHER_CYCLES, XALLOC_CYCLES = 150, 15, 400_000
L2_CYCLES = 10  # the paper gives none
PLAIN_REGISTER, PROTECTED_REGISTER = 2, 13  # instructions to save and restore one (5.3)


@dataclass
class Costs:
    """What a processor has counted."""

    instructions: int = 0  # the program's
    kernel_instructions: int = 0  # only those that save and restore registers
    l1_misses: int = 0
    l2_misses: int = 0
    ciphered_lines: int = 0  # in either direction
    allocations: int = 0
    transitions: int = 0  # into and out of a compartment

    def __sub__(self, earlier: Self) -> Self:
        return type(self)(*map(sub, astuple(self), astuple(earlier)))

    def __floordiv__(self, rounds: int) -> Self:
        return type(self)(*(count // rounds for count in astuple(self)))

    @property
    def all_instructions(self) -> int:
        return self.instructions + self.kernel_instructions

    @property
    def cycles(self) -> int:
        """One for each instruction, and the stalls. Write-backs wait in a buffer, and cost none."""
        stalls = L2_CYCLES * self.l1_misses + MEMORY_CYCLES * self.l2_misses
        protection = CIPHER_CYCLES * self.ciphered_lines + XALLOC_CYCLES * self.allocations
        return self.all_instructions + stalls + protection
