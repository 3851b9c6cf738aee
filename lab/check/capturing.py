"""Captures the checked program's processes, and notices when they open a key file."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pudica.targets.process import ptrace
from pudica.targets.process.corefile import write_core
from pudica.targets.process.memory import PAGE, ProcessMemory
from pudica.targets.process.supervisor import Process, Supervisor, Watcher
from pudica.validators.dumps import open_dump
from pudica.validators.errors import PudicaError
from pudica.validators.findings import ScanResult
from pudica.validators.scanner import Scanner

SYS_OPEN, SYS_EXECVE, SYS_EXIT, SYS_EXECVEAT = 2, 59, 60, 322
AT_FDCWD = -100

FileId = tuple[int, int]


@dataclass(frozen=True)
class Core:
    moment: str
    name: str
    path: Path


def file_id(status: os.stat_result) -> FileId:
    return status.st_dev, status.st_ino


@contextmanager
def _marker_planted(tid: int, marker: bytes) -> Iterator[None]:
    """Only over zeros at the far end of the stack, so that it hides nothing; then removed."""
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
    """The path in an open or exec call, as the lab must spell it."""
    relative_to_cwd = registers["orig_rax"] in (SYS_OPEN, SYS_EXECVE)
    with ProcessMemory(tid) as memory:
        text = memory.read(registers["rdi" if relative_to_cwd else "rsi"], PAGE).partition(b"\0")[0]
    path = re.sub(r"^/(proc/self|dev(?=/fd/))", f"/proc/{tid}", os.fsdecode(text))
    folder = (registers["rdi"] + 2**31) % 2**32 - 2**31
    base = "cwd" if relative_to_cwd or folder == AT_FDCWD else f"fd/{folder}"
    return Path(f"/proc/{tid}", base, path)


class Capturer(Watcher):
    def __init__(
        self, scanner: Scanner, key_files: Mapping[FileId, str], folder: Path, keep: bool
    ) -> None:
        self.results: dict[str, list[ScanResult]] = defaultdict(list)
        self.problems: dict[str, list[str]] = defaultdict(list)
        self.opened_keys: set[str] = set()
        self.captured_at_exit: set[int] = set()
        self.started = False  # whether the program could be executed at all
        self._scanner, self._key_files, self._folder, self._keep = scanner, key_files, folder, keep
        self._read_a_key: set[Process] = set()
        self._executing: set[int] = set()  # threads inside execve
        self._ended: set[Process] = set()
        self._count = 0

    def capture_all(self, supervisor: Supervisor, moment: str) -> None:
        """The search runs after the processes are let go."""

        def write_all() -> list[Core | None]:
            running = [
                p for p in supervisor.processes.values() if p.threads and p not in self._ended
            ]
            dumped = [p for p in running if not (moment == "crash" and p.refused_dumps)]
            return [self._write(supervisor, process, None, moment) for process in dumped]

        with suppress(ProcessLookupError):
            for core in filter(None, supervisor.call(write_all)):
                self._search(core)

    def on_exec(self, process: Process, tid: int) -> None:
        self.started = True
        self._read_a_key.discard(process)
        self._executing.clear()

    def on_call(
        self, supervisor: Supervisor, process: Process, tid: int, registers: dict[str, int]
    ) -> None:
        self._executing.discard(tid)
        try:
            identity = file_id(_named_file(tid, registers).stat())
        except OSError:
            return
        if registers["orig_rax"] not in (SYS_EXECVE, SYS_EXECVEAT):
            if identity in self._key_files:
                self.opened_keys.add(self._key_files[identity])
                self._read_a_key.add(process)
            return
        # Exec frees the memory unwiped, as exit does. A mere fork still shows its parent's.
        if process.has_executed or process in self._read_a_key:
            self._capture(supervisor, process, tid, "exec")
        self._executing.add(tid)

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
        if core := self._write(supervisor, process, tid, "exit", event):
            self._search(core)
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
            with _marker_planted(threads[0], self._scanner.marker):
                write_core(path, threads, as_crash=moment == "crash")
        except (OSError, PudicaError) as error:
            path.unlink(missing_ok=True)
            # One that ended meanwhile is captured at its exit, or missed there.
            if not isinstance(error, ProcessLookupError | FileNotFoundError):
                self.problems[moment].append(f"process {process.pid} was not captured: {error}")
            return None
        return Core(moment, f"{program} (pid {process.pid}{', at exec' * (event == 'exec')})", path)

    def _search(self, core: Core) -> None:
        try:
            with open_dump(core.path, core.name) as capture:
                self.results[core.moment].append(self._scanner.scan(capture, planted=True))
        finally:
            if not self._keep:
                core.path.unlink()
