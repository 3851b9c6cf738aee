"""A guest's RAM, which QEMU shares with the lab, and the way from virtual addresses into it."""

import mmap
import os
from pathlib import Path
from typing import NamedTuple

from pudica.targets.memory import Memory
from pudica.validators.errors import PudicaError

PAGE = 4096
RAM_SIZE = 256 << 20
KERNEL_TEXT = 0xFFFF_FFFF_8000_0000  # maps physical address 0, as the guest has no KASLR
_PRESENT, _WRITABLE, _ACCESSED, _DIRTY, _LARGE, _NO_EXECUTE = 1, 2, 0x20, 0x40, 0x80, 1 << 63
_FRAME = (1 << 52) - PAGE


class Translation(NamedTuple):
    """Where a virtual address leads, and what the page tables say of its page."""

    physical: int
    writable: bool
    executable: bool
    accessed: bool  # at every level
    dirty: bool


class Ram(Memory):
    """A guest's memory, by physical address."""

    def __init__(self) -> None:
        self.fd = os.memfd_create("guest RAM")
        os.ftruncate(self.fd, RAM_SIZE)
        self.data = mmap.mmap(self.fd, RAM_SIZE)
        self.path = Path(f"/proc/{os.getpid()}/fd/{self.fd}")

    def close(self) -> None:
        self.data.close()
        os.close(self.fd)

    def read(self, address: int, size: int) -> bytes:
        if address < 0:
            return b""
        # Through the mapping, each page that the guest never used would be allocated.
        return (
            os.pread(self.fd, size, address) if size > PAGE else self.data[address : address + size]
        )

    def write(self, address: int, data: bytes) -> None:
        if not 0 <= address <= RAM_SIZE - len(data):
            raise PudicaError(f"the guest has no RAM at {address:#x}")
        self.data[address : address + len(data)] = data

    def translate(self, root: int, address: int) -> Translation | None:
        """Return where a virtual address leads, or None if not into RAM.

        It follows the four levels of page tables that start at the physical address `root`.
        """
        entry, writable, executable, accessed = root, True, True, True
        for shift in (39, 30, 21, 12):
            entry = self.read_word((entry & _FRAME) + (address >> shift & 511) * 8)
            if not entry & _PRESENT:
                return None
            writable = writable and bool(entry & _WRITABLE)
            executable = executable and not entry & _NO_EXECUTE
            accessed = accessed and bool(entry & _ACCESSED)
            if shift == 12 or entry & _LARGE:
                break
        physical = (entry & _FRAME) >> shift << shift | address % (1 << shift)
        if physical >= RAM_SIZE:
            return None
        return Translation(physical, writable, executable, accessed, bool(entry & _DIRTY))
