"""ptrace(2) for x86-64. Every call must come from the thread that attached."""

import ctypes
import os
import struct
from dataclasses import dataclass
from typing import NamedTuple

from pudica.validators.dumps.elf_format import GENERAL_REGISTERS, NT_PRSTATUS

CONT, SINGLESTEP, SYSCALL, GETEVENTMSG, GETSIGINFO, SETSIGINFO = 7, 9, 24, 0x4201, 0x4202, 0x4203
GETREGSET, SETREGSET, SEIZE, INTERRUPT, LISTEN = 0x4204, 0x4205, 0x4206, 0x4207, 0x4208
PEEKUSER, POKEUSER, GET_SYSCALL_INFO = 3, 6, 0x420E

EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_EXIT, EVENT_SECCOMP = 1, 2, 3, 4, 6, 7
EVENT_STOP = 128
SYSCALL_STOP = 0x85  # in place of a signal's number
_TRACESYSGOOD, _EXITKILL = 1, 1 << 20
_EVENTS = (EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_EXIT, EVENT_SECCOMP)
OPTIONS = _TRACESYSGOOD | _EXITKILL | sum(1 << event for event in _EVENTS)

# __WALL | __WNOTHREAD: all of this thread's tracees, and no other child of the lab.
WAIT_FLAGS = 0x40000000 | 0x20000000

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
_libc.ptrace.restype = ctypes.c_long
_REGISTERS = struct.Struct(f"<{len(GENERAL_REGISTERS)}Q")
_SIGNAL_INFO = struct.Struct("<i4xi4xQ104x")
# struct ptrace_syscall_info: the architecture, then the number or the result, then the arguments.
_CALL_INFO = struct.Struct("<4xI16xq6Q")
_Buffer = ctypes.c_char * _SIGNAL_INFO.size  # for either
_ARCH_X86_64, _X32_BIT = 0xC000003E, 0x40000000


@dataclass(frozen=True)
class SignalInfo:
    """The part of a siginfo_t that the lab uses."""

    number: int
    code: int
    address: int  # of the fault, for the signals that faults raise


class SystemCall(NamedTuple):
    """A system call that a thread is about to make."""

    number: int
    arguments: list[int]
    is_32_bit: bool  # by int 0x80 or as x32, whose numbers and structures are others


def request(what: int, tid: int, address: int = 0, data: int = 0) -> None:
    """Make one ptrace call. Raises ProcessLookupError if the thread has been killed meanwhile."""
    if _libc.ptrace(what, tid, address, data) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def peek_user(tid: int, offset: int) -> int:
    """Return a word of a stopped thread's `struct user`, which begins with its registers."""
    ctypes.set_errno(0)
    word: int = _libc.ptrace(PEEKUSER, tid, offset, 0)
    if word == -1 and (number := ctypes.get_errno()):
        raise OSError(number, os.strerror(number))
    return word % (1 << 64)


def get_register(tid: int, name: str) -> int:
    """Return one general register, which is much quicker than getting all."""
    return peek_user(tid, 8 * GENERAL_REGISTERS.index(name))


def _transfer(what: int, tid: int, kind: int, data: bytes) -> bytes:
    buffer = ctypes.create_string_buffer(data, len(data))
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(data))
    request(what, tid, kind, ctypes.addressof(vector))
    return buffer.raw[: vector[1]]


def get_register_set(tid: int, kind: int) -> bytes:
    """Return a set of registers. `kind` is the type of the core note that would hold it."""
    return _transfer(GETREGSET, tid, kind, bytes(16384))


def set_register_set(tid: int, kind: int, data: bytes) -> None:
    _transfer(SETREGSET, tid, kind, data)


def get_registers(tid: int) -> dict[str, int]:
    """Return a stopped thread's general registers, by name."""
    # A 32-bit thread has fewer; its values are then meaningless but harmless.
    data = get_register_set(tid, NT_PRSTATUS).ljust(_REGISTERS.size, b"\0")
    return dict(zip(GENERAL_REGISTERS, _REGISTERS.unpack(data), strict=True))


def set_registers(tid: int, registers: dict[str, int]) -> None:
    values = (registers[name] % (1 << 64) for name in GENERAL_REGISTERS)
    set_register_set(tid, NT_PRSTATUS, _REGISTERS.pack(*values))


def signal_info(tid: int) -> SignalInfo:
    """Return the details of the signal at which the thread has stopped."""
    buffer = _Buffer()
    request(GETSIGINFO, tid, 0, ctypes.addressof(buffer))
    return SignalInfo(*_SIGNAL_INFO.unpack(buffer))


def set_signal_info(tid: int, info: SignalInfo) -> None:
    buffer = ctypes.create_string_buffer(_SIGNAL_INFO.pack(info.number, info.code, info.address))
    request(SETSIGINFO, tid, 0, ctypes.addressof(buffer))


def event_message(tid: int) -> int:
    """Return the number that goes with the thread's last event, such as a new child's id."""
    message = ctypes.c_ulong()
    request(GETEVENTMSG, tid, 0, ctypes.addressof(message))
    return message.value


def _call_info(tid: int) -> tuple[int, ...]:
    buffer = _Buffer()
    request(GET_SYSCALL_INFO, tid, _CALL_INFO.size, ctypes.addressof(buffer))
    return _CALL_INFO.unpack_from(buffer)


def system_call(tid: int) -> SystemCall:
    """Return the call at which seccomp has stopped the thread."""
    architecture, number, *arguments = _call_info(tid)
    is_x32 = _X32_BIT <= number & 0xFFFFFFFF < 2 * _X32_BIT
    return SystemCall(number, arguments, architecture != _ARCH_X86_64 or is_x32)


def call_result(tid: int) -> int:
    """Return the result of the call at whose end the thread has stopped; an error is negative."""
    return _call_info(tid)[1]


def signal_thread(pid: int, tid: int, number: int) -> None:
    _libc.tgkill(pid, tid, number)
