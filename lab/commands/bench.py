"""`pudica bench`: measures the service's speed."""

import tempfile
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


def bench(
    part: Annotated[
        list[Part] | None, typer.Option(help="Only this part. Repeatable; by default all but soak.")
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
    """Measure the service's speed, beside OpenSSL and Mbed TLS and behind web servers."""
    from pudica.lab.bench.baseline import Baseline
    from pudica.lab.bench.plan import BenchPlan
    from pudica.lab.bench.runner import run_bench
    from pudica.targets.host.machine import this_machine

    parts = [each.value for each in Part if (each in part if part else each is not Part.SOAK)]
    earlier = Baseline.load(baseline, parts, tolerance / 100) if baseline else None
    prepare_folder(out, as_json)
    with tempfile.TemporaryDirectory(prefix="pudica-") as folder:
        plan = BenchPlan(this_machine(), Path(folder), rounds, soak_seconds, progress)
        report = run_bench(plan, parts, bool(part), earlier, checkpoint)
    finish(report, as_json, out)
