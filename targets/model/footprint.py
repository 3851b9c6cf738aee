"""The ctypes face of native/model/footprint.c."""

import ctypes
import mmap
import re
from ctypes import c_size_t, c_uint64, c_void_p

import unicorn

from pudica.targets.model.cpu import Cpu
from pudica.targets.model.hooks import library
from pudica.targets.model.recorder import address_of, blank

READ, READ_AGAIN, WRITTEN = 1, 2, 4


class Footprint(ctypes.Structure):
    """The bytes that one CPU has written, and those that it has read without having done so."""

    _fields_ = (("base", c_uint64), ("size", c_uint64), ("marks", c_uint64))

    def __init__(self, cpu: Cpu, base: int, size: int) -> None:
        self._marks = blank(size)
        super().__init__(base, size, address_of(self._marks))
        accesses = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
        cpu.engine.add_native_hook(accesses, "pudica_mark_access", self)

    def clear(self) -> None:
        ctypes.memset(self.marks, 0, self.size)

    def mask(self, mark: int) -> bytes:
        """Return all ones for each byte of the memory that has the mark, and zero for the rest."""
        return self._marks[:].translate(bytes(0xFF * bool(byte & mark) for byte in range(256)))


def marked_words(mask: bytes) -> list[int]:
    """Return the offsets of the aligned words in which a mask has any byte set."""
    runs = re.finditer(rb"\xff+", mask)
    return sorted({at for run in runs for at in range(run.start() & -8, run.end(), 8)})


class Differ:
    """Compares a memory with its earlier images."""

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory, self._size = c_void_p(address_of(memory)), c_size_t(len(memory))
        self._offsets = (ctypes.c_uint32 * (len(memory) // 8))()

    def words_changed_since(self, image: bytes) -> list[int]:
        """Return the offsets of the words in which the memory now differs from the image."""
        count = library().pudica_differing_words(self._memory, image, self._size, self._offsets)
        return list(self._offsets[:count])
