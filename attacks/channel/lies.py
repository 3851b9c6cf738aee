"""False results of system calls, and the watcher that tells them to a traced process."""

import errno
import mmap
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pudica.targets.process.service import SECRET_FD
from pudica.targets.tracing import ptrace
from pudica.targets.tracing.supervisor import Process, Supervisor, Watcher

READ, POLL, MMAP, SENDTO, RECVFROM, PRCTL, OPENAT = 0, 7, 9, 44, 45, 157, 257
SECCOMP, GETRANDOM = 317, 318
SET_DUMPABLE, MSG_OOB, SEED_SIZE, STDERR = 4, 1, 16, 2
Registers = dict[str, int]
Condition = Callable[[Registers], bool]


@dataclass(frozen=True)
class Lie:
    """A false result of a system call (Panoply IV-B, after Checkoway and Shacham's Iago)."""

    what: str
    call: int
    result: Callable[[Registers], int]  # from the arguments
    applies: Condition = lambda _: True
    occurrence: int | None = 1  # among the calls that it applies to; None for all
    # Arguments with which the kernel does nothing. Another call's number would trip seccomp.
    spoil: Mapping[str, int] = field(default_factory=dict)


class Forger(Watcher):
    """Watches a traced process's system calls, and tells it one lie.

    The command must either follow all calls, or watch the lie's.
    """

    def __init__(self, lie: Lie, is_victim: Callable[[int], bool] = lambda _: True) -> None:
        """`is_victim` says of a thread's id whether the lie is meant for it."""
        self.has_lied = False
        self.lie, self._is_victim, self._seen = lie, is_victim, 0
        self._entries: dict[int, Registers] = {}  # of the calls whose return is awaited

    def on_watched_call(
        self, supervisor: Supervisor, process: Process, tid: int, call: ptrace.SystemCall
    ) -> None:
        self.on_entry_or_return(tid)
        if tid in self._entries:
            supervisor.on_return(tid, lambda _: None)  # so that it stops there

    def on_entry_or_return(self, tid: int) -> None:
        lie, registers = self.lie, ptrace.get_registers(tid)
        if entry := self._entries.pop(tid, None):
            restored = {name: entry[name] for name in lie.spoil}
            ptrace.set_registers(tid, registers | restored | {"rax": lie.result(entry)})
            self.has_lied = True
            return
        is_entry = registers["rax"] == -errno.ENOSYS % (1 << 64)
        is_meant = is_entry and registers["orig_rax"] == lie.call and lie.applies(registers)
        if is_meant and self._is_victim(tid):
            self._seen += 1
            if lie.occurrence in (None, self._seen):
                self._entries[tid] = registers
                if lie.spoil:
                    ptrace.set_registers(tid, {**registers, **lie.spoil})


def lies_about_a_lane(is_lane: Condition) -> list[Lie]:
    """Return the lies about a lane's third message, which comes after its start-up."""
    return [
        Lie("recv overran its buffer", RECVFROM, lambda a: a["rdx"] + 1, is_lane, 3),
        Lie(
            "recv gave what it had not", RECVFROM, lambda a: a["rdx"], is_lane, 3, {"r10": MSG_OOB}
        ),
        Lie("recv failed as it cannot", RECVFROM, lambda _: -errno.ECHILD, is_lane, 3),
        Lie("send sent more than all", SENDTO, lambda a: a["rdx"] + 1, is_lane, 3),
    ]


def lie_about_a_mapping(is_meant: Condition) -> Lie:
    """Return the lie that a new mapping lies on the caller's stack."""
    return Lie("mmap chose the stack", MMAP, lambda a: a["rsp"] & -mmap.PAGESIZE, is_meant)


def lie_about_randomness(size: int) -> Lie:
    """Return the lie that a request for so many random bytes got only one."""
    return Lie("getrandom fell short", GETRANDOM, lambda _: 1, lambda a: a["rsi"] == size)


def _is_on_key_file(arguments: Registers) -> bool:
    return arguments["rdi"] == SECRET_FD


LIES_TO_THE_KEYS_HOLDER = [
    Lie("read overran the master key", READ, lambda _: 4096, _is_on_key_file),
    lie_about_randomness(SEED_SIZE),
    Lie("seccomp worked, undone", SECCOMP, lambda _: 0, spoil={"rdi": -1}),
    Lie(
        "prctl forbade dumps, undone",
        PRCTL,
        lambda _: 0,
        lambda a: a["rdi"] == SET_DUMPABLE,
        spoil={"rdi": -1},
    ),
]
# About calls of a split program's own code, which the runtime must intercept in order to check.
LIES_TO_MARKED_CODE = [
    Lie("read failed as it cannot", READ, lambda _: -errno.ECHILD, _is_on_key_file),
    Lie(
        "open gave an open descriptor", OPENAT, lambda _: STDERR, lambda a: a["rdx"] == os.O_WRONLY
    ),
    # The runtime's own polls have several descriptors, or do not wait.
    Lie("poll found two of one", POLL, lambda _: 2, lambda a: a["rsi"] == 1 and a["rdx"] != 0),
    lie_about_a_mapping(lambda a: a["rdx"] == mmap.PROT_WRITE),
]
# No check can tell, so sessions have to be fresh in spite of it.
NO_RANDOMNESS = Lie(
    "no randomness", GETRANDOM, lambda a: a["rsi"], occurrence=None, spoil={"rsi": 0}
)
