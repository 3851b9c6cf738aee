"""`pudica bench`: measures the service's speed, or what a protection costs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pudica.lab.commands.common import Json, Out, checkpoint, finish, prepare_folder, progress


class Part(StrEnum):
    """The parts of the benchmark, in the order in which they run."""

    SIZES = "sizes"
    THREADS = "threads"
    SPLITS = "splits"
    HTTPS = "https"
    NEIGHBOUR = "neighbour"
    SOAK = "soak"
    XOMOS = "xomos"
    MEMORY = "memory"
    REDIS = "redis"
    PUBSUB = "pubsub"


def bench(
    part: Annotated[
        list[Part] | None,
        typer.Option(
            help="Only this part. Repeatable; by default sizes to neighbour, or with "
            "--under memory, redis and pubsub."
        ),
    ] = None,
    under: Annotated[
        str | None,
        typer.Option(metavar="CMD", help="Run each workload plain and under this launcher."),
    ] = None,
    loopback: Annotated[
        bool,
        typer.Option(
            "--loopback", help="Reach workloads by TCP, for a launcher that has no unix sockets."
        ),
    ] = False,
    libcrypto: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="Also time this OpenSSL: a libcrypto.so, or where it is installed. Repeatable.",
        ),
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, max=1000, help="Turns for each service.")] = 9,
    soak_seconds: Annotated[int, typer.Option(min=1, max=86400, help="Length of the soak.")] = 60,
    baseline: Annotated[
        Path | None, typer.Option(metavar="REPORT", help="Fail if a ratio is worse than in REPORT.")
    ] = None,
    tolerance: Annotated[
        int, typer.Option(min=0, max=99, metavar="PERCENT", help="How much worse it may be.")
    ] = 10,
    as_json: Json = False,
    out: Out = None,
) -> None:
    """Measure the service's speed, beside OpenSSL and Mbed TLS, or what a protection costs."""
    from pudica.lab.bench.benchmark import Benchmark

    benchmark = Benchmark(
        part or (), libcrypto or (), rounds, soak_seconds, baseline, tolerance, under, loopback
    )
    prepare_folder(out, as_json)
    finish(benchmark.run(progress, checkpoint), as_json, out)
