"""One process of a service: how it starts, what its workers are doing, and how it ends."""

import os
import resource
import signal
import struct
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pudica.targets.base import Setup
from pudica.targets.protocol.launch import descriptor_holding
from pudica.targets.tracing import ptrace
from pudica.targets.tracing.corefile import write_core
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.outflow import Outflow
from pudica.targets.tracing.supervisor import Command, Process, Supervisor, Watcher
from pudica.validators.errors import PudicaError

WAIT_SECONDS = 30
WORKER_ENTRY = struct.Struct("<QQQ40x")  # pudica_worker_map: workspace, size, busy
BREAKPOINT, MAX_STEPS = b"\xcc", 1000


@dataclass(frozen=True)
class Crash:
    """The core that a crash left, and whether an operation was under way."""

    core: Path
    mid_operation: bool


class TracedProgram(Watcher):
    """One process of a service, under a supervisor of its own."""

    def __init__(
        self,
        title: str,
        argv: Sequence[str],
        setup: Setup,
        files: Mapping[int, bytes],
        descriptors: Mapping[int, int] | None = None,
        watchers: Sequence[Watcher] = (),
        follow_calls: bool = False,
    ) -> None:
        """Prepare the launch. `files` and `descriptors` go by the program's numbers for them."""
        self.title = title
        self.fault: ptrace.SignalInfo | None = None  # what ended the process, if a fault did
        self._argv, self._setup, self._files = argv, setup, files
        self._descriptors, self._watchers = descriptors or {}, watchers
        self._follow_calls = follow_calls
        self._crashed_mid_operation = self._is_killed = False
        self._replaced: tuple[int, bytes] | None = None  # by a breakpoint

    def __enter__(self) -> Self:
        with ExitStack() as running, ExitStack() as opened:
            self._log = running.enter_context(tempfile.TemporaryFile(dir=self._setup.folder))
            nothing, log = opened.enter_context(open(os.devnull)).fileno(), self._log.fileno()
            descriptors = {0: nothing, 1: log, 2: log, **self._descriptors}
            for number, data in self._files.items():
                descriptors[number] = descriptor_holding(data)
                opened.callback(os.close, descriptors[number])
            command = Command(
                self._argv,
                {},
                self._setup.folder,
                descriptors,
                watch_output=any(isinstance(watcher, Outflow) for watcher in self._watchers),
                follow_calls=self._follow_calls,
            )
            self.supervisor = running.enter_context(Supervisor(command, [*self._watchers, self]))
            self._running = running.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def open_memory(self) -> None:
        """Open `memory`. Call it once the launcher has become the program."""
        self.memory = self._running.enter_context(ProcessMemory(self.supervisor.pid))
        self._worker_map = self.memory.symbol_address("pudica_worker_map")

    def last_words(self) -> str:
        """Return the last line that the program has printed."""
        log = self._log.fileno()
        text = os.pread(log, os.fstat(log).st_size, 0).decode(errors="replace")
        return text.strip().rpartition("\n")[2]

    def problem(self) -> str:
        """Return why the process or its supervisor has stopped, or nothing."""
        if self.supervisor.error:
            return f"the supervisor stopped: {self.supervisor.error}"
        if (code := self.supervisor.exit_code) is None:
            return ""
        ending = f"signal {signal.Signals(-code).name}" if code < 0 else f"status {code}"
        return f"{self.title} ended with {ending}" + (f" ({self.last_words()})" if code > 0 else "")

    def workers(self) -> list[tuple[int, int, int]]:
        """Return each worker's workspace address, workspace size and busy flag."""
        data = self.memory.read(self._worker_map, WORKER_ENTRY.size * self._setup.threads)
        return list(WORKER_ENTRY.iter_unpack(data))

    def is_busy(self) -> bool:
        """Whether any worker is in a private-key operation."""
        return any(busy for _, _, busy in self.workers())

    def crash(self, after: str = "") -> Crash:
        """Abort the process now, or as the function that the symbol `after` points to returns.

        The caller deletes the core.
        """
        folder = self._setup.folder
        before = set(folder.iterdir())
        if self._setup.machine.kernel_cores:
            resource.prlimit(
                self.supervisor.pid, resource.RLIMIT_CORE, (resource.RLIM_INFINITY,) * 2
            )
        if after:
            address = self.memory.read_word(self.memory.symbol_address(after))
            self._replaced = address, self.memory.read(address, len(BREAKPOINT))
            self.memory.write(address, BREAKPOINT)
        else:
            self.supervisor.send_signal(signal.SIGABRT)
        self.supervisor.finished.wait(WAIT_SECONDS)
        if not (cores := set(folder.iterdir()) - before) or self.supervisor.error:
            raise PudicaError(f"the crash left no core: {self.problem()}")
        return Crash(cores.pop(), self._crashed_mid_operation)

    def on_signal(self, supervisor: Supervisor, process: Process, tid: int, number: int) -> bool:
        if self._is_killed:
            return True
        if number in (signal.SIGSEGV, signal.SIGBUS):
            self.fault = ptrace.signal_info(tid)
        elif number == signal.SIGABRT or (number == signal.SIGTRAP and self._replaced):
            # Frozen, the workers are in the same state in the core as when they are looked at.
            threads = supervisor.freeze(process, stopped=tid)
            if self._replaced:
                self._finish_function(tid, *self._replaced)
            self._crashed_mid_operation = self.is_busy()
            # A second thread at the breakpoint could cut the kernel's dump short.
            if self._setup.machine.kernel_cores and not self._replaced:
                return False
            write_core(self._setup.folder / "core", threads, as_crash=True)
        else:
            return False
        # No core may go to the system's collector.
        os.kill(process.pid, signal.SIGKILL)
        self._is_killed = True
        return True

    def _finish_function(self, tid: int, address: int, code: bytes) -> None:
        self.memory.write(address, code)
        at_entry = ptrace.get_registers(tid) | {"rip": address}
        ptrace.set_registers(tid, at_entry)
        for _ in range(MAX_STEPS):
            self.supervisor.step(tid)
            if ptrace.get_registers(tid)["rsp"] > at_entry["rsp"]:
                return
