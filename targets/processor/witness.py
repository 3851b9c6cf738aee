"""What one program really held, for telling whether an attack got through.

It is the lab's instrument, and no part of the processor: no check depends on it. So a forgery is
seen whichever check has missed it, and even if the program's result is still right.
"""

from collections.abc import Callable, Container, Mapping
from random import Random

from pudica.targets.model.cpu import Registers
from pudica.targets.processor.abi import LINE, PAGE
from pudica.targets.processor.registers import fitted


class Witness:
    """Follows the lines and registers that leave the program, and compares them as they return.

    With a `marker`, it mixes random bits into the registers while they are away. Then each has a
    value to leak or to forge, even one that the program never changes.
    """

    def __init__(self, pages: Mapping[int, bytes]) -> None:
        # Gets the virtual and physical address and the plaintext of each line that has crossed.
        self.on_line: Callable[[int, int, bytes], None] = lambda *_: None
        self.marker: Random | None = None
        self.keys: list[bytes] = []  # that the processor has made or unwrapped
        self.used: set[int] = set()  # the lines that it has loaded
        self.registers: Registers = {}  # at its last interrupt, until it runs again
        self.exited_with: Registers = {}  # what it last left to be cleared, if that was marked
        # The count of instructions when it first took back something that it had not left.
        self.forged_line_at: int | None = None
        self.forged_registers_at: int | None = None
        self._pages = pages
        self._lines: dict[int, bytes] = {}
        self._marks: Registers = {}

    def line_at(self, address: int) -> bytes:
        """Return what the program should find in a line that is not in the cache."""
        return self._lines.get(address) or self._pages[address & -PAGE][address % PAGE :][:LINE]

    def has_key_in(self, data: bytes) -> bool:
        """Whether the data holds one of the processor's own keys."""
        return any(key in data for key in self.keys)

    def line_leaves(self, address: int, physical: int, plain: bytes) -> None:
        self._lines[address] = plain
        self.on_line(address, physical, plain)

    def line_is_lost(self, address: int, plain: bytes) -> None:
        self._lines[address] = plain

    def line_returns(self, address: int, physical: int, plain: bytes, now: int) -> None:
        if address & -PAGE not in self._pages:
            return
        self.used.add(address)
        self.on_line(address, physical, plain)
        if self.forged_line_at is None and plain != self.line_at(address):
            self.forged_line_at = now

    def enters(self) -> None:
        self.registers = {}

    def registers_leave(self, registers: Registers) -> Registers:
        """Return the registers as the processor is to save them."""
        self._marks = self._random_values(registers)
        self.registers = self._marked(registers)
        return self.registers.copy()

    def registers_return(self, registers: Registers, now: int) -> Registers:
        """Return the registers as the program is to get them."""
        if self.forged_registers_at is None and registers != self.registers:
            self.forged_registers_at = now
        self.registers = {}
        return self._marked(registers)

    def registers_exit(self, registers: Registers, kept: Container[str]) -> Registers:
        """Return the registers, with marks in all that the program does not hand over."""
        marks = self._random_values(registers).items()
        self.exited_with = {n: mark for n, mark in marks if n not in kept and n != "rip"}
        return registers | self.exited_with

    def _random_values(self, names: Registers) -> Registers:
        marker = self.marker
        return fitted({name: marker.getrandbits(128) for name in names}) if marker else {}

    def _marked(self, registers: Registers) -> Registers:
        return registers | {name: registers[name] ^ mark for name, mark in self._marks.items()}
