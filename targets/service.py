"""A user-space RSA service, running under the lab's supervisor."""

import hashlib
import os
import random
import resource
import signal
import struct
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pudica.targets.base import Service, Setup
from pudica.targets.client import Client
from pudica.targets.launch import descriptor_holding, keyring_records, service_argv
from pudica.targets.limits import DEFAULT_SPLITS
from pudica.targets.model.process import ModelWatcher
from pudica.targets.model.transaction import INJECTED_ABORT_RATE, ModelSettings
from pudica.targets.process import ptrace
from pudica.targets.process.corefile import write_core
from pudica.targets.process.memory import ProcessMemory
from pudica.targets.process.supervisor import Command, Process, Supervisor, Watcher
from pudica.validators.errors import PudicaError

WAIT_SECONDS = 30
KEYS_FD, SECRET_FD = 3, 4
WORKER_ENTRY = struct.Struct("<QQQ40x")  # pudica_worker_map: workspace, size, busy


@dataclass(frozen=True)
class Span:
    label: str
    address: int
    size: int

    def holds(self, address: int) -> bool:
        return 0 <= address - self.address < self.size


@dataclass(frozen=True)
class Crash:
    core: Path
    mid_operation: bool


class ProcessService(Service, Watcher):
    def __init__(
        self,
        program: Path,
        secret: bytes,
        setup: Setup,
        modelled: bool = False,
        flags: Sequence[str] = (),
    ) -> None:
        self.socket = setup.folder / "socket"
        self.model = ModelSettings(INJECTED_ABORT_RATE, randomness=random.Random(setup.seed))
        self.fault: ptrace.SignalInfo | None = None  # what ended the process, if a fault did
        self._program, self._secret, self._setup = program, secret, setup
        self._modelled, self._flags = modelled, flags
        self._log = setup.folder / "log"
        self._crashed_mid_operation = False
        self._running = ExitStack()

    def __enter__(self) -> Self:
        try:
            self.restart()
        except BaseException:
            self._running.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def restart(self) -> None:
        self._running.close()
        self.fault = None
        watchers: list[Watcher] = [self]
        if self._modelled:
            watchers.insert(0, model := ModelWatcher(self.model))
            self._running.callback(model.close)
        with ExitStack() as opened:
            log = opened.enter_context(self._log.open("wb")).fileno()
            descriptors = {0: opened.enter_context(open(os.devnull)).fileno(), 1: log, 2: log}
            records = keyring_records(self._setup.keys.file)
            for number, data in ((KEYS_FD, records), (SECRET_FD, self._secret)):
                descriptors[number] = descriptor_holding(data)
                opened.callback(os.close, descriptors[number])
            sizes = self._setup.threads, self._setup.splits or DEFAULT_SPLITS
            argv = service_argv(self._program, self.socket, KEYS_FD, SECRET_FD, *sizes, self._flags)
            command = Command(argv, folder=self._setup.folder, descriptors=descriptors)
            self.supervisor = self._running.enter_context(Supervisor(command, watchers))
        self._wait_until_ready()
        self.memory = self._running.enter_context(ProcessMemory(self.supervisor.pid))
        self._worker_map = self.memory.symbol_address("pudica_worker_map")

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + WAIT_SECONDS
        while not (problem := self.problem()) and time.monotonic() < deadline:
            with suppress(OSError), self.connect() as client:
                client.key_ids()
                return
            time.sleep(0.005)
        raise PudicaError(problem or f"the service did not start within {WAIT_SECONDS} s")

    def connect(self) -> Client:
        return Client(self.socket, WAIT_SECONDS)

    def problem(self) -> str:
        if self.supervisor.error:
            return f"the supervisor stopped: {self.supervisor.error}"
        if (code := self.supervisor.exit_code) is None:
            return ""
        ending = f"signal {signal.Signals(-code).name}" if code < 0 else f"status {code}"
        last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"the service ended with {ending}" + (f" ({last_words})" if code > 0 else "")

    def details(self) -> dict[str, object]:
        digest = hashlib.sha256(self._program.read_bytes()).hexdigest()
        details: dict[str, object] = {"program": self._program.name, "sha256": digest}
        return details | (self.model.counts() if self._modelled else {})

    def _workers(self) -> list[tuple[int, int, int]]:
        data = self.memory.read(self._worker_map, WORKER_ENTRY.size * self._setup.threads)
        return list(WORKER_ENTRY.iter_unpack(data))

    def workspaces(self) -> list[Span]:
        """Where the plaintext key is during an operation."""
        return [
            Span(f"workspace of worker {number}", address, size)
            for number, (address, size, _) in enumerate(self._workers(), 1)
        ]

    def master_key(self) -> Span | None:
        address = self.memory.read_word(self.memory.symbol_address("pudica_vault"))
        return Span("the master key's page", address, 16)

    def is_busy(self) -> bool:
        """Whether a private-key operation is under way."""
        return any(busy for _, _, busy in self._workers())

    def crash(self) -> Crash:
        """Aborts the service and returns its core, which the caller deletes."""
        folder = self._setup.folder
        before = set(folder.iterdir())
        self._crashed_mid_operation = False
        if self._setup.machine.kernel_cores:
            resource.prlimit(
                self.supervisor.pid, resource.RLIMIT_CORE, (resource.RLIM_INFINITY,) * 2
            )
        self.supervisor.send_signal(signal.SIGABRT)
        self.supervisor.finished.wait(WAIT_SECONDS)
        if not (cores := set(folder.iterdir()) - before) or self.supervisor.error:
            raise PudicaError(f"the crash left no core: {self.problem()}")
        return Crash(cores.pop(), self._crashed_mid_operation)

    def on_signal(self, supervisor: Supervisor, process: Process, tid: int, number: int) -> bool:
        if number in (signal.SIGSEGV, signal.SIGBUS):
            self.fault = ptrace.signal_info(tid)
        elif number == signal.SIGABRT:
            # Frozen, the workers are in the same state in the core as when they are looked at.
            threads = supervisor.freeze(process, stopped=tid)
            self._crashed_mid_operation = self.is_busy()
            if self._setup.machine.kernel_cores:
                return False
            write_core(self._setup.folder / "core", threads, as_crash=True)
        else:
            return False
        # No core may go to the system's collector.
        os.kill(process.pid, signal.SIGKILL)
        return True
