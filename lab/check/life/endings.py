"""Tells whether the checked program's processes have ended as they should."""

import signal
from collections.abc import Collection

from pudica.targets.tracing.supervisor import Supervisor

FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)


def ending(code: int) -> str:
    """Put an exit code into words. A negative one stands for a signal."""
    return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"


def wrong_status(program: Supervisor, expected: int | None) -> str:
    """Say how the first process has ended, unless that was with the `expected` status.

    If none is expected, 0 is. A signal is never a status, though a shell would show it as one.
    """
    code = program.exit_code
    if code is None or code == (expected or 0):
        return ""
    wanted = "" if expected is None else f", but status {expected} was expected"
    return f"the program {ending(code)}{wanted}"


def failed_process(
    program: Supervisor, key_readers: Collection[int], expected: int | None, stopping: bool
) -> str:
    """Name a process that has crashed, or has failed although the check rests on it.

    Helpers may fail in the normal course of things; a daemon or a reader of the key may not.
    The `expected` status is no failure, as a shell passes on that of its last command.
    """
    ended = list(program.exit_codes.items())
    last = {pid for pid, _ in ended[-1:] if program.finished.is_set()}
    # Servers answer SIGTERM with all manner of statuses.
    essential = set() if stopping else {*key_readers, *last}
    for pid, code in ended:
        if -code in FAULTS or (pid in essential and code not in (0, expected)):
            return f"the program's process {pid} {ending(code)}"
    return ""
