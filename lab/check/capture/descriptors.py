"""What a traced thread's descriptors and paths lead to, found without touching their data."""

import ctypes
import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pudica.lab.check.capture.calls import as_int
from pudica.targets.tracing.memory import ProcessMemory

AT_FDCWD, MAX_PATH = -100, 4096
# By statfs's magic number. These files store nothing, and to read one can consume it, or block.
_KERNEL_FILE_SYSTEMS = {
    *(0x9FA0, 0x62656572, 0x64626720, 0x74726163),  # proc, sysfs, debugfs, tracefs
    *(0x27E0EB, 0x63677270, 0x73636673, 0x62656570),  # cgroup, cgroup2, securityfs, configfs
    *(0x19800202, 0x6E736673, 0xCAFE4A11, 0xF97CFF8C),  # mqueue, nsfs, bpf, selinuxfs
    *(0xDE5E81E4, 0x6165676C, 0x09041934, 0x50494446),  # efivarfs, pstore, anonymous, pidfs
}
_libc = ctypes.CDLL(None, use_errno=True)

FileId = tuple[int, int]


def file_id(status: os.stat_result) -> FileId:
    """Return the device and inode, which identify a file under any of its names."""
    return status.st_dev, status.st_ino


class Descriptor(NamedTuple):
    """One descriptor of a stopped thread, and the status of the file that it leads to."""

    tid: int
    number: int
    status: os.stat_result

    @property
    def link(self) -> str:
        return f"/proc/{self.tid}/fd/{self.number}"

    @property
    def name(self) -> str:
        return os.readlink(self.link)

    @property
    def is_regular(self) -> bool:
        return stat.S_ISREG(self.status.st_mode)

    @property
    def is_readable(self) -> bool:
        return bool(os.lstat(self.link).st_mode & stat.S_IRUSR)

    @property
    def is_writable(self) -> bool:
        return bool(os.lstat(self.link).st_mode & stat.S_IWUSR)

    @property
    def position(self) -> int:
        return int(Path(f"/proc/{self.tid}/fdinfo/{self.number}").read_bytes().split()[1])

    def reopen(self) -> int | None:
        """Return a descriptor of our own, with its own position, if the file stores data.

        Raises OSError if there is data that cannot be read.
        """
        if not self.is_regular:
            return None
        # Another thread may have put a device in its place, and O_PATH opens nothing.
        handle = os.open(self.link, os.O_PATH)
        try:
            if file_id(os.fstat(handle)) != file_id(self.status):
                raise OSError(errno.ESTALE, "it was replaced meanwhile")
            info = (ctypes.c_long * 16)()
            if _libc.fstatfs(handle, info) == 0 and info[0] & 0xFFFFFFFF in _KERNEL_FILE_SYSTEMS:
                return None
            return os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
        finally:
            os.close(handle)


def descriptor_of(tid: int, argument: int) -> Descriptor | None:
    """Return the descriptor that a system call's argument names, or None if it is not open."""
    number = as_int(argument)
    try:
        return Descriptor(tid, number, os.stat(f"/proc/{tid}/fd/{number}"))
    except FileNotFoundError:
        return None


def descriptors_of(tid: int) -> Iterator[Descriptor]:
    """Yield all that a thread has open; nothing if it is gone."""
    with suppress(FileNotFoundError):
        for number in os.listdir(f"/proc/{tid}/fd"):
            if descriptor := descriptor_of(tid, int(number)):
                yield descriptor


def text_at(tid: int, address: int) -> bytes:
    """Return the path or name to which a system call's argument points."""
    with ProcessMemory(tid) as memory:
        return memory.read(address, MAX_PATH).partition(b"\0")[0]


def status_of_path(tid: int, folder: int, path: bytes) -> os.stat_result | None:
    """Return the status of the file that a thread means by a path, or None if there is none."""
    name = os.fsdecode(path)
    for number, stream in enumerate(("stdin", "stdout", "stderr")):
        name = f"/dev/fd/{number}" if name == f"/dev/{stream}" else name
    name, is_own = re.subn(r"^/(proc/(thread-)?self|dev(?=/fd/))", "", name)
    base = "cwd" if as_int(folder) == AT_FDCWD else f"fd/{as_int(folder)}"
    base = "" if is_own else "root" if name.startswith("/") else base
    with suppress(OSError):
        return os.stat(f"/proc/{tid}/{base}/{name}".rstrip("/"))
    return None
