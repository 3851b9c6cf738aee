"""Knows the microns of a split program, and tells their sealed messages from what else they send.

A micron's seccomp filter turns each system call into SIGSYS, but for those of its runtime. So a
socket on which no call was ever trapped is the channel's.
"""

import mmap
import os
from contextlib import suppress
from pathlib import Path

from pudica.lab.check.capture.calls import Call
from pudica.lab.check.capture.descriptors import FileId, descriptor_of, file_id
from pudica.lab.check.searches import SECRET_MEMORY
from pudica.targets.tracing import ptrace
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.supervisor import Process

# The runtime reads this variable, so even a stripped program has its name.
PATIENCE_VARIABLE = "MICRON_PATIENCE"
_CHANNEL_CALLS = (Call.SENDTO, Call.SENDMSG)


def is_split(tid: int) -> bool:
    """Whether a thread's program has the runtime of split programs."""
    with (
        open(f"/proc/{tid}/exe", "rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
    ):
        return content.find(PATIENCE_VARIABLE.encode() + b" takes seconds") >= 0


def _has_secret_globals(tid: int) -> bool:
    program = os.readlink(f"/proc/{tid}/exe")
    with ProcessMemory(tid) as memory:
        mappings = memory.mappings()
    ends = {each.end for each in mappings if each.name == program}
    return any(each.start in ends and each.name.startswith(SECRET_MEMORY) for each in mappings)


class Microns:
    """The microns among the processes of one run."""

    def __init__(self) -> None:
        self._names: dict[Process, str] = {}
        self._own_sockets: set[FileId] = set()  # those on which the program's own code has sent

    def name_of(self, process: Process, tid: int) -> str:
        """Return the name of the micron that the process is, as `ps` shows it; or else ""."""
        if process.has_executed:
            return ""
        with suppress(OSError):
            if process not in self._names and _has_secret_globals(tid) and is_split(tid):
                name = Path(f"/proc/{process.pid}/comm").read_text(errors="replace")
                self._names[process] = name.strip()
        return self._names.get(process, "")

    def note_trapped_call(self, tid: int) -> None:
        """Note the call for which a thread is about to get SIGSYS."""
        if ptrace.get_register(tid, "orig_rax") in _CHANNEL_CALLS and (
            socket := descriptor_of(tid, ptrace.get_register(tid, "rdi"))
        ):
            self._own_sockets.add(file_id(socket.status))

    def is_channel(self, call: ptrace.SystemCall, destination: FileId) -> bool:
        """Whether a micron's call sends a message of the channel."""
        return call.number in _CHANNEL_CALLS and destination not in self._own_sockets
