"""The verdicts of a lab run, in a few lines of a terminal."""

from collections import defaultdict
from collections.abc import Sequence

from rich.text import Text

from pudica.reports.report import Case
from pudica.reports.screen import WIDTH, ScreenLine
from pudica.reports.text import counted, listed, printable, shortened
from pudica.reports.verdict import WORST_FIRST, Verdict

MAX_TARGETS = 10
MANY_TARGETS = 6  # with a claim; beyond these, what is exposed beside a pass is only counted
STYLES = {
    Verdict.PASS: "bold green",
    Verdict.FAIL: "bold red",
    Verdict.EXPOSED: "magenta",
    Verdict.INCONCLUSIVE: "bold yellow",
    Verdict.SKIPPED: "dim",
}


def styled(verdict: Verdict) -> tuple[str, str]:
    """Return the verdict's name and its colour, for `Text.assemble`."""
    return verdict.value, STYLES[verdict]


def _cell(case: Case) -> Text:
    return Text.assemble(styled(case.verdict), f" {case.evidence}")


def _aligned(rows: list[list[Text]]) -> list[Text]:
    """Return the rows as lines, or nothing if they are too wide."""
    for column in [*zip(*rows, strict=True)][:-1]:
        width = max(cell.cell_len for cell in column)
        for cell in column:
            cell.pad_right(width - cell.cell_len)
    lines = [Text("  ").join(row) for row in rows]
    return lines if max(line.cell_len for line in lines) <= WIDTH else []


def _rows(corner: str, cells: dict[tuple[str, str], Text]) -> list[list[Text]]:
    sides, heads = ([*dict.fromkeys(names)] for names in zip(*cells, strict=True))
    rows = [[Text(printable(name), "bold") for name in (corner, *heads)]]
    return rows + [
        [Text(printable(side)), *(cells.get((side, head), Text("-")) for head in heads)]
        for side in sides
    ]


def _table(cases: Sequence[Case]) -> list[Text]:
    """Return a row for each target with a column for each attack, or nothing if that is too big.

    Too many attacks become the rows, if one evidence goes for all cells and can head the table.
    """
    if len({case.target for case in cases}) > MAX_TARGETS:
        return []
    if lines := _aligned(_rows("target", {(c.target, c.attack): _cell(c) for c in cases})):
        return lines
    if len({case.evidence for case in cases}) > 1 or len({c.attack for c in cases}) > MAX_TARGETS:
        return []
    cells = {(case.attack, case.target): Text(*styled(case.verdict)) for case in cases}
    return _aligned(_rows(f"all {cases[0].evidence}", cells))


def _of_target(name: str, cases: Sequence[Case], margin: int, is_brief: bool) -> list[ScreenLine]:
    """Return a line for each verdict of a target. A pass names its evidence."""
    attacks = defaultdict(list)
    for case in sorted(cases, key=lambda case: WORST_FIRST.index(case.verdict)):
        attacks[case.verdict, f" {case.evidence}" if case.has_passed else ""].append(case.attack)
    exposed = attacks.pop((Verdict.EXPOSED, ""), []) if is_brief else []
    lines: list[ScreenLine] = []
    for (verdict, evidence), names in attacks.items():
        rest = f"{evidence}: {printable(listed(names, most=12))}"
        text = Text.assemble(("" if lines else name).ljust(margin), styled(verdict), rest)
        lines.append(ScreenLine(text, 2, margin + 2))
    if exposed:
        lines[-1].text.append(f"; {len(exposed)} ").append(*styled(Verdict.EXPOSED))
    return lines


def grid_entries(cases: Sequence[Case]) -> list[list[ScreenLine]]:
    """Return the verdicts as one table if they fit in one, and else target by target.

    There, the targets that are only ever exposed share a line.
    """
    if not cases:
        return []
    if table := _table(cases):
        return [[ScreenLine(row) for row in table]]
    by_target = defaultdict(list)
    for case in cases:
        by_target[printable(shortened(case.target, 40))].append(case)
    bare = [n for n, some in by_target.items() if all(c.verdict is Verdict.EXPOSED for c in some)]
    others = {name: some for name, some in by_target.items() if name not in bare}
    margin = 2 + max(map(len, others), default=0)
    is_brief = len(others) > MANY_TARGETS
    entries = [_of_target(name, some, margin, is_brief) for name, some in others.items()]
    if bare:
        who = f"{counted(len(bare), 'target')} with no claim, "
        rest = f" in every case: {listed(bare, most=14)}"
        entries.append([ScreenLine(Text.assemble(who, styled(Verdict.EXPOSED), rest), 3)])
    return entries
