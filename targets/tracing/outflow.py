"""Keeps all that a process hands to the kernel, from its first instruction on."""

import os
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.supervisor import Process, Supervisor, Watcher

REPLIES, OTHER_CALLS = "the replies", "the arguments of system calls"
MAX_KEPT, MAX_TEXT, MAX_PIECES = 256 << 20, 4096, 1024
_ARGUMENTS = ("rdi", "rsi", "rdx", "r10", "r8", "r9")
# By their numbers on x86-64.
_BUFFER = {1, 18, 44, 242}  # write, pwrite64, sendto, mq_timedsend
_VECTOR = {20, 278, 296, 311, 328}  # writev, vmsplice, pwritev, process_vm_writev, pwritev2
_VALUE = {188, 189, 190, 248}  # the setxattr calls, and add_key: third and fourth arguments
_SENDTO, _SENDMSG, _SENDMMSG, _CONNECT, _MSGSND = 44, 46, 307, 42, 69
_OPEN, _CREAT, _OPENAT, _OPENAT2 = 2, 85, 257, 437
# Their addresses are no text, and may be those of a workspace in use.
_ON_MEMORY = {9, 10, 11, 25, 26, 27, 28, 149, 150, 325, 329}
_OPAQUE = {30: "shmat", 209: "io_submit", 425: "io_uring_setup"}
_AT_FDCWD = 0xFFFFFF9C


class Outflow(Watcher):
    """A watcher that keeps what a process writes, sends and passes to system calls.

    It needs a command with `watch_output`.
    """

    def __init__(self) -> None:
        self.streams: dict[str, bytearray] = defaultdict(bytearray)  # by where they went
        self.files: set[Path] = set()  # opened for writing
        self.unseen: set[str] = set()  # ways out that it could not follow
        self._connected: set[tuple[int, int]] = set()  # processes, with their own sockets
        self._kept = 0

    def on_call(
        self, supervisor: Supervisor, process: Process, tid: int, registers: dict[str, int]
    ) -> None:
        number, arguments = registers["orig_rax"], [registers[name] for name in _ARGUMENTS]
        socket = process.pid, arguments[0]
        if number == _CONNECT:
            self._connected.add(socket)
        elif number in _OPAQUE:
            self.unseen.add(f"it calls {_OPAQUE[number]}, whose data the lab cannot follow")
        with ProcessMemory(tid) as memory:
            if pieces := list(_pieces(memory, number, arguments)):
                is_reply = number == _SENDTO and not arguments[4] and socket not in self._connected
                name = REPLIES if is_reply else _name_of(memory, arguments[0])
                for address, size in pieces:
                    self._keep(name, memory.read(address, min(size, MAX_KEPT)))
            elif number not in _ON_MEMORY:
                texts = (_text(memory, argument) for argument in arguments[:3])
                self._keep(OTHER_CALLS, b"\0".join(texts) + struct.pack("<6Q", *arguments))
                self.files.update(_opened_for_writing(memory, number, arguments))

    def _keep(self, name: str, data: bytes) -> None:
        self._kept += len(data)
        if self._kept > MAX_KEPT:
            self.unseen.add(f"it wrote more than the {MAX_KEPT >> 20} MiB that the lab keeps")
        else:
            self.streams[name] += data


def _pieces(memory: ProcessMemory, number: int, arguments: list[int]) -> Iterator[tuple[int, int]]:
    """Yield the addresses and sizes of the data that a call writes or sends."""

    def vector(address: int, count: int) -> Iterator[tuple[int, int]]:
        for at in range(address, address + 16 * min(count, MAX_PIECES), 16):
            yield memory.read_word(at), memory.read_word(at + 8)

    if number in _BUFFER:
        yield arguments[1], arguments[2]
    elif number in _VALUE:
        yield arguments[2], arguments[3]
    elif number == _MSGSND:
        yield arguments[1], 8 + arguments[2]
    elif number in _VECTOR:
        yield from vector(arguments[1], arguments[2])
    elif number in (_SENDMSG, _SENDMMSG):
        count = min(arguments[2], MAX_PIECES) if number == _SENDMMSG else 1
        for message in range(arguments[1], arguments[1] + 64 * count, 64):
            yield from vector(memory.read_word(message + 16), memory.read_word(message + 24))


def _name_of(memory: ProcessMemory, descriptor: int) -> str:
    if descriptor in (1, 2):
        return ("stdout", "stderr")[descriptor - 1]
    with suppress(OSError):
        return f"what it wrote to {Path(os.readlink(memory.folder / 'fd' / str(descriptor))).name}"
    return OTHER_CALLS


def _text(memory: ProcessMemory, address: int) -> bytes:
    return memory.read(address, MAX_TEXT).partition(b"\0")[0]


def _opened_for_writing(memory: ProcessMemory, number: int, arguments: list[int]) -> Iterator[Path]:
    if number in (_OPEN, _CREAT):
        folder, name, flags = _AT_FDCWD, *arguments[:2]
    elif number in (_OPENAT, _OPENAT2):
        folder, name, flags = arguments[0] & 0xFFFFFFFF, *arguments[1:3]
    else:
        return
    flags = memory.read_word(flags) if number == _OPENAT2 else flags
    if number == _CREAT or flags & os.O_ACCMODE:
        link = memory.folder / ("cwd" if folder == _AT_FDCWD else f"fd/{folder}")
        yield link.resolve() / os.fsdecode(_text(memory, name))
