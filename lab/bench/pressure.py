"""Throughput and latency under cache loads, beside the unprotected baseline."""

import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack

from pudica.attacks.base import Attack
from pudica.lab.bench.throughput import is_answered, known_answer
from pudica.lab.run.observer import Observer
from pudica.targets import openssl
from pudica.targets.base import Target
from pudica.targets.host.cache_loads import CacheLoad, pin, place, running
from pudica.targets.process.service import ProcessService
from pudica.targets.protocol.client import Client
from pudica.validators.common.table import Row, Table
from pudica.validators.errors import PudicaError

ROUNDS, ROUND_SECONDS = 5, 0.15


class _Samples:
    def __init__(self) -> None:
        self.rates: list[float] = []
        self.latencies: list[float] = []
        self.given_up = 0

    def add_round(self, client: Client, request: bytes, answer: bytes) -> None:
        started, answered = time.perf_counter(), len(self.latencies)
        while (sent := time.perf_counter()) < started + ROUND_SECONDS:
            client.send(request)
            if is_answered(client, answer):
                self.latencies.append(1000 * (time.perf_counter() - sent))
            else:
                self.given_up += 1
        self.rates.append((len(self.latencies) - answered) / (sent - started))

    def row(self, idle: "_Samples") -> Row:
        rate, idle_rate = statistics.median(self.rates), statistics.median(idle.rates)
        ordered = sorted(self.latencies)
        return {
            "ops_per_second": round(rate, 1),
            "kept": round(rate / idle_rate, 3) if idle_rate else None,
            "median_ms": round(ordered[len(ordered) // 2], 3) if ordered else None,
            "p95_ms": round(ordered[len(ordered) * 95 // 100], 3) if ordered else None,
            "given_up": self.given_up,
        }


def measure_pressure(observer: Observer, pairs: Sequence[tuple[Target, Attack]]) -> list[Table]:
    """Services and loads take turns in short rounds, so that a busy machine slows all alike."""
    loads = list(dict.fromkeys(load for _, attack in pairs for load in attack.loads))
    timed = {t.name: t for t, attack in pairs if attack.loads and observer.can_time(t)}
    if not timed:
        return []
    timed |= {baseline.name: baseline for baseline in openssl.TARGETS}
    request, answer = known_answer(observer.keys)
    samples: dict[tuple[str, CacheLoad | None], _Samples] = defaultdict(_Samples)
    try:
        with ExitStack() as stack:
            clients = {}
            for name, target in timed.items():
                service = stack.enter_context(observer.start(target, frozenset(), threads=1))
                if isinstance(service, ProcessService):
                    pin(service.supervisor.pid, place(loads[0]).service)
                clients[name] = stack.enter_context(service.connect())
            for load in [None, *loads] * ROUNDS:
                with running(load) if load else ExitStack():
                    for name, client in clients.items():
                        samples[name, load].add_round(client, request, answer)
    except OSError as error:
        raise PudicaError(f"a service was lost: {error}") from None
    rows: list[Row] = [
        {"target": name, "load": load or "none", "load_on": place(load).relation if load else "-"}
        | samples[name, load].row(samples[name, None])
        for name in timed
        for load in (None, *loads)
    ]
    note = "Native; one thread, one request at a time. A -notsx twin has no transactions to abort."
    return [Table("cache_loads", "Throughput and latency under cache loads", rows, note)]
