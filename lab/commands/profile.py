"""`pudica profile`: counts the service's transactions and aborts."""

import math
from typing import Annotated

import typer

from pudica.lab.commands.common import Json, Out, finish, prepare_folder, progress
from pudica.targets.host.cache_loads import CacheLoad
from pudica.targets.protocol.limits import DEFAULT_SPLITS, MAX_SPLITS
from pudica.validators.errors import InputError

PER_MILLION = "for each million instructions, in the model."


def profile(
    bits: Annotated[int, typer.Option(help="Key size: 1024, 2048, 3072 or 4096.")] = 2048,
    splits: Annotated[
        int, typer.Option(min=1, max=MAX_SPLITS, help="Transactions for each operation.")
    ] = DEFAULT_SPLITS,
    seconds: Annotated[float, typer.Option(min=0.1, max=300, help="Of each pass of perf.")] = 2,
    load: Annotated[CacheLoad | None, typer.Option(help="Run this load beside perf.")] = None,
    interrupts: Annotated[
        float, typer.Option(min=0, max=10_000, help=f"Interrupts {PER_MILLION}")
    ] = 0.1,
    evictions: Annotated[
        float, typer.Option(min=0, max=10_000, help=f"Evictions {PER_MILLION}")
    ] = 0.1,
    seed: Annotated[int | None, typer.Option(min=0, help="For the model's aborts.")] = None,
    as_json: Json = False,
    out: Out = None,
) -> None:
    """Count the service's transactions and aborts, and show where it aborts."""
    from dataclasses import replace

    from pudica.lab.profile.profiler import Choices, Profiler
    from pudica.lab.run.settings import Settings
    from pudica.targets.host.machine import this_machine
    from pudica.targets.keys.wrapping import check_key_size
    from pudica.targets.replica.disturbance import Cause

    check_key_size(bits)
    if math.isnan(seconds + interrupts + evictions):
        raise InputError("--seconds, --interrupts and --evictions take numbers")
    settings = Settings(bits, splits)
    choices = Choices(seconds, load, {Cause.INTERRUPT: interrupts, Cause.EVICTION: evictions})
    prepare_folder(out, as_json)
    settings = settings if seed is None else replace(settings, seed=seed)
    finish(Profiler(settings, choices, this_machine(), progress).run(), as_json, out)
