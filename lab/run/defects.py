"""Attacks the seeded defects, and tells which attack catches which."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pudica.attacks.base import Attack
from pudica.lab.run.catalogue import all_attacks, pick
from pudica.lab.run.runner import Runner
from pudica.lab.run.settings import Settings
from pudica.lab.verdicts.defects import catches, judge_defects
from pudica.reports.report import Case, Report
from pudica.targets.defects import Defect, defective_target
from pudica.targets.keys.keysource import KeySource
from pudica.targets.keys.wrapping import check_key_size
from pudica.validators.common.table import Row, Table

USUAL_ATTACKS = ("live-read", "over-read", "core-dump", "sweep", "tamper", "residue", "eviction")
STALL_SECONDS = 5.0  # some defects keep every transaction from committing
NOTE = (
    "A cell names the kinds of problem found: `copy` is key bytes, and `dependence` is the "
    "comparison of runs. `none` is the same build without a defect."
)


def attacks_named(names: Sequence[str]) -> list[Attack]:
    """Return the named ones of the usual attacks on defects, or all of those if none is named."""
    known = all_attacks()
    return pick({name: known[name] for name in USUAL_ATTACKS}, names or USUAL_ATTACKS, "attack")


def runner_for(
    bits: int,
    progress: Callable[[str], None],
    keys: KeySource | None = None,
    seed: int | None = None,
) -> Runner:
    """Return a runner for defective builds: it times nothing, and soon gives up on a stall."""
    check_key_size(bits)
    settings = Settings(
        bits, named=True, throughput=False, stall_seconds=STALL_SECONDS, keys=keys or KeySource()
    )
    return Runner(settings if seed is None else replace(settings, seed=seed), progress=progress)


def _cell(case: Case) -> str:
    if catches([case]):
        return ", ".join(sorted({finding.problem for finding in case.findings})) or "wrong result"
    return "-" if case.has_passed else case.verdict


def attack_defects(
    defects: Sequence[Defect],
    attacks: Sequence[Attack],
    bits: int,
    progress: Callable[[str], None],
    keys: KeySource | None = None,
) -> Report:
    """Attack each defect and the sound build, and return a table of what caught what."""
    runner = runner_for(bits, progress, keys)
    targets = [defective_target(defect, progress) for defect in (None, *defects)]
    report = runner.run(targets, attacks)
    cases = {t.name: [case for case in report.cases if case.target == t.name] for t in targets}
    rows: list[Row] = [
        {"defect": name, **{case.attack: _cell(case) for case in own}}
        for name, own in cases.items()
    ]
    verdict, reason = judge_defects(cases.pop("none"), cases)
    caught = [
        min(failed, key=lambda case: case.attack != "sweep")
        for failed in map(catches, cases.values())
        if failed
    ]
    evidence = {
        f"{case.attack} ({case.evidence})": None for case in report.cases if case.target == "none"
    }
    return replace(
        report,
        command="defects",
        verdict=verdict,
        reason=reason,
        cases=[],
        not_run=[],  # the verdict is about the attacks, and vouches for no target
        tables=[
            Table("defects", "Seeded defects", rows, f"{NOTE} Evidence: {', '.join(evidence)}.")
        ],
        notes=[f"{case.title}: {case.reason}" for case in caught],
    )
