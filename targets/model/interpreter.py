"""The ctypes face of native/model/interpreter.h, which runs AVX-512 beside Unicorn."""

import ctypes
import mmap
from collections.abc import Callable
from ctypes import c_int, c_uint64, c_void_p
from enum import IntEnum
from typing import Self

from unicorn import x86_const
from unicorn.unicorn_py3.unicorn import uclib

from pudica.targets.model.hooks import ModelError, library

WIDE = tuple(f"zmm{n}" for n in range(16, 32))  # the only vector registers that it has
WIDE_SIZE = 64
MAX_OBSERVERS = 8
_BASES = ("RAX", "RCX", "RDX", "RBX", "RSP", "RBP", "RSI", "RDI", *(f"R{n}" for n in range(8, 16)))

FindPage = ctypes.CFUNCTYPE(c_void_p, c_int, c_uint64, c_int)
AccessHook = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_uint64, c_int, ctypes.c_int64, c_void_p)


class Stop(IntEnum):
    """Why the interpreter did not hand back to Unicorn."""

    RUNNING = 0
    FAULTED = 1
    EXPIRED = 2  # the recorder's countdown
    REFUSED = 3  # the instruction is none that it knows


def unpack_wide(data: bytes) -> dict[str, int]:
    """Return ZMM16-31 by name, from their bytes as XSAVE stores them."""
    if data.count(0) == len(data):
        return dict.fromkeys(WIDE, 0)
    return {
        name: int.from_bytes(data[WIDE_SIZE * at : WIDE_SIZE * (at + 1)], "little")
        for at, name in enumerate(WIDE)
    }


def pack_wide(registers: dict[str, int]) -> bytes:
    """Return the bytes of ZMM16-31, as XSAVE stores them."""
    return b"".join([registers[name].to_bytes(WIDE_SIZE, "little") for name in WIDE])


class Observers(ctypes.Structure):
    """The native hooks on one kind of access to memory."""

    _fields_ = (("count", c_uint64), ("each", c_void_p * 2 * MAX_OBSERVERS))

    def add(self, hook: int | None, state: int | None) -> None:
        if self.count == MAX_OBSERVERS:
            raise ModelError(f"the model takes {MAX_OBSERVERS} hooks on memory at most")
        self.each[self.count][:] = hook, state
        self.count += 1


class Interpreter(ctypes.Structure):
    """The head of the interpreter's state. Its caches follow, and are private to it."""

    stop: int
    stopped_at: int
    executed: int  # instructions, in all
    readers: Observers
    writers: Observers

    _fields_ = (
        ("registers", ctypes.c_uint8 * (WIDE_SIZE * len(WIDE))),
        ("read_register", c_void_p),
        ("write_register", c_void_p),
        ("find_page", FindPage),
        *((name, c_uint64) for name in ("is_fleeting", "blocks_left", "hidden", "visible")),
        ("readers", Observers),
        ("writers", Observers),
        *((name, c_uint64) for name in ("stop", "stopped_at", "executed")),
        ("register_ids", c_int * (len(_BASES) + 1)),
    )

    @classmethod
    def create(cls, find_page: Callable[[int, int, int], int | None], blocks_left: int) -> Self:
        """Return a new one. `blocks_left` is the address of the count that limits its time."""
        size = library().pudica_interpreter_size()
        self = cls.from_buffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE))
        self.read_register = ctypes.cast(uclib.uc_reg_read, c_void_p)
        self.write_register = ctypes.cast(uclib.uc_reg_write, c_void_p)
        self.find_page, self.blocks_left = FindPage(find_page), blocks_left
        self.register_ids[:] = [getattr(x86_const, f"UC_X86_REG_{n}") for n in (*_BASES, "RIP")]
        return self

    def read_all(self) -> dict[str, int]:
        return unpack_wide(bytes(self.registers))

    def write_all(self, registers: dict[str, int]) -> None:
        ctypes.memmove(self.registers, pack_wide(registers), len(self.registers))

    def forget_pages(self) -> None:
        """Have it ask again where each page is."""
        library().pudica_forget_pages(ctypes.byref(self))
