"""What every run of a checked program notes: what it executes, and who opens a key file."""

import hashlib
import mmap
import os
import signal
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pudica.lab.check.capture.calls import Call
from pudica.lab.check.capture.descriptors import (
    AT_FDCWD,
    descriptor_of,
    file_id,
    status_of_path,
    text_at,
)
from pudica.lab.check.capture.given import GivenFiles
from pudica.lab.check.capture.microns import Microns, is_split
from pudica.lab.check.searches import Searches
from pudica.targets.tracing.ptrace import SystemCall
from pudica.targets.tracing.supervisor import CallFilter, Process, Returned, Supervisor, Watcher
from pudica.validators.capture import MemoryCapture
from pudica.validators.errors import InputError

OPENING = (Call.OPEN, Call.OPENAT, Call.OPENAT2)
EXECUTING = (Call.EXECVE, Call.EXECVEAT)
ELF_32_BIT = b"\x7fELF\1"
_LANGUAGE_SIGNS = {"go": b"\xff Go buildinf:", "rust": b"/rustc/"}


class Abandoned(Exception):
    """The check was interrupted, so a long search stops halfway."""


class Follower(Watcher, ABC):
    """The watcher of one run of a checked program. Subclasses capture what is to be searched.

    `problems` are kept by moment, such as "before" or "exit".
    """

    calls: Sequence[CallFilter] = tuple(map(CallFilter, (*OPENING, *EXECUTING)))
    last_moment = "exit"

    def __init__(self, searches: Searches, given: GivenFiles) -> None:
        self.searches = searches
        self.problems: dict[str, list[str]] = defaultdict(list)
        self.opened_keys: set[str] = set()
        self.key_readers: set[int] = set()
        self.captured_at_exit: set[int] = set()
        self.started = False  # whether the program could be executed at all
        self.program: dict[str, object] = {}  # the file that was executed first, for the report
        self.refusal: InputError | None = None
        self.is_abandoned = False
        self.microns = Microns()
        self._given = given
        self._announced: set[Process] = set()  # those that have called exec
        self._spent = self._busy_since = 0.0

    @abstractmethod
    def capture_all(self, supervisor: Supervisor, moment: str) -> bool:
        """Capture what a moment in a server's life shows. Return whether any process was there."""

    @abstractmethod
    def handle(self, supervisor: Supervisor, process: Process, tid: int, call: SystemCall) -> None:
        """Capture what one of `calls` is about to give up."""

    @abstractmethod
    def before_exec(self, supervisor: Supervisor, process: Process, tid: int) -> None:
        """Capture what the process would lose by executing another program."""

    @abstractmethod
    def finish(self) -> None:
        """Search all that is left, once the program has ended."""

    @property
    def controls(self) -> list[str]:
        """The controls that this way of capturing has caught, besides the search's marker."""
        return []

    def close(self) -> None:
        """Release what is held for the search."""

    def environment(self, variables: Mapping[str, str]) -> Mapping[str, str]:
        """Return the program's variables, with any that this run needs."""
        return variables

    def on_exec(self, process: Process, tid: int) -> None:
        link, start = Path(f"/proc/{tid}/exe"), b""
        with suppress(OSError), link.open("rb") as file:
            start = os.pread(file.fileno(), len(ELF_32_BIT), 0)
            if not self.started:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                self.program = {"program": link.readlink().name, "sha256": digest}
                if language := _language_of(file.fileno()):
                    self.program["language"] = language
                if is_split(tid):
                    self.program["is_split"] = True
        if self.started and process not in self._announced:
            problem = f"process {process.pid} executed another program uncaptured"
            self.problems[self.last_moment].append(problem)
        self._announced.discard(process)
        self.started = True
        if start == ELF_32_BIT:
            self._refuse(tid, "is a 32-bit program")

    def on_watched_call(
        self, supervisor: Supervisor, process: Process, tid: int, call: SystemCall
    ) -> None:
        if call.is_32_bit:
            self._refuse(tid, "makes 32-bit system calls (int 0x80 or x32)")
        if call.number in OPENING:
            supervisor.on_return(tid, lambda result: self._note_opened(process, tid, result))
        with self.clock_stopped(), self.reading(process):
            self.handle(supervisor, process, tid, call)
            if call.number in EXECUTING and _names_a_file(tid, call):
                self._announced.add(process)
                self.before_exec(supervisor, process, tid)

    def on_signal(self, supervisor: Supervisor, process: Process, tid: int, number: int) -> bool:
        if number == signal.SIGSYS:
            with self.reading(process):
                self.microns.note_trapped_call(tid)
            supervisor.expect_more()
        return False

    def _refuse(self, tid: int, what: str) -> None:
        name = "a process"
        with suppress(OSError):
            name = program_name(tid)
        self.refusal = InputError(f"{name} {what}; check follows only 64-bit x86 code")
        raise self.refusal

    def _note_opened(self, process: Process, tid: int, result: int | None) -> None:
        with suppress(OSError):
            opened = descriptor_of(tid, result) if result is not None and result >= 0 else None
            name = self._given.key_names.get(file_id(opened.status)) if opened else None
            if opened and name and opened.is_readable:
                self.opened_keys.add(name)
                self.key_readers.add(process.pid)

    @contextmanager
    def reading(self, process: Process, moment: str = "") -> Iterator[None]:
        """Turn a failure to read from the process, in this block, into a problem."""
        try:
            yield
        except (ProcessLookupError, FileNotFoundError):
            pass  # killed meanwhile, so its call never runs
        except OSError as error:
            problem = f"process {process.pid} was not captured: {error.strerror}"
            if problem not in (problems := self.problems[moment or self.last_moment]):
                problems.append(problem)

    def after_call(
        self, supervisor: Supervisor, process: Process, tid: int, then: Returned
    ) -> None:
        """Have `then` read from the process once the thread's call is over."""

        def returned(result: int | None) -> None:
            with self.clock_stopped(), self.reading(process):
                then(result)

        supervisor.on_return(tid, returned)

    def search(self, batch: MemoryCapture, moment: str = "") -> None:
        """Search a batch, and count it towards a moment: by default the last."""
        if self.is_abandoned:
            raise Abandoned
        moment = moment or self.last_moment
        try:
            with self.clock_stopped():
                self.searches.add(moment, batch)
        except FileNotFoundError:  # or `reading` would take it for the end of the process
            self.problems[moment].append("the folder of the captures was deleted")

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """Keep the time that the block takes from counting against the program."""
        if self._busy_since:
            yield
            return
        self._busy_since = time.monotonic()
        try:
            yield
        finally:
            self._spent, self._busy_since = self._spent + time.monotonic() - self._busy_since, 0.0

    def clock(self) -> float:
        """Return seconds on a clock that stands still while the program waits for a capture."""
        return (self._busy_since or time.monotonic()) - self._spent


def _language_of(fd: int) -> str:
    """Return the language of a program's file, if its compiler has left a sign."""
    with mmap.mmap(fd, 0, prot=mmap.PROT_READ) as content:
        return next((name for name, sign in _LANGUAGE_SIGNS.items() if content.find(sign) >= 0), "")


def _names_a_file(tid: int, call: SystemCall) -> bool:
    """Whether an exec call may work. A search of the PATH makes many that cannot."""
    first, second, *_ = call.arguments
    folder, address = (AT_FDCWD, first) if call.number == Call.EXECVE else (first, second)
    return status_of_path(tid, folder, text_at(tid, address)) is not None


def program_name(tid: int) -> str:
    """Return the short name by which the kernel knows a thread."""
    return Path(f"/proc/{tid}/comm").read_text(errors="replace").strip()
