"""Captures the checked program's processes, and all that they give up or send on the way."""

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from pudica.lab.check.capture.batches import Batches
from pudica.lab.check.capture.calls import Call
from pudica.lab.check.capture.descriptors import FileId, descriptors_of, file_id
from pudica.lab.check.capture.file_calls import FILE_CALLS, FileCalls
from pudica.lab.check.capture.files import ProgramFiles
from pudica.lab.check.capture.following import OPENING, Follower, program_name
from pudica.lab.check.capture.given import GivenFiles
from pudica.lab.check.capture.labels import Labeller
from pudica.lab.check.capture.released import RELEASING_CALLS, ReleasedMemory
from pudica.lab.check.capture.sending import SENDING_CALLS, Sending
from pudica.lab.check.capture.streams import Streams
from pudica.lab.check.capture.unseen import UNSEEN_CALLS, unseen_by
from pudica.lab.check.searches import Core, Searches
from pudica.targets.tracing import ptrace
from pudica.targets.tracing.corefile import write_core
from pudica.targets.tracing.memory import Mapping, ProcessMemory
from pudica.targets.tracing.pagemap import PAGE
from pudica.targets.tracing.supervisor import Process, Supervisor
from pudica.validators.capture import Gap
from pudica.validators.errors import PudicaError

RELEASED, FILES, SENT = "released memory", "files", "written data"
_SENDING = {each.number for each in SENDING_CALLS}
_RELEASING = {each.number for each in RELEASING_CALLS}
_ON_FILES = {*(each.number for each in FILE_CALLS), *OPENING, Call.MMAP}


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


class Capturer(Follower):
    """Captures and searches the program's memory and files, and what it releases and sends.

    Cores are taken on request, and as each process ends. All else counts towards "exit", but for
    the files that are open when a core is requested.
    """

    calls = (*SENDING_CALLS, *RELEASING_CALLS, *Follower.calls, *FILE_CALLS, *UNSEEN_CALLS)

    def __init__(
        self, searches: Searches, given: GivenFiles, labeller: Labeller, folder: Path
    ) -> None:
        super().__init__(searches, given)
        self._folder = folder
        self._released, self._sent = Batches(RELEASED, self.search), Batches(SENT, self.search)
        self._files = ProgramFiles(Batches(FILES, self.search), given, labeller)
        self._streams = Streams(self._sent, self._open_destinations)
        self._sending = Sending(self._streams, self._sent, self._files, labeller, self.microns)
        self._file_calls = FileCalls(self._files, self._sending, self._sent, labeller)
        self._releasing = ReleasedMemory(self._released, self._files, labeller)
        self._processes: dict[int, Process] = {}
        self._executing: set[int] = set()  # threads inside execve
        self._ended: set[Process] = set()
        self._count = 0

    def capture_all(self, supervisor: Supervisor, moment: str) -> bool:
        """Capture every running process, and search the cores after the processes are let go."""
        files = Batches(FILES, partial(self.search, moment=moment))
        done: set[FileId] = set()

        def write(process: Process) -> Core | None:
            if moment == "crash" and process.refused_dumps:
                return None
            core, tid, mappings = self._write(supervisor, process, None, moment)
            if core and moment != "crash":
                with self.reading(process, moment):
                    self._files.search_open(tid, mappings, files, done)
            return core

        def write_all() -> list[Core]:
            running = [
                p for p in supervisor.processes.values() if p.threads and p not in self._ended
            ]
            cores = [*filter(None, map(write, running))]
            files.flush()
            return cores

        with suppress(ProcessLookupError):
            for core in (cores := supervisor.call(write_all)):
                self.searches.add_core(core)
            return bool(cores)
        return False

    def on_exec(self, process: Process, tid: int) -> None:
        super().on_exec(process, tid)
        self._executing.clear()

    def handle(
        self, supervisor: Supervisor, process: Process, tid: int, call: ptrace.SystemCall
    ) -> None:
        self._processes = supervisor.processes
        self._executing.discard(tid)
        if reason := unseen_by(tid, call):
            self._sent.leave_out(reason)
        if call.number in _SENDING and (
            then := self._sending.handle(supervisor, process, tid, call)
        ):
            self.after_call(supervisor, process, tid, then)
        if call.number in _ON_FILES:
            self._file_calls.handle(tid, call)
        if call.number in _RELEASING:
            self._releasing.handle(supervisor, process, tid, call)

    def before_exec(self, supervisor: Supervisor, process: Process, tid: int) -> None:
        self._executing.add(tid)
        # Exec frees the memory unwiped, as exit does. Much of a fork's is still its parent's.
        if process.has_executed:
            self._capture(supervisor, process, tid, "exec")
        elif not process.borrows_memory:
            self._releasing.keep_all(supervisor, process, tid)

    def _open_destinations(self) -> set[Hashable]:
        tids = [min(process.threads) for process in self._processes.values() if process.threads]
        return {file_id(each.status) for tid in tids for each in descriptors_of(tid)}

    def on_exit(self, supervisor: Supervisor, process: Process, tid: int) -> None:
        others = process.threads - {tid}
        by_choice = ptrace.get_registers(tid)["orig_rax"] == Call.EXIT
        displaced = bool(others & self._executing) and ptrace.event_message(tid) == 0
        if process.is_launcher or process in self._ended or (others and (by_choice or displaced)):
            return
        self._ended.add(process)
        if self._capture(supervisor, process, tid, "exit"):
            self.captured_at_exit.add(process.pid)

    def finish(self) -> None:
        self._released.flush()
        self._streams.flush()
        self._files.finish()

    def close(self) -> None:
        self._files.close()

    def _capture(self, supervisor: Supervisor, process: Process, tid: int, event: str) -> bool:
        with self.clock_stopped():
            core, _, mappings = self._write(supervisor, process, tid, "exit", event)
            if core:
                with self.reading(process):
                    self._files.hold_open(tid, mappings)
                self.searches.add_core(core)
        return core is not None

    def _write(
        self,
        supervisor: Supervisor,
        process: Process,
        tid: int | None,
        moment: str,
        event: str = "",
    ) -> tuple[Core | None, int, list[Mapping]]:
        """Stop the process and write its core. Return that, a stopped thread, and the mappings."""
        self._count += 1
        title = re.sub(r"[^\w.-]", "_", event or moment, flags=re.ASCII)  # a step has any name
        path = self._folder / f"{self._count}-{title}-{process.pid}.core"
        try:
            # The first thread must be one that stays stopped.
            threads = sorted(supervisor.freeze(process, tid), key=lambda other: other != tid)
            if not threads:
                raise ProcessLookupError
            program, as_crash = program_name(threads[0]), moment == "crash"
            micron, gaps = self.microns.name_of(process, threads[0]), []
            if micron and moment == "during":
                # A call must have its key in registers, and only luck decides whether one is hit.
                # The first thread takes no calls. All other moments show what calls leave behind.
                threads = threads[:1] if process.pid not in threads else [process.pid]
                gaps = [Gap(f"the registers of the micron '{micron}' under load")]
            with _marker_planted(threads[0], self.searches.marker):
                mappings = write_core(path, threads, as_crash, memfds_are_gaps=as_crash)
        except (OSError, PudicaError) as error:
            path.unlink(missing_ok=True)
            # One that ended meanwhile is captured at its exit, or missed there.
            if not isinstance(error, ProcessLookupError | FileNotFoundError):
                self.problems[moment].append(f"process {process.pid} was not captured: {error}")
            return None, 0, []
        when = ", at exec" if event == "exec" else ""
        name = f"{program} (pid {process.pid}{when})"
        return Core(moment, name, path, process, micron, gaps), threads[0], mappings
