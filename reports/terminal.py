"""The report for a terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pudica.reports.report import Case, Report, Verdict
from pudica.reports.text import printable
from pudica.targets.evidence import Evidence

STYLES = {
    Verdict.PASS: "bold green",
    Verdict.FAIL: "bold red",
    Verdict.EXPOSED: "magenta",
    Verdict.INCONCLUSIVE: "bold yellow",
    Verdict.SKIPPED: "dim",
}
MODEL_NOTE = (
    "model: the transactions ran in Pudica's RTM model, not on hardware. It assumes secrecy "
    "inside a transaction and tests everything around it."
)


def _verdict(verdict: Verdict) -> tuple[str, str]:
    return (verdict.value, STYLES[verdict])


def _rates(report: Report, target: str) -> str:
    rows = [row for row in report.throughput if row.target == target]
    return ", ".join(f"{row.ops_per_second:,.0f}" for row in rows) or "-"


def _grid(report: Report) -> Table:
    attacks = list(dict.fromkeys(case.attack for case in report.cases))
    cases = {(case.target, case.attack): case for case in report.cases}
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in ("target", *attacks):
        table.add_column(heading, overflow="fold")
    if report.throughput:
        table.add_column("ops/s", justify="right")
    for target in dict.fromkeys(case.target for case in report.cases):
        cells = [Text(printable(target))]
        for case in (cases.get((target, attack)) for attack in attacks):
            cells.append(
                Text.assemble(_verdict(case.verdict), f" {case.evidence}") if case else Text("-")
            )
        table.add_row(*cells, *([_rates(report, target)] if report.throughput else []))
    return table


def _case_line(case: Case) -> Text:
    title = printable(f"{case.target}, {case.attack}: ")
    return Text.assemble((title, "bold"), _verdict(case.verdict), f": {printable(case.reason)}")


def _print_run(console: Console, report: Report) -> None:
    console.print(_grid(report))
    console.print()
    for case in report.cases:
        console.print(_case_line(case), soft_wrap=True)
    console.print()
    if report.throughput:
        row = report.throughput[0]
        console.print(f"ops/s: RSA-{row.bits} through the socket, {row.threads} thread, native.")
    if any(case.evidence is Evidence.MODEL for case in report.cases):
        console.print(MODEL_NOTE, soft_wrap=True)


def print_report(report: Report) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    _print_run(console, report)
    verdict = (report.verdict.upper(), STYLES[report.verdict])
    console.print(Text.assemble(verdict, f": {printable(report.reason)}"), soft_wrap=True)
