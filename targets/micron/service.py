"""The micron's two processes under the lab's supervisors."""

import hashlib
import os
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path

from pudica.targets.base import Capability, Setup
from pudica.targets.keys.keyfile import keyring_records
from pudica.targets.process.program import TracedProgram
from pudica.targets.process.service import KEYS_FD, SECRET_FD, ProcessService
from pudica.targets.protocol.launch import (
    LINK_KEY_SIZE,
    PATIENCE_SECONDS,
    WEAK_STORAGE,
    key_process_argv,
    lane_pair,
    link_record,
    service_argv,
)
from pudica.targets.tracing.supervisor import Watcher
from pudica.validators.places import Region

LINK_FD, FIRST_LANE_FD = 5, 10


class End(IntEnum):
    """One of the two processes that the micron's channel joins."""

    FRONT = 0
    KEY_PROCESS = 1

    @property
    def other(self) -> "End":
        return End(1 - self)

    @property
    def title(self) -> str:
        return "the front" if self is End.FRONT else "the key process"


@dataclass(frozen=True)
class Interference:
    """What a hostile system may vary."""

    strangers: frozenset[End] = frozenset()  # these ends have a link key of the attacker's
    patience: float = PATIENCE_SECONDS
    forgers: Mapping[End, Watcher] = field(default_factory=dict)  # they follow every system call


@dataclass(frozen=True)
class Intercepted:
    """A micron that has been launched, but whose two ends are connected only to the lab."""

    programs: list[TracedProgram]  # by end
    lanes: list[list[socket.socket]]  # by end
    path: Path  # of the front's socket


class MicronService(ProcessService):
    """A running micron: the front, which faces the clients, and the key process."""

    weak_moments = ("pudica_master_key_loader",)
    workspace_region = Region.MAPPING

    def __init__(
        self, front: Path, key_process: Path, setup: Setup, models_keys: bool = False
    ) -> None:
        has_keys = setup.machine.protection_keys or models_keys
        self._weak = not (setup.machine.memfd_secret and has_keys)
        flags = [WEAK_STORAGE] if self._weak else []
        super().__init__(
            front, setup.keys.unlocked.master, setup, flags=flags, models_keys=models_keys
        )
        self._key_process = key_process
        # `pudica serve` makes a new one at each start. Keeping it leaves freshness to the channel.
        self._link_key, self._strangers_key = (os.urandom(LINK_KEY_SIZE) for _ in range(2))

    def details(self) -> dict[str, object]:
        digest = hashlib.sha256(self._key_process.read_bytes()).hexdigest()
        return super().details() | {"key_process": self._key_process.name, "key_sha256": digest}

    def _launch(self) -> list[TracedProgram]:
        # Heartbeats into the key process have a lane of their own.
        count = self._setup.threads + (Capability.HEARTBEAT in self._setup.needs)
        with ExitStack() as opened:
            pairs = [list(map(opened.enter_context, lane_pair())) for _ in range(count)]
            programs = (
                self._end(end, [pair[end] for pair in pairs], self._setup, Interference())
                for end in End
            )
            return list(map(self._running.enter_context, programs))

    @contextmanager
    def intercepted(self, interference: Interference) -> Iterator[Intercepted]:
        """Launch the same micron once more, with the lab between its two ends."""
        with ExitStack() as running:
            folder = running.enter_context(tempfile.TemporaryDirectory(dir=self._setup.folder))
            setup, programs, lanes = replace(self._setup, folder=Path(folder)), [], []
            for end in End:
                pairs = [
                    list(map(running.enter_context, lane_pair())) for _ in range(setup.threads)
                ]
                ours, theirs = map(list, zip(*pairs, strict=True))
                programs.append(running.enter_context(self._end(end, theirs, setup, interference)))
                lanes.append(ours)
                for lane in theirs:
                    lane.close()
            yield Intercepted(programs, lanes, setup.folder / self.socket.name)

    def _end(
        self, end: End, lanes: list[socket.socket], setup: Setup, interference: Interference
    ) -> TracedProgram:
        descriptors = dict(enumerate((lane.fileno() for lane in lanes), FIRST_LANE_FD))
        key = self._strangers_key if end in interference.strangers else self._link_key
        files = {LINK_FD: link_record(list(descriptors), key, interference.patience)}
        if end is End.FRONT:
            path = setup.folder / self.socket.name
            files[KEYS_FD] = keyring_records(setup.keys.file)
            argv = service_argv(
                self._program, path, KEYS_FD, LINK_FD, setup.threads, 1, self._flags
            )
        else:
            files[SECRET_FD] = self._secret
            argv = key_process_argv(self._key_process, SECRET_FD, LINK_FD, self._weak)
        forgers = [interference.forgers[end]] if end in interference.forgers else []
        watchers = [self.key_model, *forgers] if self.key_model else forgers
        return TracedProgram(end.title, argv, setup, files, descriptors, watchers, bool(forgers))
