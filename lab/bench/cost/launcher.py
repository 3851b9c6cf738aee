"""The command of `--under`, and a workload that runs with or without it."""

import os
import select
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from pudica.lab.bench.programs import cpu_seconds
from pudica.reports.text import printable, shortened
from pudica.validators.common.native import native_file
from pudica.validators.errors import InputError, PudicaError

START_SECONDS = 60  # an enclave takes a while to build
END_SECONDS = 10
WATCH_SECONDS = 0.1

Answer = TypeVar("Answer")


class UnusableLauncherError(InputError):
    """The launcher has failed before it ran any workload, so there is nothing to go on with."""


@dataclass
class Launcher:
    """The words that go before a workload's command line."""

    words: Sequence[str]
    has_worked: bool = False
    idle_cpus: float = 0.0  # the most that it kept busy while a workload had nothing to do

    @classmethod
    def parse(cls, command: str | Sequence[str]) -> Self:
        """Split a command as a shell would, or take its words, and see that its program exists."""
        try:
            words = (
                shlex.split(command) if isinstance(command, str) else [*map(os.fsdecode, command)]
            )
        except (ValueError, TypeError) as error:
            raise InputError(f"--under is no command: {error}") from None
        if not words or any("\0" in word for word in words):
            raise InputError("--under needs a command, such as 'valgrind --tool=none'")
        program = os.path.expanduser(words[0])
        if not shutil.which(program):
            if "=" in program:
                raise InputError("--under is not run by a shell: put `env` before its variables")
            raise InputError(f"the launcher {printable(program)} is no program that can be run")
        return cls([program, *words[1:]])

    @property
    def name(self) -> str:
        return Path(self.words[0]).name


@dataclass
class Workload:
    """A program that `launched` started. native/workloads/keeper.c is at the other end."""

    name: str
    launcher: Launcher | None
    keeper: socket.socket
    keeper_pid: int
    log: Path
    status: int | None = None  # the launcher's, as in `Popen.returncode`
    is_gone: bool = False  # with all its descendants

    def output(self) -> str:
        """Return the end of what it and its launcher have printed."""
        return self.log.read_text(errors="replace")

    def failure(self, what: str) -> PudicaError:
        """Return an error that says `what` happened, with the exit status and the last output."""
        under = f" under {self.launcher.name}" if self.launcher else ""
        message = f"{self.name}{under} {what}"
        if self.status is not None:
            who = "the launcher" if self.launcher else "it"
            how = "exited with" if self.status >= 0 else "was ended by signal"
            message += f": {who} {how} {abs(self.status)}"
        if last_words := self.output().strip().rpartition("\n")[2]:
            message += f" ({shortened(last_words[-1000:], 200)})"
        is_unusable = self.launcher and not self.launcher.has_worked
        return (UnusableLauncherError if is_unusable else PudicaError)(printable(message))

    def listen(self, seconds: float) -> None:
        """Wait at most so long for the launcher to end, or for the last descendant to."""
        if not self.is_gone and select.select([self.keeper], [], [], seconds)[0]:
            if status := self.keeper.recv(4, socket.MSG_WAITALL):
                self.status = os.waitstatus_to_exitcode(int.from_bytes(status, sys.byteorder))
            self.is_gone = not status

    def wait_for(self, attempt: Callable[[], Answer | None], more_seconds: float = 0) -> Answer:
        """Return the first answer of `attempt`, which is the proof that the workload runs.

        A launcher that exits with 0 may have left the workload in the background.
        """
        deadline = time.monotonic() + START_SECONDS + more_seconds
        while not self.status:
            was_gone = self.is_gone
            with suppress(OSError):
                if (answer := attempt()) is not None:
                    if self.launcher:
                        self.launcher.has_worked = True
                    return answer
            if was_gone:
                raise self.failure("never ran")
            if time.monotonic() > deadline:
                raise self.failure(f"gave no answer in {START_SECONDS + more_seconds:g} s")
            self.listen(0.05)
        raise self.failure("failed")

    def watch_idle(self) -> None:
        """Note how busy the launcher is between turns, when it burdens the plain side too."""
        if self.launcher:
            started, before = time.monotonic(), cpu_seconds(self.keeper_pid)
            time.sleep(WATCH_SECONDS)
            cpus = (cpu_seconds(self.keeper_pid) - before) / (time.monotonic() - started)
            self.launcher.idle_cpus = max(self.launcher.idle_cpus, cpus)

    def finish(self) -> None:
        """Wait a little for a workload that was asked to end, and raise if its launcher fails."""
        if self.status is None:
            self.listen(END_SECONDS)
        if self.status:
            raise self.failure("failed")


@contextmanager
def on_cpus(cpus: set[int]) -> Iterator[None]:
    """Keep this thread, and the processes that it starts, to these CPUs."""
    before = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, cpus)
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def launched(
    launcher: Launcher | None, argv: Sequence[str], log: Path, variables: Mapping[str, str]
) -> Iterator[Workload]:
    """Start a workload in our folder and environment. None of it outlives the block, or us."""
    command = [str(native_file("bench-keeper")), *(launcher.words if launcher else ()), *argv]
    log.unlink(missing_ok=True)
    ours, theirs = socket.socketpair()
    with ours, theirs, log.open("ab") as sink:
        keeper = subprocess.Popen(
            command,
            stdin=theirs.fileno(),
            stdout=sink,
            stderr=sink,
            env={**os.environ, **variables},
            start_new_session=True,
        )
        try:
            theirs.close()
            yield Workload(Path(argv[0]).name, launcher, ours, keeper.pid, log)
        finally:
            ours.shutdown(socket.SHUT_RDWR)  # which tells the keeper to end them all
            keeper.wait()
