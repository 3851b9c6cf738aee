"""What changed between two runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pudica.reports.leaks import Leak, leaks_of
from pudica.reports.report import Case, Report
from pudica.reports.verdict import Verdict
from pudica.validators.common.table import Row, Table

CHANGES, VERDICTS = "changes", "verdict_changes"
STATES = NEW, FIXED, UNCHANGED, UNCHECKED = "new", "fixed", "unchanged", "unchecked"


def _rules_out(case: Case) -> bool:
    """Whether a finding that the case does not list is really gone. An attack stops at a leak."""
    whole = len(case.findings) == case.finding_count
    searched_all = case.verdict is Verdict.FAIL and case.details.get("doubts") == []
    return whole and (case.verdict is Verdict.PASS or searched_all)


def _found(cases: Sequence[Case]) -> dict[tuple[str, ...], tuple[str, Case]]:
    """Return the text and the case of each finding, by its identity.

    What an exposed target leaks, and where, is a matter of timing; so it counts once.
    """
    found: dict[tuple[str, ...], tuple[str, Case]] = {}
    for case in cases:
        leaks: list[Leak] = [] if case.verdict is Verdict.EXPOSED else leaks_of(case)
        for leak in leaks:
            text = f"{leak} (allowed)" if leak.first.allowed else str(leak)
            found.setdefault(leak.identity, (text, case))
        if not leaks and case.verdict in (Verdict.EXPOSED, Verdict.FAIL):
            found[(case.verdict,)] = (f"{case.verdict}: {case.reason}", case)
    return found


def _changes(before: Sequence[Case], after: Sequence[Case]) -> Iterator[Row]:
    old, new = _found(before), _found(after)
    gone = FIXED if after and all(map(_rules_out, after)) else UNCHECKED
    for identity, (text, case) in (old | new).items():
        state = gone if identity not in new else UNCHANGED if identity in old else NEW
        yield {"change": state, "target": case.target, "attack": case.attack, "finding": text}


def _verdicts(cases: Sequence[Case]) -> str:
    return ", ".join(f"{case.verdict} ({case.evidence})" for case in cases) or "not run"


def compare(earlier: Report, later: Report) -> Report:
    """Return the later report, with tables of how its findings and verdicts have changed.

    Each finding is new, fixed, unchanged or unchecked.
    """
    # Dumps are named by pid or by date, so a single one is taken for the other's successor.
    single = all(each.command == "scan" and len(each.cases) == 1 for each in (earlier, later))
    pairs: dict[tuple[str, str], tuple[list[Case], list[Case]]] = defaultdict(lambda: ([], []))
    for side, report in ((1, later), (0, earlier)):
        for case in report.cases:
            pairs[later.cases[0].target if single else case.target, case.attack][side].append(case)
    rows = [row for before, after in pairs.values() for row in _changes(before, after)]
    rows.sort(key=lambda row: STATES.index(str(row["change"])))
    counts = Counter(row["change"] for row in rows)
    note = ", ".join(f"{counts[state]} {state}" for state in STATES) + "."
    if counts[UNCHECKED]:
        note += " Unchecked findings were not seen again, but this run cannot rule them out."
    title = f"Findings since the run of {earlier.started or 'an unknown date'}"
    tables = [Table(CHANGES, title, rows, note)]
    moved: list[Row] = [
        {"target": target, "attack": attack, "before": _verdicts(before), "now": _verdicts(after)}
        for (target, attack), (before, after) in pairs.items()
        if _verdicts(before) != _verdicts(after)
    ]
    if moved:
        tables.append(Table(VERDICTS, "Verdicts that changed", moved))
    own = [table for table in later.tables if table.name not in (CHANGES, VERDICTS)]
    return replace(later, tables=own + tables)
