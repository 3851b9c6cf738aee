"""Starts the split program with the lab in the middle of each of its doors."""

import hashlib
import os
import struct
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from socket import socket
from typing import IO, NamedTuple, Self

from pudica.targets.base import Service, Setup
from pudica.targets.process.service import SECRET_FD
from pudica.targets.protocol.client import Client
from pudica.targets.protocol.launch import descriptor_holding, lane_pair
from pudica.targets.tracing import ptrace
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.supervisor import CallFilter, Command, Process, Supervisor, Watcher
from pudica.validators.errors import PudicaError

MAIN, GUARD, VAULT = "main", "guard", "vault"
CLIENT_FDS, FIRST_DOOR_FD = (5, 6), 10
SOCKETPAIR, PRCTL = 53, 157


class Route(NamedTuple):
    """A side of the program, and a micron that it may call."""

    caller: str
    callee: str


# In the order in which the runtime makes their doors.
ROUTES = OUTER, DIRECT, INNER = Route(MAIN, GUARD), Route(MAIN, VAULT), Route(GUARD, VAULT)


def side_of(tid: int) -> str:
    """Return the side to which a thread of the program belongs."""
    name = Path(f"/proc/{tid}/comm").read_text().strip()
    return name if name in (GUARD, VAULT) else MAIN


class _DoorSupplier(Watcher):
    """Answers the calls of socketpair that make the doors with sockets that lead to the lab."""

    def __init__(self) -> None:
        self._pairs = -1  # the first is the lifeline

    def on_watched_call(
        self, supervisor: Supervisor, process: Process, tid: int, call: ptrace.SystemCall
    ) -> None:
        if call.number != SOCKETPAIR:
            return
        if self._pairs in range(len(ROUTES)):
            first = FIRST_DOOR_FD + 2 * self._pairs
            with ProcessMemory(tid) as memory:
                memory.write(call.arguments[3], struct.pack("2i", first, first + 1))
            ptrace.set_registers(tid, ptrace.get_registers(tid) | {"orig_rax": -1, "rax": 0})
        self._pairs += 1


@dataclass(frozen=True)
class InterceptedProgram:
    """A split program that has been launched, but whose sides are connected only to the lab."""

    supervisor: Supervisor
    doors: dict[Route, list[socket]]  # towards the caller, and towards the callee
    clients: list[socket]  # one for each thread
    log: IO[bytes]

    def output(self) -> str:
        """Return all that its processes have printed."""
        log = self.log.fileno()
        return os.pread(log, os.fstat(log).st_size, 0).decode(errors="replace")


class SplitService(Service):
    """The split program. Nothing of it runs but what `intercepted` launches."""

    def __init__(self, program: Path, setup: Setup) -> None:
        self.key = setup.keys.unlocked.master
        self._program, self._folder = program, setup.folder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def connect(self) -> Client:
        raise PudicaError("the split program does not speak the service's protocol")

    def problem(self) -> str:
        return ""

    def details(self) -> dict[str, object]:
        digest = hashlib.sha256(self._program.read_bytes()).hexdigest()
        return {"program": self._program.name, "sha256": digest}

    @contextmanager
    def intercepted(
        self, key: bytes, patience: float, watchers: Sequence[Watcher], calls: Sequence[int]
    ) -> Iterator[InterceptedProgram]:
        """Launch the program with this key. The watchers hear of these system calls."""
        with ExitStack() as running, ExitStack() as handed_over:
            log = running.enter_context(tempfile.TemporaryFile(dir=self._folder))
            descriptors = {1: log.fileno(), 2: log.fileno(), SECRET_FD: descriptor_holding(key)}
            handed_over.callback(os.close, descriptors[SECRET_FD])
            descriptors[0] = handed_over.enter_context(open(os.devnull)).fileno()

            def connection(number: int) -> socket:
                ours, theirs = lane_pair()
                descriptors[number] = handed_over.enter_context(theirs).fileno()
                return running.enter_context(ours)

            clients = [*map(connection, CLIENT_FDS)]
            doors = {
                route: [connection(FIRST_DOOR_FD + 2 * at + end) for end in range(2)]
                for at, route in enumerate(ROUTES)
            }
            command = Command(
                [str(self._program)],
                {"MICRON_PATIENCE": str(patience)},
                self._folder,
                descriptors,
                watch_calls=[*map(CallFilter, {SOCKETPAIR, *calls} - {PRCTL})],
                follow_calls=PRCTL in calls,  # the supervisor keeps a watched prctl to itself
            )
            supervisor = running.enter_context(Supervisor(command, [_DoorSupplier(), *watchers]))
            handed_over.close()
            yield InterceptedProgram(supervisor, doors, clients, log)
