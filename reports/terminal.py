"""The report for a terminal."""

from collections import Counter, defaultdict

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pudica.reports.report import Case, Report, Verdict
from pudica.reports.tables import print_tables
from pudica.reports.text import byte_count, counted, printable
from pudica.targets.evidence import Evidence
from pudica.validators.findings import Finding

SHOWN_FINDINGS, SHOWN_GAPS = 25, 5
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
    print_tables(console, [table for case in report.cases for table in case.tables] + report.tables)
    if report.throughput:
        row = report.throughput[0]
        console.print(f"ops/s: RSA-{row.bits} through the socket, {row.threads} thread, native.")
    if any(case.evidence is Evidence.MODEL for case in report.cases):
        console.print(MODEL_NOTE, soft_wrap=True)


def _print_findings(console: Console, case: Case) -> None:
    """One line for each kind of copy, with the offset of the longest."""
    kinds: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for finding in sorted(case.findings, key=lambda finding: -finding.length):
        if not finding.allowed:
            kinds[finding.part or finding.secret, finding.encoding, finding.where].append(finding)
    shown = list(kinds.items())[:SHOWN_FINDINGS]
    for (secret, encoding, where), (first, *rest) in sorted(shown, key=lambda k: k[1][0].offset):
        line = f"{first.offset:#12x}  {secret}: {first.length} bytes, {encoding}"
        line += f", {counted(first.flipped_bits, 'flipped bit')}" * bool(first.flipped_bits)
        line += f"; {where}" + f" in {first.capture}" * (first.capture != case.target)
        console.print(printable(line + f" (and {len(rest)} like it)" * bool(rest)), soft_wrap=True)
    if len(kinds) > len(shown):
        console.print(f"  and {len(kinds) - len(shown):,} more kinds of copy; see --json")


def _print_gaps(console: Console, case: Case) -> None:
    sizes: Counter[str] = Counter()
    for gap in case.gaps:
        if not gap.harmless:
            sizes[gap.reason] += gap.size or 0
    for reason, size in sizes.most_common(SHOWN_GAPS):
        amount = f" ({byte_count(size)})" if size else ""
        console.print(printable(f"  left out: {reason}{amount}"), soft_wrap=True, style="dim")
    if len(sizes) > SHOWN_GAPS:
        console.print(f"  and {len(sizes) - SHOWN_GAPS} more kinds of gap", style="dim")


def _print_searches(console: Console, report: Report) -> None:
    for case in report.cases:
        console.print(_case_line(case), soft_wrap=True)
        _print_findings(console, case)
        _print_gaps(console, case)
    if report.verdict is Verdict.PASS:
        console.print(f"A pass covers {printable(report.cases[0].limits)}.", soft_wrap=True)


def print_report(report: Report) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    (_print_run if report.command == "run" else _print_searches)(console, report)
    for note in report.notes:
        console.print(printable(note), soft_wrap=True)
    verdict = (report.verdict.upper(), STYLES[report.verdict])
    console.print(Text.assemble(verdict, f": {printable(report.reason)}"), soft_wrap=True)
