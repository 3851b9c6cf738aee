"""The ctypes face of native/model/footprint.c."""

import ctypes
import mmap
import re
from ctypes import c_uint64, c_void_p

import unicorn

from pudica.targets.model.cpu import Cpu
from pudica.targets.model.hooks import library
from pudica.targets.model.pages import PAGE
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
    runs = re.finditer(rb"\xff\xff*", mask)  # a literal start is found far faster than `+`
    return sorted({at for run in runs for at in range(run.start() & -8, run.end(), 8)})


class Differ(ctypes.Structure):
    """Compares a memory with the image that it was last set to, on the pages written since.

    It sees the writes of one CPU. Whoever else writes must tell it.
    """

    _fields_ = Footprint._fields_

    def __init__(self, cpu: Cpu, base: int, memory: mmap.mmap) -> None:
        self._memory, self._image, self._written = memory, b"", blank(len(memory) // PAGE)
        super().__init__(base, len(memory), address_of(self._written))
        self._start = c_void_p(address_of(memory))
        self._offsets = (ctypes.c_uint32 * (len(memory) // 8))()
        cpu.engine.add_native_hook(unicorn.UC_HOOK_MEM_WRITE, "pudica_mark_pages", self)

    def note_write(self, offset: int, size: int) -> None:
        """Take note of a write that the CPU did not make."""
        for page in range(offset // PAGE, -(-(offset + size) // PAGE)):
            self._written[page] = WRITTEN

    def set_to(self, image: bytes) -> None:
        """Give the memory this content."""
        if image is not self._image:
            self._memory[:] = self._image = image
        page = -1
        while (page := self._written.find(bytes([WRITTEN]), page + 1)) >= 0:
            span, self._written[page] = slice(page * PAGE, (page + 1) * PAGE), 0
            self._memory[span] = image[span]

    def changed_words(self) -> list[int]:
        """Return the offsets of the words that have changed since `set_to`."""
        compared = self._start, self._image, ctypes.byref(self)
        return list(self._offsets[: library().pudica_differing_words(*compared, self._offsets)])
