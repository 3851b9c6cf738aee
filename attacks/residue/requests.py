"""Sends a service every kind of request for each key, and checks each byte of the replies."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count, islice

from pudica.attacks.base import Scene
from pudica.targets.process.program import WAIT_SECONDS
from pudica.targets.process.service import ProcessService
from pudica.targets.protocol.client import REPLY, Request, Status
from pudica.targets.replica.requests import KnownRequest, KnownRequests, reply_of
from pudica.validators.errors import PudicaError
from pudica.validators.search.remainders import Remainders

CLIENTS, PIPELINED = 3, 40
ROUNDS_BETWEEN_EXTREMES = 16  # their answers take long to work out


class Requester:
    """Plays the service's clients, and tells each key's `remainders` of the operations made."""

    def __init__(self, service: ProcessService, scene: Scene) -> None:
        self.operations = self.bytes_received = 0
        self._service, self._scene, self._keys = service, scene, service.keys.private
        self.remainders = {
            name: Remainders(key.private_numbers(), name) for name, key in self._keys.items()
        }
        self._requests = self._without_end()

    def _without_end(self) -> Iterator[KnownRequest]:
        randomness = self._scene.randomness
        askers = [KnownRequests(randomness, key, key_id=name) for name, key in self._keys.items()]
        for number in count():
            batch = []
            for ask in askers:
                batch += [*ask.every_hash(), ask.raw(), ask.pkcs1(), *ask.other_pkcs1()]
                batch += [*ask.wrong_oaep(), ask.too_large(), ask.public_key()]
                if number % ROUNDS_BETWEEN_EXTREMES == 0:
                    batch += [*ask.extremes(), *ask.malformed()]
            yield from randomness.sample(batch, len(batch))

    def go_on_to(self, operations: int) -> None:
        """Send requests until so many operations are verified, or a reply is wrong.

        It returns with the service at rest. Each round has new connections.
        """
        while self.operations < operations and not self._scene.load.wrong:
            before = self.operations
            with ExitStack() as opened:
                rounds = [self._send(opened) for _ in range(CLIENTS)]
                for connection, requests in rounds:
                    replies = opened.enter_context(connection.makefile("rb"))
                    for request in requests:
                        if len(head := replies.read(REPLY.size)) < REPLY.size:
                            raise PudicaError(self._service.problem() or "the service hung up")
                        self._check(request, head + replies.read(REPLY.unpack(head)[2]))
            if self.operations == before and not self._scene.load.wrong:
                raise PudicaError("the service gave up every operation of a round")

    def _send(self, opened: ExitStack) -> tuple[socket.socket, list[KnownRequest]]:
        connection = opened.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(WAIT_SECONDS)
        connection.connect(str(self._service.socket))
        requests = list(islice(self._requests, PIPELINED))
        connection.sendall(b"".join(request.packed() for request in requests))
        return connection, requests

    def _check(self, request: KnownRequest, reply: bytes) -> None:
        self.bytes_received += len(reply)
        key = self._keys.get(request.key_id) or next(iter(self._keys.values()))
        if not request.accepts(key, reply):
            self._scene.load.wrong += reply != reply_of(Status.ABORTED)
            return
        is_signature = request.kind in (Request.SIGN_PKCS1, Request.SIGN_PSS)
        if result := request.plain or (reply[REPLY.size :] if is_signature else b""):
            public, number = key.public_key().public_numbers(), int.from_bytes(result)
            given = (
                pow(number, public.e, public.n) if is_signature else int.from_bytes(request.data)
            )
            self.remainders[request.key_id].add_operation(given, number)
            self.operations += 1
            self._scene.load.verified += 1
