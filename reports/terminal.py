"""The report for a terminal: the verdict, its causes and the next command, on one screen."""

from collections import defaultdict
from collections.abc import Sequence
from io import StringIO

from rich.console import Console
from rich.text import Text

from pudica.reports.causes import LeakCause, causes_of
from pudica.reports.caveats import allowances, left_out, model_notes
from pudica.reports.comparison import CHANGES
from pudica.reports.grid import STYLES, grid_entries, styled
from pudica.reports.headline import verdict_reason, verdict_title
from pudica.reports.next_step import NextStep, next_step, way_to_detail
from pudica.reports.remedies import CopyOwner
from pudica.reports.report import Case, Report
from pudica.reports.screen import AIM, LIMIT, WIDTH, Entry, ScreenLine, ScreenList, fill, height
from pudica.reports.tables import print_tables, tables_of
from pudica.reports.text import counted, listed, printable, shortened
from pudica.reports.verdict import Verdict
from pudica.reports.wording import case_reason, secrets_words
from pudica.validators.findings import Problem

PARTIAL_STYLE = "bold cyan"
COMMANDS_OF_FIGURES = ("bench", "profile", "defects")
BLANK = ScreenLine(Text())


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Raise the error. Rich would exit with 1, which reads as the verdict "fail"."""
        raise BrokenPipeError


def _line(text: str, style: str = "", rows: int = 2, indent: int = 2) -> ScreenLine:
    return ScreenLine(Text(printable(text), style), rows, indent)


def _list(entries: Sequence[Entry], noun: str, wanted: int, plural: str = "") -> ScreenList:
    def rest(shown: int) -> ScreenLine:
        more = "more " if shown else ""
        hidden = counted(len(entries) - shown, more + noun, plural and more + plural)
        return _line(f"... and {hidden}", "dim")

    return ScreenList(entries, rest, wanted)


def _headline(report: Report) -> ScreenLine:
    style = PARTIAL_STYLE if report.is_partial_pass else STYLES[report.verdict]
    reason = f": {printable(verdict_reason(report))}"
    return ScreenLine(Text.assemble((verdict_title(report), style), reason), 5)


def _cause(number: int, cause: LeakCause, same_fix: int, names_cases: bool) -> Entry:
    lines = [_line(f"{number}. {cause.title}", "bold", 2, 3)]
    if cause.source_line:
        lines.append(_line(f"     | {cause.source_line}", "cyan", 1))
    where = listed((shortened(case.target, 40) for case in cause.cases), most=2)
    lines.append(_line(f"   {cause.copies}" + (f"; in {where}" if names_cases else ""), "", 3, 3))
    if cause.unexplained:
        lines.append(_line(f"   No line is named: {cause.unexplained}", "", 2, 3))
    fix = cause.remedy.fix if same_fix == number else f"as for {same_fix}."
    return [*lines, _line(f"   Fix: {fix}", "", 4, 3)]


def _causes(report: Report, causes: Sequence[LeakCause]) -> ScreenList:
    names_cases = len({case.target for case in report.cases}) > 1
    first_with: dict[str, int] = {}
    entries = [
        _cause(number, cause, first_with.setdefault(cause.remedy.fix, number), names_cases)
        for number, cause in enumerate(causes, 1)
    ]

    def rest(shown: int) -> ScreenLine:
        hidden = causes[shown:]
        copies = [f for cause in hidden for f in cause.findings if f.problem is Problem.COPY]
        own = sum(cause.remedy.owner is CopyOwner.USER for cause in hidden)
        whose = f" ({own or 'none'} in your code)" if any(c.is_explained for c in hidden) else ""
        what = f", of {secrets_words(copies, 3)}" if copies else ""
        more = counted(len(hidden), "more cause" if shown else "cause")
        titles = listed((cause.title for cause in hidden), "; ", 3)
        return _line(f"... and {more}{whose}{what}: {titles}", "", 3, 4)

    own = sum(cause.remedy.owner is CopyOwner.USER for cause in causes)
    return ScreenList(entries, rest, max(own, 2))


def _cases(cases: Sequence[Case], verdict: Verdict, wanted: int) -> ScreenList:
    """Return the cases of one verdict. Those with the same reason share a line."""
    alike: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        if case.verdict is verdict:
            alike[case_reason(case)][shortened(case.target)].append(case.attack)
    entries, sizes = [], []
    for reason, targets in alike.items():
        names = (f"{target}, {listed(attacks, '/', 6)}" for target, attacks in targets.items())
        title = (printable(f"{listed(names, '; ', 2)}: "), "bold")
        text = Text.assemble(title, styled(verdict), f": {printable(reason)}")
        entries.append([ScreenLine(text, 6 if verdict is Verdict.INCONCLUSIVE else 4)])
        sizes.append(sum(map(len, targets.values())))

    def rest(shown: int) -> ScreenLine:
        more = counted(sum(sizes[shown:]), "more case" if shown else "case")
        return ScreenLine(Text.assemble(f"... and {more}: ", styled(verdict)))

    return ScreenList(entries, rest, wanted)


def _qualifiers(report: Report) -> list[ScreenLine]:
    """Return the sentences that are shown however full the screen is."""
    lines = [_line(f"model: {note}") for note in model_notes(report.cases)]
    if allowed := allowances(report):
        lines.append(_line(allowed))
    if report.unfinished:
        lines.append(_line(f"It did not get to: {listed(report.unfinished, '; ', 3)}.", rows=1))
    if report.is_search and report.has_passed and report.cases:
        lines.append(_line(f"A pass covers {report.cases[0].limits}.", rows=4))
    return lines


def _throughput(report: Report) -> list[ScreenLine]:
    rates = [f"{row.target} {row.ops_per_second:,.0f}" for row in report.throughput]
    return [_line(f"Operations a second, native: {listed(rates, '; ')}")] if rates else []


def _steps(steps: Sequence[NextStep | None]) -> list[ScreenLine]:
    lines = []
    for step in filter(None, steps):
        lines.append(_line(step.words))
        if step.command:
            lines.append(ScreenLine(Text(f"  {step.command}", "bold"), 3, 0, may_break=False))
    return lines


def _blocks(
    console: Console, report: Report, detail: NextStep | None, keeps_all: bool
) -> list[list[ScreenLine]]:
    """Return the blocks of lines that fit the screen. The last has the next steps."""
    cases, causes = report.cases, causes_of(report)
    rows = [] if report.is_search else grid_entries(cases)
    grid, why = (
        _list(rows, "line of verdicts", len(rows), "lines of verdicts"),
        _causes(report, causes),
    )
    doubts = [_cases(cases, verdict, 3) for verdict in (Verdict.INCONCLUSIVE, Verdict.SKIPPED)]
    failed = _cases(cases, Verdict.FAIL, 1 if causes else 5)
    # Where the verdicts are in the grid, their reasons are shown only for a few cases.
    is_few = report.is_search or len(cases) <= 6
    others = [_cases(cases, v, 0) for v in (Verdict.PASS, Verdict.EXPOSED) if is_few]
    wanted = LIMIT if report.has_passed else 1
    kinds = dict.fromkeys(gap for case in cases for gap in left_out(case))
    gaps = _list(
        [[_line(f"left out: {g}", rows=3)] for g in kinds], "kind of gap", wanted, "kinds of gap"
    )
    notes = _list([[_line(note, rows=4)] for note in report.notes], "note", max(wanted, 3))

    step = next_step(report, causes)
    is_all_said = report.is_search and report.has_passed and len(cases) + len(kinds) < 8
    last = _steps([step, detail or way_to_detail(report, not step and not is_all_said)])
    head, fixed = [_headline(report)], _qualifiers(report)
    if keeps_all:
        notes = _list([], "note", 0)
    else:
        fixed = _throughput(report) + fixed
    lists = [why, *doubts, failed, gaps, notes, grid, *others]
    gaps_between = 2 + bool(causes) + bool(rows)
    fill(console, lists, height(console, head + fixed + last) + gaps_between)
    told = [line for each in (failed, *doubts, *others, gaps) for line in each.lines()]
    return [head, why.lines(), grid.lines(), told + fixed + notes.lines(), last]


def _print_blocks(console: Console, blocks: Sequence[Sequence[ScreenLine]]) -> None:
    """Print the blocks. A log gets whole lines, so that it can be searched."""
    for line in [line for block in blocks if block for line in (BLANK, *block)][1:]:
        width = max(40, min(console.width, WIDTH))
        for row in line.rows(console, width) if console.is_terminal else [line.cut()]:
            console.print(row, soft_wrap=True)


def _figures_fit(report: Report, rows: int) -> bool:
    """Whether the report has more figures than its throughput, and they fit in the rows."""
    tables = tables_of(report)
    if not rows > sum(len(table.rows) for table in tables) > len(report.throughput):
        return False
    print_tables(Console(file=(text := StringIO()), width=WIDTH, markup=False), tables)
    return sum(1 + len(line) // (WIDTH + 1) for line in text.getvalue().splitlines()) <= rows


def report_text(report: Report, width: int = WIDTH) -> str:
    """Return what `print_report` prints, as a string."""
    text = StringIO()
    print_report(report, text, width)
    return text.getvalue().rstrip()


def print_report(
    report: Report,
    file: StringIO | None = None,
    width: int | None = None,
    detail: NextStep | None = None,
) -> None:
    """Print the report, by default on stdout. `detail` says where the rest is, if it has moved.

    Only a comparison, and a command whose result is its figures, may take more than a screen.
    """
    console = _Console(file=file, width=width, highlight=False, markup=False, emoji=False)
    is_comparison = any(table.name == CHANGES for table in report.tables)
    keeps_all = is_comparison or report.command in COMMANDS_OF_FIGURES
    *blocks, steps = _blocks(console, report, detail, keeps_all)
    _print_blocks(console, blocks)
    used = sum(height(console, block) + 1 for block in (*blocks, steps) if block)
    if keeps_all or _figures_fit(report, LIMIT - used):
        console.print()
        print_tables(console, tables_of(report))
    elif steps:
        console.print()
    if keeps_all:
        for note in report.notes:
            console.print(printable(note), soft_wrap=True)
        # The tables have pushed the verdict off the screen.
        is_long = used + sum(len(table.rows) + 4 for table in tables_of(report)) > AIM
        steps = [_headline(report)] if is_long else []
    _print_blocks(console, [steps])
