"""What one program really held, for telling whether an attack got through.

It is the lab's instrument, and no part of the processor: nothing that runs depends on it. So a
forgery is seen whichever check has missed it, and even if the program's result is still right.
"""

from collections.abc import Mapping

from pudica.targets.model.cpu import Registers
from pudica.targets.processor.abi import LINE, PAGE


class Witness:
    """Follows the lines and registers that leave the program, and compares them as they return."""

    def __init__(self, pages: Mapping[int, bytes]) -> None:
        self.plaintexts: set[tuple[int, bytes]] = set()  # of its lines, by physical address
        self.registers: Registers = {}  # at its last interrupt, until it is resumed
        # The count of instructions when it first took back something that it had not left.
        self.forged_line_at: int | None = None
        self.forged_registers_at: int | None = None
        self._pages = pages
        self._lines: dict[int, bytes] = {}

    def line_leaves(self, address: int, physical: int, plain: bytes) -> None:
        self._lines[address] = plain
        self.plaintexts.add((physical, plain))

    def line_returns(self, address: int, physical: int, plain: bytes, now: int) -> None:
        self.plaintexts.add((physical, plain))
        first = self._pages.get(address & -PAGE, b"")[address % PAGE :][:LINE]
        if self.forged_line_at is None and plain != self._lines.get(address, first):
            self.forged_line_at = now

    def registers_leave(self, registers: Registers) -> None:
        self.registers = registers.copy()

    def registers_return(self, registers: Registers, now: int) -> None:
        if self.forged_registers_at is None and registers != self.registers:
            self.forged_registers_at = now
        self.registers = {}
