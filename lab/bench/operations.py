"""Private-key operations per second: by key size, by threads and by splits."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

from pudica.lab.bench.answers import known_answer
from pudica.lab.bench.clients import Clients
from pudica.lab.bench.contenders import Contender, Started
from pudica.lab.bench.figures import Figures, interleave, median, spread
from pudica.lab.bench.goals import Goal
from pudica.lab.bench.libraries import missing_peer
from pudica.lab.bench.plan import BenchPlan
from pudica.lab.bench.programs import cpu_seconds
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.keys.wrapping import KEY_SIZES
from pudica.targets.peapods import NOTSX, PEAPODS
from pudica.targets.protocol.limits import DEFAULT_SPLITS
from pudica.validators.common.table import Row, Table

ROUND_SECONDS, KNOWN_ANSWERS = 0.15, 16


class _OpensslGoal(NamedTuple):
    with_ifma: float
    without: float
    oldest: tuple[int, int]  # the release that the peer must have reached


# Debian 12's OpenSSL 3.0 uses IFMA at 2048 bits only.
OPENSSL_GOALS = {
    2048: _OpensslGoal(1.2, 1.0, (3, 0)),
    3072: _OpensslGoal(1.1, 1.0, (3, 5)),
    4096: _OpensslGoal(1.1, 1.0, (3, 5)),
}
MICRON_GOALS = {2048: _OpensslGoal(0.85, 0.85, (3, 0))}
MBEDTLS_GOALS = {2048: 3.0}
THREAD_GOALS = {2: 1.8}
SPLIT_GOALS = {DEFAULT_SPLITS: 1.05, 128: 1.3}
ADAPTIVE = 0  # in place of a number of splits

# Mimosa, Table I, with and without TSX; Peapods, section 6.1.
MIMOSA_RATES = {
    "peapods": {1024: 3726, 2048: 596, 3072: 199, 4096: 76},
    "peapods-notsx": {1024: 3798, 2048: 646, 3072: 214, 4096: 95},
}
PEAPODS_RATES = {128: 341, 256: 352}

Entry = tuple[str, int]  # a contender, and the number that a table varies


@dataclass(frozen=True)
class _Pace:
    in_flight: int  # on each of two connections a thread, so that none waits for the client
    nap: float = 0


PROMPT = _Pace(3)
# With every CPU in use, a client that woke for each reply would take 8% of them.
FRUGAL = _Pace(16, 0.005)


@dataclass(frozen=True)
class _Turn:
    answers: int
    seconds: float
    cpu_seconds: float


def _take_turn(clients: Clients, pid: int, nap: float) -> _Turn:
    cpu, started = cpu_seconds(pid), time.perf_counter()
    answers = clients.drive(ROUND_SECONDS, nap)
    return _Turn(answers, time.perf_counter() - started, cpu_seconds(pid) - cpu)


class _Race:
    """Starts the services, and has them take turns. It counts their answers in `figures`."""

    def __init__(
        self,
        plan: BenchPlan,
        figures: Figures,
        keys: LabKeys,
        services: Mapping[Entry, tuple[AbstractContextManager[Started], int]],
        pace: _Pace = PROMPT,
    ) -> None:
        known_answers = [known_answer(keys) for _ in range(KNOWN_ANSWERS)]
        turns: dict[Entry, Callable[[], _Turn]] = {}
        with ExitStack() as stack:
            for entry, (service, threads) in services.items():
                started = stack.enter_context(service)
                figures.arithmetic.add((entry[0], started.arithmetic))
                clients = Clients(started.socket, known_answers, 2 * threads, pace.in_flight)
                stack.enter_context(clients).drive(0)  # libraries set a key up at its first use
                turns[entry] = partial(_take_turn, clients, started.pid, pace.nap)
            self._turns = interleave(turns, plan.rounds)
        figures.operations += sum(turn.answers for each in self._turns.values() for turn in each)

    def rates(self, name: str, number: int) -> list[float]:
        """Return one entry's answers per second in each round; none if it did not run."""
        return [turn.answers / turn.seconds for turn in self._turns.get((name, number), ())]

    def yields(self, name: str, number: int) -> list[float]:
        """Return the same, per second of the service's CPU time."""
        return [turn.answers / turn.cpu_seconds for turn in self._turns.get((name, number), ())]

    def cells(self, name: str, number: int) -> Row:
        """Return one entry's cells for a table: its rate, spread and CPU time."""
        if not (rates := self.rates(name, number)):
            return {"ops_per_second": None}
        turns = self._turns[name, number]
        costs = [1e6 * turn.cpu_seconds / turn.answers for turn in turns if turn.answers]
        cost = median(costs) if costs else None
        return {"ops_per_second": median(rates), "spread": spread(rates), "cpu_us_each": cost}


def _measurable(contenders: list[Contender]) -> list[Contender]:
    return [each for each in contenders if not each.lacks]


def _size_ratio(our: Contender, peer: Contender, bits: int) -> str:
    return f"{our.name} / {peer.name}, {bits} bits"


def size_goals(plan: BenchPlan) -> list[Goal]:
    """Return the goals of `by_key_size`."""
    goals = []
    for our in plan.ours_and_micron:
        for bits, goal in (OPENSSL_GOALS if our in plan.ours else MICRON_GOALS).items():
            ratios = [_size_ratio(our, peer, bits) for peer in plan.openssl]
            lacks = our.absence or missing_peer(plan.libraries, plan.machine, goal.oldest)
            bound = goal.with_ifma if plan.machine.ifma else goal.without
            goals.append(Goal(ratios, bound, lacks=lacks))
    for our, (bits, bound) in product(plan.ours, MBEDTLS_GOALS.items()):
        lacks = our.absence or plan.mbedtls.absence
        goals.append(Goal([_size_ratio(our, plan.mbedtls, bits)], bound, lacks=lacks))
    return goals


def by_key_size(plan: BenchPlan) -> Figures:
    """Time every contender on one thread, at each key size."""
    figures, rows = Figures(), []
    for bits in KEY_SIZES:
        plan.progress(f"RSA-{bits}")
        keys = LabKeys.generate(bits)
        services = {(each.name, bits): (each.start(keys), 1) for each in _measurable(plan.everyone)}
        race = _Race(plan, figures, keys, services)
        for each in plan.everyone:
            rows.append({"bits": bits, "service": each.name, **race.cells(each.name, bits)})
            if each.name in MIMOSA_RATES:
                rows[-1]["mimosa_paper"] = MIMOSA_RATES[each.name][bits]
        for our, peer in product(plan.all_of_ours, plan.peers):
            figures.compare(
                _size_ratio(our, peer, bits),
                race.rates(our.name, bits),
                race.rates(peer.name, bits),
                per_cpu_second=(race.yields(our.name, bits), race.yields(peer.name, bits)),
            )
    note = (
        "One thread, through the socket, with the default splits of `pudica serve`. "
        "The paper's figures are theirs, not ours: "
        "Mimosa with and without TSX, on all four cores of an i7-4770S (Table I)."
    )
    figures.tables.append(Table("key_sizes", "Operations by key size", rows, note))
    return figures


def _threads_ratio(service: Contender, count: int) -> str:
    return f"{service.name}, {count} threads / 1"


def thread_goals(plan: BenchPlan) -> list[Goal]:
    """Return the goals of `by_threads`."""
    return [
        Goal(
            [_threads_ratio(our, count)],
            bound,
            lacks=our.absence or (f"needs {count} CPUs" if plan.cpus < count else ""),
        )
        for our in plan.ours
        for count, bound in THREAD_GOALS.items()
    ]


def by_threads(plan: BenchPlan) -> Figures:
    """Time every contender from one thread up to one for each CPU."""
    counts = sorted({1 << power for power in range(plan.cpus.bit_length())} | {plan.cpus})
    services = {
        (each.name, count): (each.start(plan.keys, count), count)
        for each in _measurable(plan.everyone)
        for count in counts
    }
    figures, rows = Figures(), []
    race = _Race(plan, figures, plan.keys, services, FRUGAL)
    for each in plan.everyone:
        for count in counts:
            rows.append({"service": each.name, "threads": count, **race.cells(each.name, count)})
            # The peers' ratios show what the machine allows: two CPUs may be one core.
            if count > 1:
                figures.compare(
                    _threads_ratio(each, count),
                    race.rates(each.name, count),
                    race.rates(each.name, 1),
                )
    note = (
        "RSA-2048 and the default splits. The client shares the CPUs. In the Mimosa paper "
        "(Figure 3), Mimosa, its twin and PolarSSL perform alike at every level."
    )
    figures.tables.append(Table("threads", "Operations by threads", rows, note))
    return figures


def _splits_ratio(our: Contender, count: int) -> str:
    return f"{our.name}, time of {count} splits / 1"


def split_goals(plan: BenchPlan) -> list[Goal]:
    """Return the goals of `by_splits`."""
    return [
        Goal([_splits_ratio(our, count)], bound, is_cost=True, lacks=our.absence)
        for our in plan.ours
        for count, bound in SPLIT_GOALS.items()
    ]


def by_splits(plan: BenchPlan) -> Figures:
    """Time our services with an operation split into more and more transactions."""
    counts = (1, DEFAULT_SPLITS, 128, 256)
    services = {
        (our.name, count): (our.start(plan.keys, splits=count or None), 1)
        for our in _measurable(plan.ours)
        for count in ((*counts, ADAPTIVE) if our.name == PEAPODS.name else counts)
    }
    figures, rows = Figures(), []
    race = _Race(plan, figures, plan.keys, services)
    for our in plan.ours:
        for count in counts:
            rows.append({"service": our.name, "splits": count, **race.cells(our.name, count)})
            if our is plan.ours[-1] and count in PEAPODS_RATES:
                rows[-1]["peapods_paper"] = PEAPODS_RATES[count]
        for count in counts[1:]:
            figures.compare(
                _splits_ratio(our, count),
                race.rates(our.name, 1),
                race.rates(our.name, count),
                is_cost=True,
            )
    if adaptive := race.rates(PEAPODS.name, ADAPTIVE):
        rows.append({"service": PEAPODS.name, "splits": None, **race.cells(PEAPODS.name, ADAPTIVE)})
        name = f"{PEAPODS.name} with its own splits / {NOTSX.name} unsplit"
        figures.compare(name, adaptive, race.rates(NOTSX.name, 1))
    note = (
        "RSA-2048 on one thread; where no splits are given, the service fits them to its aborts. "
        "The paper's figures are theirs, not ours: four threads of an "
        "i7-4770S, where plain PolarSSL made 391, so they lost 12.8% and 10.0% (section 6.1)."
    )
    figures.tables.append(Table("splits", "Operations by splits", rows, note))
    return figures
