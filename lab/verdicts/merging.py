"""The plugin's verdicts: one report from the reports of cases that ran apart."""

from collections.abc import Sequence
from dataclasses import replace

from pudica.lab.verdicts.rule import Grounds, Proof, Waived, inconclusive, skipped
from pudica.lab.verdicts.run import judge_run
from pudica.reports.report import Case, Report
from pudica.reports.verdict import WORST_FIRST, Verdict
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.identity import machine_identity


def _rank(each: Case | Report) -> int:
    return WORST_FIRST.index(each.verdict)


def merge(
    command: str, parts: Sequence[Report], named: bool = False, require_native: bool = False
) -> Report:
    """Join the parts, and judge the whole. Cases that were `named` may not be skipped.

    A control may have run beside several cases. The worst of its verdicts stands.
    Where the parts come from several machines, each case says what sets its own apart.
    """
    here: dict[str, object] = dict(machine_identity())
    machine = next((part.machine for part in parts if part.machine), here)
    kept: dict[tuple[str, str], Case] = {}
    elsewhere = []
    differing = {k for part in parts for k, v in part.machine.items() if machine.get(k, v) != v}
    for part in parts:
        own = {k: v for k, v in part.machine.items() if k in differing}
        other = {k: v for k, v in own.items() if machine[k] != v}
        for case in part.cases:
            case = replace(case, details=case.details | {"machine": own}) if own else case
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
    strict = named or any(case.verdict is Verdict.SKIPPED for case in lab_cases)
    claims = dict.fromkeys(claim for part in parts for claim in part.not_run)
    report = Report(
        command,
        *judge_run(cases, strict, require_native),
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


def demanding_a_lab_case(report: Report, parts: Sequence[Report]) -> Report:
    """Judge a pass again where the lab's cases were asked for: a user's checks cannot stand in."""
    if not report.has_passed:
        return report
    passed = any(case.has_passed for part in parts if not part.is_search for case in part.cases)
    none = f"the lab's cases were asked for, but none of them passed ({report.reason})"
    verdict, reason = Grounds(
        success=report.reason, work=[Proof(passed, none)], controls=Waived("each case has its own")
    ).judge()
    return replace(report, verdict=verdict, reason=reason)


def neutral_part(
    command: str, reason: str, machine: dict[str, object], cases: list[Case]
) -> Report:
    """Return a part that leaves the verdict to the others. Merged alone, it is inconclusive."""
    left = Waived("`merge` passes only if some case has passed")
    return Report(
        command, *Grounds(success=reason, work=left, controls=left).judge(), machine, cases
    )


def part_for_ended_test(was_skipped: bool) -> Report:
    """Return what stands for the checks that a test did not get to, or did not accept."""
    if was_skipped:
        verdict, reason = skipped("pytest skipped the test")
        return neutral_part(
            "check", reason, {}, [Case("", "check", verdict, Evidence.NATIVE, reason)]
        )
    verdict, reason = inconclusive("the test failed, and may not have made all its checks")
    return Report(
        "check", verdict, reason, {}, [Case("", "check", verdict, Evidence.NATIVE, reason)]
    )


def is_sound_part(part: Report, require_native: bool) -> bool:
    """Return whether the test of one lab case, or of the timing, has nothing against it."""
    verdicts = {case.verdict for case in part.cases} or {part.verdict}
    is_native = all(case.evidence is Evidence.NATIVE for case in part.cases)
    return verdicts <= {Verdict.PASS, Verdict.EXPOSED} and (is_native or not require_native)
