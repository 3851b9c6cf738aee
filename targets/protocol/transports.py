"""The two ways to reach a service: its unix socket, and the kernel module's ioctl."""

import array
import fcntl
import os
import socket
import stat
import struct
from typing import Protocol

# See native/kernel/ioctl.h.
EXCHANGE = struct.Struct("<IIIIQQ")
IOCTL_EXCHANGE, _IOCTL_LOCK, IOCTL_VERSION = 0x4020B901, 0xB903, 1
_MAX_REPLY = 8 + 2048


class Transport(Protocol):
    """The part of a socket that a client uses."""

    def sendall(self, data: bytes, /) -> None: ...

    def recv(self, size: int, /) -> bytes: ...

    def close(self) -> None: ...


class Device:
    """The kernel module's device, as a transport.

    It takes one whole request at a time, and holds the replies until they are read.
    """

    def __init__(self, path: str) -> None:
        self._file = open(path, "r+b", buffering=0)  # noqa: SIM115
        self._replies = b""

    def sendall(self, data: bytes, /) -> None:
        request, reply = array.array("B", data), array.array("B", bytes(_MAX_REPLY))
        addresses = request.buffer_info()[0], reply.buffer_info()[0]
        call = bytearray(EXCHANGE.pack(IOCTL_VERSION, len(data), _MAX_REPLY, 0, *addresses))
        size = fcntl.ioctl(self._file, IOCTL_EXCHANGE, call)
        self._replies += reply[:size].tobytes()

    def recv(self, size: int, /) -> bytes:
        data, self._replies = self._replies[:size], self._replies[size:]
        return data

    def lock(self) -> None:
        """Have the module forget its keys. That needs CAP_SYS_ADMIN."""
        fcntl.ioctl(self._file, _IOCTL_LOCK)

    def close(self) -> None:
        self._file.close()


def open_transport(path: str, timeout: float | None) -> Transport:
    """Open the module's device, or connect to a unix socket, whichever the path is."""
    if stat.S_ISCHR(os.stat(path).st_mode):
        return Device(path)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        connection.connect(path)
    except BaseException:
        connection.close()
        raise
    return connection
