"""The ctypes face of native/model/shortcut.h, which runs common instructions for Unicorn."""

import ctypes
import mmap
from ctypes import c_int, c_uint64, c_void_p

from iced_x86 import Decoder, FlowControl
from unicorn import x86_const
from unicorn.unicorn_py3.unicorn import uclib

from pudica.targets.model.engine import PAGE
from pudica.targets.model.interpreter import Interpreter
from pudica.targets.model.shortcut_decoding import ACTION_AT, DECLINED, INTERPRETED, SIZE, decoded

_REGISTERS = (
    *("RAX", "RCX", "RDX", "RBX", "RSP", "RBP", "RSI", "RDI", *(f"R{n}" for n in range(8, 16))),
    *("EFLAGS", *(f"XMM{n}" for n in range(16))),
)


class DecodedCode:
    """Whole pages of code that never changes, decoded when first reached, for many CPUs."""

    def __init__(self, code: bytes, start: int) -> None:
        self.start, self.size, self._code = start, len(code), code
        self.table = mmap.mmap(-1, SIZE * len(code), flags=mmap.MAP_PRIVATE)

    def leave_to_unicorn(self, address: int) -> None:
        """Have Unicorn run this instruction, so that a hook on it fires."""
        self._set(address, DECLINED)

    def decode_from(self, address: int) -> bool:
        """Decode up to the next branch. Returns False if there was nothing new at the address."""
        if not self._is_new(address):
            return False
        offset = address - self.start
        for instruction in Decoder(64, self._code[offset : offset + 2 * PAGE], ip=address):
            if not self._is_new(instruction.ip):
                break
            self._set(instruction.ip, form := decoded(instruction))
            if form in (DECLINED, INTERPRETED) or instruction.flow_control != FlowControl.NEXT:
                break
        return True

    def _is_new(self, address: int) -> bool:
        offset = address - self.start
        return 0 <= offset < self.size and not self.table[SIZE * offset + ACTION_AT]

    def _set(self, address: int, form: bytes) -> None:
        at = SIZE * (address - self.start)
        self.table[at : at + SIZE] = form


class Shortcut(ctypes.Structure):
    """The shortcut of one CPU."""

    executed: int  # instructions, in all

    _fields_ = (
        *((name, c_uint64) for name in ("table", "start", "size", "interpreter")),
        ("stop", c_void_p),
        ("read_registers", c_void_p),
        ("write_registers", c_void_p),
        ("executed", c_uint64),
        ("ids", c_int * len(_REGISTERS)),
    )

    def __init__(self, code: DecodedCode, interpreter: Interpreter) -> None:
        table = ctypes.addressof(ctypes.c_char.from_buffer(code.table))
        functions = (uclib.uc_emu_stop, uclib.uc_reg_read_batch, uclib.uc_reg_write_batch)
        places = table, code.start, code.size, ctypes.addressof(interpreter)
        super().__init__(*places, *(ctypes.cast(function, c_void_p) for function in functions))
        self.ids[:] = [getattr(x86_const, f"UC_X86_REG_{name}") for name in _REGISTERS]
        self.code = code
