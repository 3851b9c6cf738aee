"""Forked processes that each do one job at a time, and that leave nothing behind.

A fork has the run's keys and targets already. So no key travels, no target is pickled, and the
caller's script is not imported again.
"""

import asyncio
import ctypes
import gc
import os
import shutil
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Generic, NoReturn, Self, TypeVar

from pudica.reports.text import LastingMessage
from pudica.validators.errors import PudicaError

Job = TypeVar("Job")
Result = TypeVar("Result")
Progress = Callable[[str], None]

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PR_SET_PDEATHSIG = 1
CLEAN_UP_SECONDS = 20
LOOK_SECONDS = 1.0  # a dead worker's pipe stays open if it has left a fork of its own


@dataclass(frozen=True)
class Lost:
    """In place of a result: the worker ended before it had one."""

    how: str


@dataclass(frozen=True)
class _Said:
    message: str


@dataclass(frozen=True)
class _Raised:
    """An exception without its text, which might show a key."""

    name: str
    frames: list[str]


class _Worker(Generic[Job, Result]):
    """One process, with a session and a temporary folder of its own."""

    def __init__(self, work: Callable[[Job, Progress], Result]) -> None:
        """Fork. The caller blocks the ENDING_SIGNALS until it has noted the worker."""
        self.pipe, theirs = Pipe()
        self._folder, parent = tempfile.mkdtemp(prefix="pudica-"), os.getpid()
        try:
            self._pid = os.fork()
        except OSError as error:
            os.rmdir(self._folder)
            raise PudicaError(f"cannot start a worker: {error.strerror}; try --jobs 1") from None
        if not self._pid:
            self._live(work, theirs, parent)
        theirs.close()

    def _live(
        self, work: Callable[[Job, Progress], Result], pipe: Connection, parent: int
    ) -> NoReturn:
        """Be the worker. It never returns into the caller's code, nor runs its exit handlers."""
        try:
            gc.freeze()  # the parent's garbage is not this process's to finalise
            self.pipe.close()
            tempfile.tempdir = self._folder
            # QEMU's monitor uses the current loop, whose epoll would be shared with the parent.
            asyncio.set_event_loop(asyncio.new_event_loop())
            _end_with(parent)
            while True:
                job = pipe.recv()
                try:
                    pipe.send(work(job, lambda message: pipe.send(_Said(message))))
                except Exception as error:
                    frames = "".join(traceback.format_tb(error.__traceback__)).splitlines()
                    pipe.send(_Raised(type(error).__name__, frames))
        finally:
            try:
                signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
                shutil.rmtree(self._folder, ignore_errors=True)
            finally:
                os._exit(1)

    def ending(self) -> str:
        """Return how the process has ended, or nothing. Its id stays reserved until `remove`."""
        if not self._pid:
            return "ended"
        try:
            end = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:  # the caller's program reaps children, or ignores SIGCHLD
            self._pid = 0
            return self.ending()
        if end is None:
            return ""
        if end.si_code == os.CLD_EXITED:
            return f"ended with status {end.si_status}"
        return f"was ended by signal {end.si_status} ({signal.strsignal(end.si_status)})"

    def ask_to_end(self) -> None:
        """Have it unwind, which ends its targets and deletes its captures."""
        if not self.ending():
            os.kill(self._pid, signal.SIGTERM)

    def remove(self, deadline: float) -> str:
        """Wait for its end, take away whatever it has left, and return how it ended."""
        while not (ending := self.ending()) and time.monotonic() < deadline:
            time.sleep(0.005)
        if self._pid:
            # Services and guests have sessions of their own, and the kernel ends them with it.
            for kill in (os.kill, os.killpg):
                with suppress(ProcessLookupError):
                    kill(self._pid, signal.SIGKILL)
            with suppress(ChildProcessError):
                os.waitpid(self._pid, 0)
        self.pipe.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        return ending or "hung up"


def _end_with(parent: int) -> None:
    """Make this process unwind when it is asked to, and when the parent dies in any way."""

    def unwind(*_: object) -> None:
        for number in ENDING_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        signal.alarm(CLEAN_UP_SECONDS)  # there may be no parent left to end one that hangs
        raise SystemExit

    os.setsid()  # Ctrl-C is the parent's to handle
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGALRM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    for number in ENDING_SIGNALS:
        signal.signal(number, unwind)
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    if os.getppid() != parent:
        raise SystemExit
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (*ENDING_SIGNALS, signal.SIGALRM))


@contextmanager
def _uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Workers(Generic[Job, Result]):
    """Up to `count` processes that call `work`. Leaving the block ends them all.

    Only jobs, results and progress are pickled, and only into socket pairs.
    """

    def __init__(
        self, count: int, work: Callable[[Job, Progress], Result], progress: Progress
    ) -> None:
        self._count, self._work, self._progress = count, work, progress
        self._all: list[_Worker[Job, Result]] = []
        self._busy: dict[_Worker[Job, Result], Job] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with _uninterrupted():
            for worker in self._all:
                worker.ask_to_end()
            deadline = time.monotonic() + CLEAN_UP_SECONDS
            while self._all:
                self._all.pop().remove(deadline)

    def results(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Result | Lost]]:
        """Yield each job with its result, as they finish. A job is taken only as it starts.

        An exception in `work` is a bug, and becomes a RuntimeError here.
        """
        waiting = iter(jobs)
        while True:
            while len(self._busy) < self._count and (job := next(waiting, None)) is not None:
                self._start(job)
            if not self._busy:
                return
            wait([worker.pipe for worker in self._busy], LOOK_SECONDS)
            for worker in list(self._busy):
                if (result := self._result_of(worker)) is not None:
                    yield self._busy.pop(worker), result

    def _start(self, job: Job) -> None:
        worker = next((each for each in self._all if each not in self._busy), None)
        if worker is None:
            with _uninterrupted():
                self._all.append(worker := _Worker(self._work))
        self._busy[worker] = job
        with suppress(OSError):  # it has died, which `_result_of` will say
            worker.pipe.send(job)

    def _result_of(self, worker: _Worker[Job, Result]) -> Result | Lost | None:
        has_ended = bool(worker.ending())
        while worker.pipe.poll():
            try:
                message: Result | _Said | _Raised = worker.pipe.recv()
            except (EOFError, OSError):
                return self._lose(worker)
            if isinstance(message, _Raised):
                for line in ("Traceback of a worker:", *message.frames):
                    self._progress(LastingMessage(line))
                raise RuntimeError(f"{message.name} in a worker; jobs=1 raises it in the caller")
            if not isinstance(message, _Said):
                return message
            self._progress(message.message)
        return self._lose(worker) if has_ended else None

    def _lose(self, worker: _Worker[Job, Result]) -> Lost:
        with _uninterrupted():
            self._all.remove(worker)
            return Lost(worker.remove(time.monotonic() + CLEAN_UP_SECONDS))
