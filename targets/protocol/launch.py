"""How the service and the micron are started, alike by `pudica serve` and by the lab."""

import os
import socket
import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pudica.targets.protocol.limits import DEFAULT_SPLITS, MAX_SPLITS, MAX_THREADS
from pudica.validators.common.native import native_file

LINK_VERSION, LINK_KEY_SIZE = 1, 32
PATIENCE_SECONDS = 30.0  # of the micron's front, for an answer
MOST_SPLITS_IN_MODEL = 4 * DEFAULT_SPLITS  # it takes the same paths, at milliseconds a split
WEAK_STORAGE = "--accept-weak-storage"


def descriptor_holding(data: bytes) -> int:
    """Return a new descriptor from which the data can be read.

    Secrets go by descriptor: arguments and the environment would stay in the process.
    """
    fd = os.memfd_create("pudica")
    os.write(fd, data)
    os.lseek(fd, 0, os.SEEK_SET)
    return fd


def service_argv(
    program: Path,
    path: Path,
    keys_fd: int,
    secret_fd: int,
    threads: int,
    splits: int | None,
    flags: Sequence[str] = (),
    modelled: bool = False,
) -> list[str]:
    """Return the command line. Without `splits`, the service fits them to its aborts."""
    values = {"socket": path, "keys-fd": keys_fd, "secret-fd": secret_fd}
    values |= {"threads": threads, "splits": splits or DEFAULT_SPLITS}
    values |= {"most-splits": splits or (MOST_SPLITS_IN_MODEL if modelled else MAX_SPLITS)}
    return [str(program), *(f"--{name}={value}" for name, value in values.items()), *flags]


def link_record(lanes: Sequence[int], key: bytes, patience: float = PATIENCE_SECONDS) -> bytes:
    """Return what one end of the micron's channel is told: its descriptors, and the shared key.

    The front takes it in place of the master key.
    """
    descriptors = struct.pack(f"<{len(lanes)}i", *lanes).ljust(4 * MAX_THREADS, b"\0")
    return struct.pack("<III", LINK_VERSION, len(lanes), round(1000 * patience)) + descriptors + key


def key_process_argv(program: Path, secret_fd: int, link_fd: int, weak: bool) -> list[str]:
    """Return the command line of the micron's key process. `weak` accepts weak storage."""
    return [str(program), str(secret_fd), str(link_fd), *([WEAK_STORAGE] if weak else [])]


def lane_pair() -> tuple[socket.socket, socket.socket]:
    """Return the two ends of a new lane: one connection of the micron's channel."""
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def start_key_process(master: bytes, lanes: int, weak: bool) -> bytes:
    """Start the key process, and return the link record for the front.

    The calling process is to become the front. The key process ends when the front does, as that
    closes the channel.
    """
    link_key = os.urandom(LINK_KEY_SIZE)
    pairs = [[end.detach() for end in lane_pair()] for _ in range(lanes)]
    ours, theirs = zip(*pairs, strict=True)
    files = descriptor_holding(master), descriptor_holding(link_record(theirs, link_key))
    argv = key_process_argv(native_file("pudica-micron"), *files, weak)
    nothing = subprocess.DEVNULL
    subprocess.Popen(argv, stdin=nothing, stdout=nothing, env={}, pass_fds=(*files, *theirs))
    for fd in (*files, *theirs):
        os.close(fd)
    for fd in ours:
        os.set_inheritable(fd, True)
    return link_record(ours, link_key)
