"""From the verdicts of cases to the verdict of a run, and to its exit code."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pudica.reports.report import Case, Report, Verdict
from pudica.targets.host.evidence import Evidence

EXIT_CODES = {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.INCONCLUSIVE: 3}
EXIT_BAD_INPUT = 2


def cut_off(report: Report, cause: str) -> Report:
    """What has failed stays failed. Nothing else can be said of a run that did not end."""
    verdict = Verdict.FAIL if report.verdict is Verdict.FAIL else Verdict.INCONCLUSIVE
    finished = f"finished: {_tally(report.cases)}" if report.cases else "no case had finished"
    return replace(report, verdict=verdict, reason=f"{cause} ({finished})", complete=False)


def _tally(cases: Sequence[Case]) -> str:
    counts = Counter(case.verdict for case in cases)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])


def judge_run(
    cases: Sequence[Case], strict: bool = True, require_native: bool = False
) -> tuple[Verdict, str]:
    """The run's verdict and its reason. Only if it is not `strict` can it pass with a skip."""
    counts, tally = Counter(case.verdict for case in cases), _tally(cases)
    if counts[Verdict.FAIL]:
        return Verdict.FAIL, tally
    if counts[Verdict.INCONCLUSIVE] or (strict and counts[Verdict.SKIPPED]):
        return Verdict.INCONCLUSIVE, tally
    if not counts[Verdict.PASS]:
        return Verdict.INCONCLUSIVE, f"no case passed ({tally})"
    indirect = {case.evidence for case in cases} - {Evidence.NATIVE}
    if require_native and (indirect or counts[Verdict.SKIPPED]):
        cause = f"some is {' or '.join(sorted(indirect))}" if indirect else "a case was skipped"
        return Verdict.INCONCLUSIVE, f"native evidence was required, but {cause} ({tally})"
    return Verdict.PASS, tally
