"""Holds a saved report's pass against its content, which catches damage and careless edits."""

from pudica.reports.report import Report
from pudica.reports.verdict import Verdict

NO_OBSTACLE = (Verdict.PASS, Verdict.EXPOSED, Verdict.SKIPPED)
FIGURES_ALONE = ("profile", "defects")  # the commands that pass without a case


def against_a_pass(report: Report) -> str:
    """Return something in the report that no run that passed can hold, or nothing."""
    if not report.complete or report.unfinished:
        return "the run did not finish"
    for case in report.cases:
        allowed = (Verdict.PASS,) if report.is_search else NO_OBSTACLE
        if case.verdict not in allowed:
            return f"the verdict of {case.title} is {case.verdict}"
        found = case.finding_count or case.findings or case.exposures
        excused = case.findings and all(finding.allowed for finding in case.findings)
        if case.verdict is Verdict.PASS and found and not excused:
            return f"{case.title} has findings"
    passed = any(case.verdict is Verdict.PASS for case in report.cases)
    figures_alone = report.command in FIGURES_ALONE and report.tables
    return "" if passed or figures_alone else "no case passed"
