"""Runs the programs that are timed. Unlike the lab's targets they have no tracer to pay for."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pudica.targets.host.compiling import MissingPackageError
from pudica.validators.errors import PudicaError

WAIT_SECONDS = 30


def find_program(name: str, package: str) -> str:
    """Return a program's path, from PATH or /usr/sbin, or raise an error that names `package`."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
    if not (found := shutil.which(name, path=path)):
        raise MissingPackageError(f"there is no {name}: install {package}")
    return found


def cpu_seconds(pid: int) -> float:
    """Return the CPU time of the process and its living children.

    The clock's id is as clock_getcpuclockid makes it.
    """
    total = time.clock_gettime(~pid << 3 | 2)
    with suppress(OSError):
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with suppress(OSError):
                total += cpu_seconds(int(child))
    return total


@dataclass(frozen=True)
class BackgroundProgram:
    """A program that `running` started, and the file that takes its output."""

    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def failure(self, what: str) -> PudicaError:
        """Return an error that says `what` happened, with the last line of the log."""
        last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        message = f"{self.name} {what}"
        return PudicaError(f"{message} ({last_words})" if last_words else message)

    def wait_until(self, connect: Callable[[], object]) -> None:
        """Call `connect` until it succeeds. Raise if the program ends first, or time runs out."""
        deadline = time.monotonic() + WAIT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                connect()
                return
            time.sleep(0.01)
        raise self.failure("did not start")

    def output(self) -> str:
        """Wait for the program to end, and return its output. Raise unless it ended well."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10 * WAIT_SECONDS)
        if self.process.returncode != 0:
            raise self.failure("failed")
        return self.log.read_text(errors="replace")


@contextmanager
def running(
    argv: Sequence[str | Path],
    log: Path,
    environment: Mapping[str, str] | None = None,
    descriptors: Sequence[int] = (),
) -> Iterator[BackgroundProgram]:
    """Start a program, and yield it. No process of it outlives the block, or us."""
    with (
        log.open("wb") as sink,
        subprocess.Popen(
            [find_program("setpriv", "util-linux"), "--pdeathsig", "TERM", *argv],
            cwd=log.parent,
            env=environment or {},
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            pass_fds=descriptors,
            process_group=0,
        ) as process,
    ):
        try:
            yield BackgroundProgram(Path(argv[0]).name, process, log)
        finally:
            # Asked first, a server reaps its workers and gives back its semaphores.
            for number in (signal.SIGTERM, signal.SIGKILL):
                if process.returncode is None:
                    os.killpg(process.pid, number)
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(5)
