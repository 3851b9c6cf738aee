"""From the verdicts of cases to the verdict of a run, and to its exit code."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pudica.lab.verdicts.rule import Grounds, Judgement, Proof, Waived, failed, inconclusive
from pudica.reports.report import Case, Report
from pudica.reports.verdict import Verdict
from pudica.targets.host.evidence import Evidence

EXIT_BAD_INPUT, EXIT_INCONCLUSIVE = 2, 3
_EXIT_CODES = {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.INCONCLUSIVE: EXIT_INCONCLUSIVE}


def exit_code(report: Report) -> int:
    return _EXIT_CODES[report.verdict]


def judge_run(
    cases: Sequence[Case], strict: bool = True, require_native: bool = False
) -> Judgement:
    """Judge a run by its cases. Only if it is not `strict` can it pass with a skipped one."""
    verdicts, tally = {case.verdict for case in cases}, _tally(cases)
    has_gap = Verdict.INCONCLUSIVE in verdicts or (strict and Verdict.SKIPPED in verdicts)
    work = [Proof(Verdict.PASS in verdicts, f"no case passed ({tally})")]
    if require_native:
        indirect = {case.evidence for case in cases} - {Evidence.NATIVE}
        cause = f"some is {' or '.join(sorted(indirect))}" if indirect else "a case was skipped"
        is_native = not indirect and Verdict.SKIPPED not in verdicts
        work.append(Proof(is_native, f"native evidence was required, but {cause} ({tally})"))
    return Grounds(
        success=tally,
        failure=tally if Verdict.FAIL in verdicts else "",
        gaps=[tally] if has_gap else [],
        work=work,
        controls=Waived("no case passes without its own"),
    ).judge()


def after_error(report: Report, reason: str, is_failure: bool = False) -> Report:
    """Return the report of a run that an error has spoilt. What has failed stays failed."""
    judge = failed if is_failure or report.verdict is Verdict.FAIL else inconclusive
    return replace(report, verdict=judge(reason).verdict, reason=reason)


def cut_off(report: Report, cause: str) -> Report:
    """Return the report of a run that did not end, which is never a pass."""
    finished = f"finished: {_tally(report.cases)}" if report.cases else "no case had finished"
    return replace(after_error(report, f"{cause} ({finished})"), complete=False)


def _tally(cases: Sequence[Case]) -> str:
    counts = Counter(case.verdict for case in cases)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
