"""Private-key operations per second, through the socket."""

import random
import statistics
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack

from pudica.reports.report import Throughput
from pudica.targets.base import Service
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.client import Client, Request, ServiceError, Status, pack_request
from pudica.validators.errors import PudicaError

ROUNDS, ROUND_SECONDS = 7, 0.15
IN_FLIGHT = 8  # so that the service never waits for the client


class WrongResultError(PudicaError):
    pass


def known_answer(keys: LabKeys) -> tuple[bytes, bytes]:
    """A request for a private-key operation, and its result."""
    key_id, key = next(iter(keys.private.items()))
    public, size = key.public_key().public_numbers(), key.key_size // 8
    answer = random.randrange(public.n)
    block = pow(answer, public.e, public.n).to_bytes(size)
    return pack_request(Request.RAW, key_id, block), answer.to_bytes(size)


def measure_throughput(
    services: Mapping[str, AbstractContextManager[Service]], keys: LabKeys
) -> list[Throughput]:
    """The services take turns in short rounds, so that a busy machine slows them all alike."""
    request, answer = known_answer(keys)
    rates: dict[str, list[float]] = {name: [] for name in services}
    try:
        with ExitStack() as stack:
            clients = {
                name: stack.enter_context(stack.enter_context(service).connect())
                for name, service in services.items()
            }
            for _ in range(ROUNDS):
                for name, client in clients.items():
                    rates[name].append(_one_round(client, request, answer))
    except OSError as error:
        raise PudicaError(f"a service was lost: {error}") from None

    rows = []
    for name, measured in rates.items():
        median = statistics.median(measured)
        spread = (max(measured) - min(measured)) / median if median else 0.0
        rows.append(Throughput(name, 8 * len(answer), 1, round(median, 1), round(spread, 3)))
    return rows


def is_answered(client: Client, answer: bytes) -> bool:
    """Read a reply, and return whether it is the answer: on hardware it may be given up."""
    try:
        if client.receive() != answer:
            raise WrongResultError("a service gave a wrong result")
    except ServiceError as error:
        if error.status != Status.ABORTED:
            raise
        return False
    return True


def _one_round(client: Client, request: bytes, answer: bytes) -> float:
    started, sent, received, answered = time.perf_counter(), IN_FLIGHT, 0, 0
    client.send(request * IN_FLIGHT)
    while received < sent:
        answered += is_answered(client, answer)
        received += 1
        if time.perf_counter() - started < ROUND_SECONDS:
            client.send(request)
            sent += 1
    return answered / (time.perf_counter() - started)
