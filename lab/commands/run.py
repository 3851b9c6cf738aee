from enum import StrEnum
from typing import Annotated

import typer

from pudica.lab.commands.common import Json, Out, finish, prepare_folder, tell
from pudica.targets.limits import DEFAULT_READS, MAX_SPLITS


class Requirement(StrEnum):
    NATIVE = "native"


def run(
    target: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this target. Repeatable.")
    ] = None,
    attack: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this attack. Repeatable.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every case; none may be skipped.")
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
    as_json: Json = False,
    out: Out = None,
) -> None:
    """Attack the RSA services under load; report verdicts and throughput."""
    from dataclasses import replace

    from pudica.lab.catalogue import all_attacks, all_targets, pick
    from pudica.lab.runner import Runner
    from pudica.lab.settings import Settings
    from pudica.targets.wrapping import check_key_size

    check_key_size(bits)
    known_targets, known_attacks = all_targets(), all_attacks()
    listed = [known for known in known_targets.values() if not known.control_only]
    usual = [each for each in known_attacks.values() if each.quick or everything]
    targets = pick(known_targets, target or (), "target") or listed
    # A target that no quick attack applies to gets the slow ones when it is named.
    if not all(any(one.variant_for(each.needs) for each in usual) for one in targets) and target:
        usual = list(known_attacks.values())
    attacks = pick(known_attacks, attack or (), "attack") or usual
    prepare_folder(out)
    named = bool(target or attack or everything)
    settings = Settings(bits, splits, reads, named=named, require_native=require is not None)
    runner = Runner(settings if seed is None else replace(settings, seed=seed), progress=tell)
    report = runner.run(targets, attacks)
    if not named:
        left_out = ", ".join(each.name for each in known_attacks.values() if not each.quick)
        note = f"Not run: {left_out}. `pudica run --all` builds a guest once, and runs them."
        report = replace(report, notes=[note])
    finish(report, as_json, out)
