"""What naming a copy's writer needs of this machine: libdw, fixed addresses and watchpoints."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pudica.targets.tracing import ptrace
from pudica.targets.tracing.supervisor import Command, Process, Supervisor, Watcher
from pudica.targets.unwinding import watchpoints
from pudica.targets.unwinding.libdw import libdw
from pudica.validators.errors import PudicaError

ADDR_NO_RANDOMIZE, QUERY = 0x40000, -1
PROBE_SECONDS = 30
NO_FIXED_ADDRESSES = (
    "address randomisation cannot be turned off: allow personality(2), in Docker with "
    "--security-opt seccomp=unconfined"
)
NO_WATCHPOINTS = "hardware watchpoints do not work here: use a machine or a VM that has them"


@contextmanager
def fixed_addresses() -> Iterator[None]:
    """Turn ASLR off for the programs that this thread, and its new threads, start in the block."""
    personality = ctypes.CDLL(None).personality
    if (former := personality(QUERY)) < 0 or personality(former | ADDR_NO_RANDOMIZE) < 0:
        raise PudicaError(NO_FIXED_ADDRESSES)
    try:
        yield
    finally:
        personality(former)


class _WatchpointProbe(Watcher):
    """Watches the word below the first stack pointer, which a program's first call writes."""

    has_trapped = False

    def on_exec(self, process: Process, tid: int) -> None:
        with suppress(OSError):
            below = ptrace.get_register(tid, "rsp") - 8
            watchpoints.set_triggers(tid, [watchpoints.Trigger(below, 8)])

    def on_signal(self, supervisor: Supervisor, process: Process, tid: int, number: int) -> bool:
        if is_trap := watchpoints.is_trap(tid, number):
            self.has_trapped = True
        return is_trap


def explain_lacks() -> str:
    """Return what keeps --explain from working on this machine, with the fix; or nothing."""
    probe = _WatchpointProbe()
    try:
        libdw()
        with fixed_addresses(), Supervisor(Command(["/bin/sh", "-c", ":"]), [probe]) as supervisor:
            supervisor.finished.wait(PROBE_SECONDS)
    except PudicaError as error:
        return str(error)
    return "" if probe.has_trapped else NO_WATCHPOINTS
