"""`pudica run`: attacks the lab's targets."""

from enum import StrEnum
from typing import Annotated

import typer

from pudica.lab.commands.common import Json, Out, checkpoint, finish, prepare_folder, progress
from pudica.targets.protocol.limits import DEFAULT_READS, MAX_JOBS, MAX_SPLITS


class Requirement(StrEnum):
    """What `--require` can demand of a run's evidence."""

    NATIVE = "native"


def run(
    target: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this target. Repeatable.")
    ] = None,
    attack: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this attack. Repeatable.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every case, also the slow ones.")
    ] = False,
    require: Annotated[
        Requirement | None, typer.Option(help="Pass only on evidence from the real CPU.")
    ] = None,
    bits: Annotated[int, typer.Option(help="Key size: 1024, 2048, 3072 or 4096.")] = 2048,
    splits: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_SPLITS,
            help="Transactions for each operation; by default, the target's own.",
        ),
    ] = None,
    reads: Annotated[
        int, typer.Option(min=1, max=1_000_000, help="How often devmem polls, at least.")
    ] = DEFAULT_READS,
    seed: Annotated[
        int | None, typer.Option(min=0, help="For attack timing and injected aborts, not for keys.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1, max=MAX_JOBS, help="Cases at once; by default, one for each core, within memory."
        ),
    ] = None,
    as_json: Json = False,
    out: Out = None,
) -> None:
    """Attack the RSA services under load; report verdicts and throughput."""
    from pudica.lab.run.plan import make_plan

    plan = make_plan(
        target or (), attack or (), everything, require is not None, bits, splits, reads, seed, jobs
    )
    prepare_folder(out, as_json)
    finish(plan.run(progress, checkpoint), as_json, out)
