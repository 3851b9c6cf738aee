"""A run's verdict in words, the same in every format."""

from collections import defaultdict

from pudica.reports.report import Report
from pudica.reports.verdict import Verdict
from pudica.reports.wording import outcome_words


def verdict_title(report: Report) -> str:
    """Return the verdict in capitals: "PASS", "PARTIAL PASS", "FAIL" or "INCONCLUSIVE"."""
    return "PARTIAL PASS" if report.is_partial_pass else report.verdict.upper()


def verdict_reason(report: Report) -> str:
    """Return what follows the title: what a leak means, or the claims that were not tested."""
    failed = [case for case in report.cases if case.verdict is Verdict.FAIL]
    if exposures := [exposure for case in failed for exposure in case.exposures]:
        tally = f" ({report.reason})" if report.complete else f"; {report.reason}"
        return outcome_words(exposures) + tally
    if not report.is_partial_pass:
        return report.reason
    attacks = defaultdict(list)
    for claim in report.not_run:
        attacks[claim.target].append(claim.attack)
    missed = ", ".join(f"{target} ({', '.join(names)})" for target, names in attacks.items())
    return f"{report.reason}; not run: {missed}"


def verdict_line(report: Report) -> str:
    """Return the title and the reason together."""
    return f"{verdict_title(report)}: {verdict_reason(report)}"
