"""All that is off the chip: the RAM, and the bus that leads to it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pudica.targets.processor.abi import PAGE


class Transfer(NamedTuple):
    """Bytes that have crossed the bus. Those of one line, metadata and all, share a `burst`."""

    burst: int
    is_write: bool
    address: int
    data: bytes


class ModelledRam:
    """Physical memory, which anyone may read and change. No access crosses a page's end."""

    def __init__(self) -> None:
        self.pages: defaultdict[int, bytearray] = defaultdict(lambda: bytearray(PAGE))

    def read(self, address: int, size: int) -> bytes:
        at = address % PAGE
        return bytes(self.pages[address - at][at : at + size])

    def write(self, address: int, data: bytes) -> None:
        at = address % PAGE
        self.pages[address - at][at : at + len(data)] = data

    def image(self) -> dict[int, bytes]:
        """Return a copy of each page that has been used, by its address."""
        return {address: bytes(page) for address, page in sorted(self.pages.items())}


class MemoryBus:
    """The only way between the chip and the RAM."""

    def __init__(self) -> None:
        self.ram = ModelledRam()
        self.burst = 0
        self._taps: list[list[Transfer]] = []

    def read(self, address: int, size: int) -> bytes:
        data = self.ram.read(address, size)
        for tap in self._taps:
            tap.append(Transfer(self.burst, False, address, data))
        return data

    def write(self, address: int, data: bytes) -> None:
        self.ram.write(address, data)
        for tap in self._taps:
            tap.append(Transfer(self.burst, True, address, data))

    @contextmanager
    def tapped(self) -> Iterator[list[Transfer]]:
        """Yield a list that gets every transfer, until the block ends."""
        tap: list[Transfer] = []
        self._taps.append(tap)
        try:
            yield tap
        finally:
            self._taps.pop()
