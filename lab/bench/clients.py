"""Keeps a service busy from one thread, and checks every answer."""

import selectors
import socket
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Self

from pudica.lab.bench.answers import WrongResultError
from pudica.lab.bench.programs import WAIT_SECONDS
from pudica.targets.protocol.client import REPLY, ServiceError, Status
from pudica.validators.errors import PudicaError


@dataclass
class _Connection:
    socket: socket.socket
    expected: deque[bytes] = field(default_factory=deque)
    received: bytes = b""
    answers: int = 0


class Clients:
    """`count` connections, each with `depth` requests in flight whose answers are known.

    A right answer has the known body, and `status`.
    """

    def __init__(
        self,
        path: Path,
        known_answers: Sequence[tuple[bytes, bytes]],
        count: int,
        depth: int,
        status: Status = Status.OK,
    ) -> None:
        self._path, self._known_answers, self._status = path, cycle(known_answers), status
        self._count, self.depth = count, depth
        self._connections: list[_Connection] = []
        self._selector = selectors.DefaultSelector()

    def __enter__(self) -> Self:
        try:
            self.connect(self._count)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._selector.close()
        for connection in self._connections:
            connection.socket.close()

    def connect(self, count: int) -> None:
        """Open `count` more connections."""
        for _ in range(count):
            self._connections.append(new := _Connection(socket.socket(socket.AF_UNIX)))
            new.socket.settimeout(WAIT_SECONDS)
            new.socket.connect(str(self._path))
            new.socket.settimeout(None)  # a timeout costs a poll for each call
            self._selector.register(new.socket, selectors.EVENT_READ, new)

    def replace_oldest(self, count: int) -> None:
        """Close the `count` oldest connections, and open as many new ones.

        The service gets a moment to close its end, so that it never holds more than before.
        """
        for _ in range(count):
            with self._connections.pop(0).socket as old, suppress(TimeoutError):
                self._selector.unregister(old)
                old.settimeout(1)
                old.shutdown(socket.SHUT_WR)
                if old.recv(1):
                    raise WrongResultError("a service answered what nobody had asked")
        self.connect(count)

    def drive(self, seconds: float, nap: float = 0) -> int:
        """Ask for that long, wait for all replies, and return the number of right answers.

        Napping between looks lets replies gather, which saves most of the client's CPU time.
        """
        deadline, waiting = time.perf_counter() + seconds, self._count * self.depth
        for connection in self._connections:
            connection.answers = 0
            self._ask(connection, self.depth)
        while waiting:
            if nap and time.perf_counter() < deadline:
                time.sleep(nap)
            if not (ready := self._selector.select(WAIT_SECONDS)):
                raise PudicaError(f"a service gave no answer for {WAIT_SECONDS} s")
            for key, _ in ready:
                replies = self._receive(key.data)
                if time.perf_counter() < deadline:
                    self._ask(key.data, replies)
                else:
                    waiting -= replies
        return sum(connection.answers for connection in self._connections)

    def _ask(self, connection: _Connection, count: int) -> None:
        batch = [next(self._known_answers) for _ in range(count)]
        connection.expected.extend(answer for _, answer in batch)
        connection.socket.sendall(b"".join(request for request, _ in batch))

    def _receive(self, connection: _Connection) -> int:
        """Check the replies that have arrived, and return how many there were."""
        if not (more := connection.socket.recv(1 << 16)):
            raise ConnectionResetError("the service closed a connection")
        data, replies = connection.received + more, 0
        while len(data) >= REPLY.size:
            _, status, size = REPLY.unpack_from(data)
            if len(data) < REPLY.size + size:
                break
            body, data = data[REPLY.size :][:size], data[REPLY.size + size :]
            # On hardware an operation may be given up. It took time, and counts for nothing.
            if status not in (self._status, Status.ABORTED):
                raise WrongResultError(str(ServiceError(status)))
            expected = connection.expected.popleft() if connection.expected else None
            if expected is None or (status == self._status and body != expected):
                raise WrongResultError("a service gave a wrong result")
            connection.answers += status == self._status
            replies += 1
        connection.received = data
        return replies
