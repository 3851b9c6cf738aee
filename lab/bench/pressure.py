"""Throughput and latency under cache loads, beside the unprotected baseline."""

import statistics
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import NamedTuple

from pudica.lab.bench.answers import is_answered, known_answer
from pudica.lab.bench.figures import interleave
from pudica.lab.bench.throughput import Starter
from pudica.targets.base import LiveService
from pudica.targets.host.cache_loads import CacheLoad, place, running
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.client import Client
from pudica.validators.common.table import Row, Table
from pudica.validators.errors import PudicaError

ROUNDS, ROUND_SECONDS = 5, 0.15


class _Round(NamedTuple):
    rate: float
    latencies: list[float]  # in milliseconds
    given_up: int


def _one_round(client: Client, request: bytes, answer: bytes) -> _Round:
    started, latencies, given_up = time.perf_counter(), [], 0
    while (sent := time.perf_counter()) < started + ROUND_SECONDS:
        client.send(request)
        if is_answered(client, answer):
            latencies.append(1000 * (time.perf_counter() - sent))
        else:
            given_up += 1
    return _Round(len(latencies) / (sent - started), latencies, given_up)


def _cells(rounds: Sequence[_Round], idle: Sequence[_Round]) -> Row:
    rate, idle_rate = (statistics.median(each.rate for each in these) for these in (rounds, idle))
    ordered = sorted(latency for each in rounds for latency in each.latencies)
    return {
        "ops_per_second": round(rate, 1),
        "kept": round(rate / idle_rate, 3) if idle_rate else None,
        "median_ms": round(ordered[len(ordered) // 2], 3) if ordered else None,
        "p95_ms": round(ordered[len(ordered) * 95 // 100], 3) if ordered else None,
        "given_up": sum(each.given_up for each in rounds),
    }


def measure_pressure(
    services: Mapping[str, Starter], keys: LabKeys, loads: Sequence[CacheLoad]
) -> Table:
    """Start the services, and time each without a load and beside each of the loads."""
    request, answer = known_answer(keys)
    clients: dict[str, Client] = {}

    def turn(load: CacheLoad | None) -> dict[str, _Round]:
        with running(load) if load else nullcontext():
            return {name: _one_round(client, request, answer) for name, client in clients.items()}

    try:
        with ExitStack() as stack:
            for name, start in services.items():
                if isinstance(service := stack.enter_context(start()), LiveService):
                    service.pin_to(place(loads[0]).service)
                clients[name] = stack.enter_context(service.connect())
            turns = interleave({load: partial(turn, load) for load in (None, *loads)}, ROUNDS)
    except OSError as error:
        raise PudicaError(f"a service was lost: {error}") from None
    rows: list[Row] = [
        {"target": name, "load": load or "none", "load_on": place(load).relation if load else "-"}
        | _cells([each[name] for each in turns[load]], [each[name] for each in turns[None]])
        for name in services
        for load in turns
    ]
    note = "Native; one thread, one request at a time. A -notsx twin has no transactions to abort."
    return Table("cache_loads", "Throughput and latency under cache loads", rows, note)
