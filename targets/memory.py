"""The one way to read and write a target's memory, wherever the target runs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from pudica.validators.capture import MemoryCapture
from pudica.validators.places import Label, Place


@dataclass(frozen=True)
class Span:
    """A range of a target's memory, and what it is."""

    place: Place
    address: int
    size: int

    @property
    def label(self) -> str:
        return Label(self.place)

    def holds(self, address: int) -> bool:
        return 0 <= address - self.address < self.size


class Memory(ABC):
    """An address space: a process's, a guest's RAM, or a replica's."""

    @abstractmethod
    def read(self, address: int, size: int) -> bytes:
        """Return the bytes from the address on: fewer, or none, if the rest cannot be read."""

    @abstractmethod
    def write(self, address: int, data: bytes) -> None:
        """Store the bytes. Raises OSError or PudicaError unless all of them were stored."""

    def read_word(self, address: int) -> int:
        """Return the 64-bit number at the address."""
        return int.from_bytes(self.read(address, 8), "little")

    def copy_into(self, capture: MemoryCapture, span: Span) -> bool:
        """Add the span's bytes to the capture, and return whether all could be read."""
        capture.add(data := self.read(span.address, span.size), span.place, span.address)
        return len(data) == span.size
