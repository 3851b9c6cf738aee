"""The report for a terminal."""

from io import StringIO

from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from pudica.reports.caveats import MODEL_NOTE, left_out
from pudica.reports.headline import verdict_reason, verdict_title
from pudica.reports.leaks import failing_leaks
from pudica.reports.report import Case, Report
from pudica.reports.tables import print_tables, tables_of
from pudica.reports.text import printable
from pudica.reports.verdict import Verdict
from pudica.targets.host.evidence import Evidence

SHOWN_FINDINGS, SHOWN_GAPS = 25, 5
STYLES = {
    Verdict.PASS: "bold green",
    Verdict.FAIL: "bold red",
    Verdict.EXPOSED: "magenta",
    Verdict.INCONCLUSIVE: "bold yellow",
    Verdict.SKIPPED: "dim",
}
PARTIAL_STYLE = "bold cyan"


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Raise the error. Rich would exit with 1, which reads as the verdict "fail"."""
        raise BrokenPipeError


def _verdict(verdict: Verdict) -> tuple[str, str]:
    return (verdict.value, STYLES[verdict])


def _grid(report: Report, width: int) -> Group:
    """Return the verdicts, with a row for each target and a column for each attack.

    Attacks that do not fit side by side go into further tables.
    """
    cells = {
        (case.target, case.attack): Text.assemble(_verdict(case.verdict), f" {case.evidence}")
        for case in report.cases
    }
    targets = list(dict.fromkeys(target for target, _ in cells))
    room = width - max(map(len, ["target", *targets]))
    groups: list[list[str]] = []
    used = room
    for attack in dict.fromkeys(attack for _, attack in cells):
        needed = 2 + max(len(attack), *(len(cells.get((t, attack), "")) for t in targets))
        if used + needed > room:
            groups.append([])
            used = 0
        groups[-1].append(attack)
        used += needed
    parts: list[Table | str] = []
    for attacks in groups:
        table = Table(box=None, pad_edge=False, header_style="bold")
        for heading in ("target", *attacks):
            table.add_column(Text(printable(heading)), overflow="fold")
        for target in targets:
            if any((target, attack) in cells for attack in attacks):
                row = (cells.get((target, attack), Text("-")) for attack in attacks)
                table.add_row(Text(printable(target)), *row)
        parts += [table, ""]
    return Group(*parts[:-1])


def _case_line(case: Case) -> Text:
    title = printable(f"{case.title}: ")
    return Text.assemble((title, "bold"), _verdict(case.verdict), f": {printable(case.reason)}")


def _print_run(console: Console, report: Report) -> None:
    console.print(_grid(report, console.width))
    console.print()
    for case in report.cases:
        console.print(_case_line(case), soft_wrap=True)
    console.print()


def _print_findings(console: Console, case: Case) -> None:
    """Print one line for each kind of copy, with the offset of the longest and the key's name."""
    leaks = failing_leaks(case)
    for leak in sorted(leaks[:SHOWN_FINDINGS], key=lambda leak: leak.first.offset):
        first = leak.first
        capture = f"{first.capture}: " if first.capture not in ("", case.target) else ""
        key = f"  [{first.key}]" if first.key else ""
        console.print(printable(f"{first.offset:#12x}  {capture}{leak}{key}"), soft_wrap=True)
    if len(leaks) > SHOWN_FINDINGS:
        console.print(f"  and {len(leaks) - SHOWN_FINDINGS:,} more kinds of copy; see --json")


def _print_gaps(console: Console, case: Case) -> None:
    gaps = left_out(case)
    for gap in gaps[:SHOWN_GAPS]:
        console.print(printable(f"  left out: {gap}"), soft_wrap=True, style="dim")
    if len(gaps) > SHOWN_GAPS:
        console.print(f"  and {len(gaps) - SHOWN_GAPS} more kinds of gap", style="dim")


def _print_searches(console: Console, report: Report) -> None:
    for case in report.cases:
        console.print(_case_line(case), soft_wrap=True)
        _print_findings(console, case)
        _print_gaps(console, case)
    if report.verdict is Verdict.PASS:
        console.print(f"A pass covers {printable(report.cases[0].limits)}.", soft_wrap=True)


def report_text(report: Report, width: int = 100) -> str:
    """Return what `print_report` prints, as a string."""
    text = StringIO()
    print_report(report, text, width)
    return text.getvalue().rstrip()


def print_report(report: Report, file: StringIO | None = None, width: int | None = None) -> None:
    """Print the cases, the figures, the notes and last the verdict, by default on stdout."""
    console = _Console(file=file, width=width, highlight=False, markup=False, emoji=False)
    if report.cases:
        (_print_searches if report.is_search else _print_run)(console, report)
    print_tables(console, tables_of(report))
    if any(case.evidence is Evidence.MODEL for case in report.cases):
        console.print(f"model: {MODEL_NOTE}", soft_wrap=True)
    for note in report.notes:
        console.print(printable(note), soft_wrap=True)
    style = PARTIAL_STYLE if report.is_partial_pass else STYLES[report.verdict]
    reason = f": {printable(verdict_reason(report))}"
    console.print(Text.assemble((verdict_title(report), style), reason), soft_wrap=True)
