"""Shows that the generator is not the limit: its highest rate, beside redis-benchmark's."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pudica.lab.bench.cost.generator import Generator
from pudica.lab.bench.cost.server import Server, redis_server
from pudica.lab.bench.cost.stage import BenchSide, Stage
from pudica.lab.bench.figures import Figures, interleave, median, spread
from pudica.lab.bench.goals import Goal
from pudica.lab.bench.plan import BenchPlan
from pudica.lab.bench.programs import find_program, running
from pudica.targets.host.compiling import MissingPackageError
from pudica.validators.common.table import Row, Table

OURS, PEER, BOUND = "generator", "redis-benchmark", 0.8
RECORDS = 10_000
CONNECTIONS, PIPELINE = 8, 512  # as the generator has at most


class _Command(NamedTuple):
    words: list[str]
    read_percent: int
    requests: int  # whole pipelines, as redis-benchmark sends no less


# The reads come first: the generator would not accept what redis-benchmark writes.
COMMANDS = {
    "HGETALL": _Command(["user:__rand_int__"], 100, 32 * 1024),
    "HSET": _Command(["user:__rand_int__", "field0", 100 * "x"], 0, 128 * 1024),
}


def _ratio_name(command: str) -> str:
    return f"{OURS} / {PEER}, {command}"


def _find_peer() -> str:
    return find_program(PEER, "redis-tools")


def generator_goals(_: BenchPlan) -> list[Goal]:
    """Return the goal for each of workload A's commands."""
    lacks = ""
    try:
        _find_peer()
    except MissingPackageError as error:
        lacks = str(error)
    return [Goal([_ratio_name(command)], BOUND, lacks=lacks) for command in COMMANDS]


def _peer_rate(stage: Stage, server: Server, name: str) -> float:
    options = {"s": server.address, "c": CONNECTIONS, "P": PIPELINE, "r": RECORDS}
    options["n"] = COMMANDS[name].requests
    argv = [_find_peer(), "--csv", *(w for k, v in options.items() for w in (f"-{k}", str(v)))]
    with running([*argv, name, *COMMANDS[name].words], stage.folder / "peer.log") as peer:
        if not (found := re.search(rf'^"{name}[^"]*","([\d.]+)"', peer.output(), re.M)):
            raise peer.failure("gave no rate")
    return float(found[1])


def _our_rate(generator: Generator, server: Server, name: str) -> float:
    load = "use", RECORDS, COMMANDS[name].read_percent, "uniform"
    return generator.drive(server, load, COMMANDS[name].requests).per_second


def compare_with_peer(stage: Stage, generator: Generator, figures: Figures) -> None:
    """Add the two clients' rates on a plain server to the figures, if the peer is installed."""
    if generator_goals(stage.plan)[0].lacks:
        return
    rows: list[Row] = []
    with redis_server(stage, BenchSide.PLAIN, loopback=False) as server:
        generator.drive(server, ("insert", 0), RECORDS)
        for name in COMMANDS:
            turns: dict[str, Callable[[], float]] = {
                OURS: partial(_our_rate, generator, server, name),
                PEER: partial(_peer_rate, stage, server, name),
            }
            rates = interleave(turns, stage.plan.rounds)
            figures.compare(_ratio_name(name), rates[OURS], rates[PEER])
            rows += [
                {"command": name, "client": who, "per_second": median(each), "spread": spread(each)}
                for who, each in rates.items()
            ]
    note = (
        f"Both flat out on a plain server, with uniform keys and {CONNECTIONS} connections of "
        f"up to {PIPELINE} requests. The generator also checks every reply."
    )
    figures.tables.append(Table("generator", "The load generator's highest rate", rows, note))
