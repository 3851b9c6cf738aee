"""Private-key operations per second, through the socket."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial

from pudica.lab.bench.answers import is_answered, known_answer
from pudica.lab.bench.figures import interleave, median, spread
from pudica.reports.report import Throughput
from pudica.targets.base import Service
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.client import Client
from pudica.validators.errors import PudicaError

ROUNDS, ROUND_SECONDS = 7, 0.15
IN_FLIGHT = 8  # so that the service never waits for the client


Starter = Callable[[], AbstractContextManager[Service]]


def measure_throughput(services: Mapping[str, Starter], keys: LabKeys) -> list[Throughput]:
    """Start the services, and return the rate of each on one thread."""
    request, answer = known_answer(keys)
    try:
        with ExitStack() as stack:
            turns = {}
            for name, start in services.items():
                client = stack.enter_context(stack.enter_context(start()).connect())
                turns[name] = partial(_one_round, client, request, answer)
            rates = interleave(turns, ROUNDS)
    except OSError as error:
        raise PudicaError(f"a service was lost: {error}") from None
    bits = 8 * len(answer)
    return [Throughput(name, bits, 1, median(each), spread(each)) for name, each in rates.items()]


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
