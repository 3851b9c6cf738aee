"""Captures the checked program's processes, and notices when they open a key file."""

import hashlib
import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pudica.lab.check.released import EVERYTHING, RELEASING_CALLS, range_released, released_pieces
from pudica.lab.check.searches import Core, Searches
from pudica.targets.tracing import ptrace
from pudica.targets.tracing.corefile import write_core
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.pagemap import PAGE
from pudica.targets.tracing.supervisor import Process, Supervisor, Watcher
from pudica.validators.capture import MemoryCapture
from pudica.validators.errors import PudicaError

SYS_OPEN, SYS_EXECVE, SYS_EXIT, SYS_EXECVEAT = 2, 59, 60, 322
AT_FDCWD = -100
RELEASED, RELEASED_BATCH = "released memory", 16 << 20

FileId = tuple[int, int]


def file_id(status: os.stat_result) -> FileId:
    """Return the device and inode, which identify a file under any of its names."""
    return status.st_dev, status.st_ino


@contextmanager
def _marker_planted(tid: int, marker: bytes) -> Iterator[None]:
    """Keep the marker in the process's memory for the block, and then remove it.

    It goes only over zeros, if possible at the far end of the stack, so that it hides nothing.
    """
    with ProcessMemory(tid) as memory:
        writable = [m for m in memory.mappings() if m.permissions in ("rw-p", "rwxp")]
        for mapping in sorted(writable, key=lambda m: m.name != "[stack]"):
            if (at := memory.read(mapping.start, 16 * PAGE).find(bytes(256))) >= 0:
                address = mapping.start + at + 128
                break
        else:
            raise PudicaError("there is no room for the marker")
        memory.write(address, marker)
        try:
            yield
        finally:
            memory.write(address, bytes(len(marker)))


def _named_file(tid: int, registers: dict[str, int]) -> Path:
    """Return the path in an open or exec call, as the lab must spell it."""
    relative_to_cwd = registers["orig_rax"] in (SYS_OPEN, SYS_EXECVE)
    with ProcessMemory(tid) as memory:
        text = memory.read(registers["rdi" if relative_to_cwd else "rsi"], PAGE).partition(b"\0")[0]
    path = re.sub(r"^/(proc/self|dev(?=/fd/))", f"/proc/{tid}", os.fsdecode(text))
    folder = (registers["rdi"] + 2**31) % 2**32 - 2**31
    base = "cwd" if relative_to_cwd or folder == AT_FDCWD else f"fd/{folder}"
    return Path(f"/proc/{tid}", base, path)


def _opens_for_reading(supervisor: Supervisor, tid: int, file: os.stat_result) -> bool:
    """Let the thread's open call finish, and return whether it opened the file for reading.

    Only a regular file is waited for, as opening a pipe could take for ever. Others count as read.
    """
    if not stat.S_ISREG(file.st_mode):
        return True
    supervisor.step(tid)
    with suppress(OSError):
        info = Path(f"/proc/{tid}/fdinfo/{ptrace.get_registers(tid)['rax']}").read_text()
        return not int(info.partition("flags:")[2].split()[0], 8) & (os.O_WRONLY | os.O_PATH)
    return False


class Capturer(Watcher):
    """Captures and searches the program's memory: on request, and whenever it gives some up.

    `results` and `problems` are kept by moment, such as "before" or "exit".
    """

    def __init__(self, searches: Searches, key_files: Mapping[FileId, str], folder: Path) -> None:
        self.results = searches.results
        self.problems: dict[str, list[str]] = defaultdict(list)
        self.opened_keys: set[str] = set()
        self.key_readers: set[int] = set()
        self.captured_at_exit: set[int] = set()
        self.started = False  # whether the program could be executed at all
        self.program: dict[str, object] = {}  # the file that was executed first, for the report
        self._searches, self._key_files, self._folder = searches, key_files, folder
        self._released = MemoryCapture(RELEASED)
        self._spent = self._busy_since = 0.0
        self._executing: set[int] = set()  # threads inside execve
        self._ended: set[Process] = set()
        self._count = 0

    def capture_all(self, supervisor: Supervisor, moment: str) -> None:
        """Capture every running process, and search the cores after the processes are let go."""

        def write_all() -> list[Core | None]:
            running = [
                p for p in supervisor.processes.values() if p.threads and p not in self._ended
            ]
            dumped = [p for p in running if not (moment == "crash" and p.refused_dumps)]
            return [self._write(supervisor, process, None, moment) for process in dumped]

        with suppress(ProcessLookupError):
            for core in filter(None, supervisor.call(write_all)):
                self._searches.add_core(core)

    def on_exec(self, process: Process, tid: int) -> None:
        if not self.started:
            with suppress(OSError), (link := Path(f"/proc/{tid}/exe")).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                self.program = {"program": link.readlink().name, "sha256": digest}
        self.started = True
        self._executing.clear()

    def on_call(
        self, supervisor: Supervisor, process: Process, tid: int, registers: dict[str, int]
    ) -> None:
        self._executing.discard(tid)
        if registers["orig_rax"] in RELEASING_CALLS:
            self._keep_released(process, tid, registers)
            return
        try:
            status = _named_file(tid, registers).stat()
        except OSError:
            return
        if registers["orig_rax"] in (SYS_EXECVE, SYS_EXECVEAT):
            # Exec frees the memory unwiped, as exit does. Much of a fork's is still its parent's.
            if process.has_executed:
                self._capture(supervisor, process, tid, "exec")
            elif not process.borrows_memory:
                self._keep_released(process, tid, None)
            self._executing.add(tid)
        elif file_id(status) in self._key_files and _opens_for_reading(supervisor, tid, status):
            self.opened_keys.add(self._key_files[file_id(status)])
            self.key_readers.add(process.pid)

    def _keep_released(self, process: Process, tid: int, call: dict[str, int] | None) -> None:
        """Copy the memory that `call` is about to release; without a call, all of it.

        Such pieces are many and small, so they are searched in batches.
        """
        try:
            with self._timed(), ProcessMemory(tid) as memory:
                for piece in released_pieces(
                    memory, *range_released(memory, call) if call else EVERYTHING
                ):
                    self._released.add(*piece)
                    if (self._released.size or 0) >= RELEASED_BATCH:
                        self.search_released()
        except (ProcessLookupError, FileNotFoundError):
            pass  # killed meanwhile, so the call never runs
        except OSError as error:
            self.problems["exit"].append(f"process {process.pid} was not captured: {error}")

    def search_released(self) -> None:
        """Search the released memory that has gathered, and count it towards "exit"."""
        batch, self._released = self._released, MemoryCapture(RELEASED)
        if batch.size:
            self._searches.add("exit", batch)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        self._busy_since = time.monotonic()
        try:
            yield
        finally:
            self._spent, self._busy_since = self._spent + time.monotonic() - self._busy_since, 0.0

    def clock(self) -> float:
        """Return seconds on a clock that stands still while the program waits for a capture."""
        return (self._busy_since or time.monotonic()) - self._spent

    def on_exit(self, supervisor: Supervisor, process: Process, tid: int) -> None:
        others = process.threads - {tid}
        by_choice = ptrace.get_registers(tid)["orig_rax"] == SYS_EXIT
        displaced = bool(others & self._executing) and ptrace.event_message(tid) == 0
        if process.is_launcher or process in self._ended or (others and (by_choice or displaced)):
            return
        self._ended.add(process)
        if self._capture(supervisor, process, tid, "exit"):
            self.captured_at_exit.add(process.pid)

    def _capture(self, supervisor: Supervisor, process: Process, tid: int, event: str) -> bool:
        with self._timed():
            if core := self._write(supervisor, process, tid, "exit", event):
                self._searches.add_core(core)
        return core is not None

    def _write(
        self,
        supervisor: Supervisor,
        process: Process,
        tid: int | None,
        moment: str,
        event: str = "",
    ) -> Core | None:
        self._count += 1
        path = self._folder / f"{self._count}-{event or moment}-{process.pid}.core"
        try:
            # The first thread must be one that stays stopped.
            threads = sorted(supervisor.freeze(process, tid), key=lambda other: other != tid)
            if not threads:
                raise ProcessLookupError
            program = Path(f"/proc/{threads[0]}/comm").read_text(errors="replace").strip()
            with _marker_planted(threads[0], self._searches.marker):
                write_core(path, threads, as_crash=moment == "crash")
        except (OSError, PudicaError) as error:
            path.unlink(missing_ok=True)
            # One that ended meanwhile is captured at its exit, or missed there.
            if not isinstance(error, ProcessLookupError | FileNotFoundError):
                self.problems[moment].append(f"process {process.pid} was not captured: {error}")
            return None
        when = ", at exec" if event == "exec" else ""
        return Core(moment, f"{program} (pid {process.pid}{when})", path)
