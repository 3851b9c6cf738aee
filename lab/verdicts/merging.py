"""One report from the reports of cases that ran apart, perhaps on other machines."""

from collections.abc import Sequence
from dataclasses import replace

from pudica.lab.run.settings import Settings
from pudica.lab.verdicts.run import judge_run
from pudica.reports.report import WORST_FIRST, Case, Report, Verdict
from pudica.targets.host.identity import machine_identity


def _rank(each: Case | Report) -> int:
    return WORST_FIRST.index(each.verdict)


def merge(command: str, parts: Sequence[Report], settings: Settings) -> Report:
    """A control may have run beside several cases. The worst of its verdicts stands."""
    here: dict[str, object] = dict(machine_identity())
    machine = next((part.machine for part in parts if part.machine), here)
    kept: dict[tuple[str, str], Case] = {}
    elsewhere = []
    for part in parts:
        other = {k: v for k, v in part.machine.items() if machine.get(k, v) != v}
        for case in part.cases:
            case = replace(case, details=case.details | {"machine": other}) if other else case
            kept[case.target, case.attack] = min(
                kept.get((case.target, case.attack), case), case, key=_rank
            )
        if other and (part.cases or part.throughput):
            what = ", ".join(dict.fromkeys(f"{c.target}/{c.attack}" for c in part.cases))
            differences = ", ".join(f"{name}: {value}" for name, value in other.items())
            elsewhere.append(f"{what or 'The timing'} ran on another machine ({differences}).")
    targets = list(dict.fromkeys(target for target, _ in kept))
    cases = sorted(kept.values(), key=lambda case: targets.index(case.target))
    lab_cases = [case for part in parts if not part.is_search for case in part.cases]
    # Users may skip tests of their own, but none of the lab's cases.
    strict = settings.named or any(case.verdict is Verdict.SKIPPED for case in lab_cases)
    claims = dict.fromkeys(claim for part in parts for claim in part.not_run)
    report = Report(
        command,
        *judge_run(cases, strict, settings.require_native),
        machine,
        cases,
        [row for part in parts for row in part.throughput],
        notes=elsewhere,
        tables=[table for part in parts for table in part.tables],
        not_run=[claim for claim in claims if (claim.target, claim.attack) not in kept],
    )
    # One lab case alone is no run: a control is only ever exposed. The other parts are whole.
    for part in (part for part in parts if part.is_search or not part.cases):
        if part.verdict is not Verdict.PASS and _rank(part) < _rank(report):
            report = replace(report, verdict=part.verdict, reason=f"{report.reason}; {part.reason}")
    return report
