"""A user-space RSA service, running under the lab's supervisor."""

import hashlib
import random
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from pudica.targets.base import Capability, LiveService, Setup
from pudica.targets.host import back_ends
from pudica.targets.host.cache_loads import pin
from pudica.targets.keys.keyfile import keyring_records
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.memory import Span
from pudica.targets.model.elision import Elision
from pudica.targets.model.process import ModelWatcher
from pudica.targets.model.protection_keys import KeyModel
from pudica.targets.model.transaction import INJECTED_ABORT_RATE, ModelSettings
from pudica.targets.process.program import WAIT_SECONDS, TracedProgram
from pudica.targets.protocol.client import Client
from pudica.targets.protocol.launch import service_argv
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.outflow import Outflow
from pudica.targets.tracing.supervisor import Supervisor, Watcher
from pudica.validators.errors import PudicaError
from pudica.validators.places import Place, Region, Usage

KEYS_FD, SECRET_FD = 3, 4


class ProcessService(LiveService):
    """A service that runs natively, as one or more traced processes."""

    # Symbols that point to functions which return with a secret in the registers, unprotected.
    weak_moments: tuple[str, ...] = ()
    workspace_region = Region.STATIC

    def __init__(
        self,
        program: Path,
        secret: bytes,
        setup: Setup,
        modelled: bool = False,
        flags: Sequence[str] = (),
        models_keys: bool = False,
    ) -> None:
        self.socket = setup.folder / "socket"
        self.model = ModelSettings(INJECTED_ABORT_RATE, randomness=random.Random(setup.seed))
        self.key_model = KeyModel() if models_keys else None
        self.outflow = Outflow() if Capability.LONG_RUN in setup.needs else None
        # The first faces the clients, and the last has the keys.
        self.programs: list[TracedProgram] = []
        self._program, self._secret, self._setup = program, secret, setup
        self._modelled, self._flags = modelled, flags
        self._back_end: dict[str, object] = {}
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

    @property
    def keys(self) -> LabKeys:
        return self._setup.keys

    @property
    def supervisor(self) -> Supervisor:
        """The supervisor of the process that faces the clients."""
        return self.programs[0].supervisor

    @property
    def holder(self) -> TracedProgram:
        """The process that holds the keys."""
        return self.programs[-1]

    @property
    def memory(self) -> ProcessMemory:
        """The holder's memory, in which the workspaces and the master key lie."""
        return self.holder.memory

    @property
    def aborts(self) -> ModelSettings:
        return self.model

    def restart(self) -> None:
        """End the processes, if there are any, start new ones, and wait until they answer."""
        self._running.close()
        self.programs = self._launch()
        self._wait_until_ready()
        for program in self.programs:
            program.open_memory()
            with suppress(PudicaError):  # it has no such variable
                address = program.memory.symbol_address(back_ends.SYMBOL)
                self._back_end = back_ends.back_end_details(program.memory.read(address, 1))

    def _launch(self) -> list[TracedProgram]:
        watchers: list[Watcher] = [self.key_model] if self.key_model else []
        if self.outflow:
            watchers += [self.outflow, Elision()] if self._modelled else [self.outflow]
        elif self._modelled:
            forbids = self.key_model.forbids if self.key_model else None
            watchers.append(model := ModelWatcher(self.model, forbids))
            self._running.callback(model.close)
        files = {KEYS_FD: keyring_records(self._setup.keys.file), SECRET_FD: self._secret}
        sizes = self._setup.threads, self._setup.splits
        argv = service_argv(
            self._program, self.socket, KEYS_FD, SECRET_FD, *sizes, self._flags, self._modelled
        )
        program = TracedProgram("the service", argv, self._setup, files, watchers=watchers)
        return [self._running.enter_context(program)]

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
        if not any(program.problem() for program in self.programs):
            return ""
        # One process takes the other with it, and either may be the one that says why.
        for program in self.programs if len(self.programs) > 1 else ():
            program.supervisor.finished.wait(1)
        return "; ".join(filter(None, (program.problem() for program in self.programs)))

    def details(self) -> dict[str, object]:
        digest = hashlib.sha256(self._program.read_bytes()).hexdigest()
        details: dict[str, object] = {"program": self._program.name, "sha256": digest}
        details |= self._back_end
        details |= {"protection_keys": "model"} if self.key_model else {}
        if self._modelled and self.outflow:
            return details | {"transactions": "elided"}
        return details | (self.model.counts() if self._modelled else {})

    def workspaces(self) -> list[Span]:
        return [
            Span(
                Place(
                    f"workspace of worker {number}", self.workspace_region, usage=Usage.WORKSPACE
                ),
                address,
                size,
            )
            for number, (address, size, _) in enumerate(self.holder.workers(), 1)
        ]

    def master_key(self) -> Span | None:
        """Return where the master key lies, or None for a service that has none."""
        address = self.memory.read_word(self.memory.symbol_address("pudica_vault"))
        return Span(Place("the master key's page", Region.MAPPING), address, 16)

    def is_busy(self) -> bool:
        return self.holder.is_busy()

    def pin_to(self, cpu: int) -> None:
        pin(self.supervisor.pid, cpu)
