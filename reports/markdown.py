"""A summary in Markdown, for a job's page or a merge request."""

import re
from collections.abc import Sequence

from pudica.reports.causes import LeakCause, causes_of
from pudica.reports.caveats import caveats, remarks
from pudica.reports.headline import verdict_reason, verdict_title
from pudica.reports.leaks import failing_leaks
from pudica.reports.report import Report
from pudica.reports.tables import cell_text, columns, tables_of
from pudica.reports.text import printable, shell_line
from pudica.reports.verdict import WORST_FIRST
from pudica.reports.wording import case_reason

MAX_ROWS, MAX_CAUSES, MAX_TEXT = 100, 25, 500  # GitHub drops a summary over 1 MiB


def _text(text: str) -> str:
    """Shorten and escape the text, so that it makes no markup, link, mention, emoji or formula."""
    text = printable(text)
    text = text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + "..."
    text = re.sub(r"[\\`*_\[\]<>|&~$#!]|:(?=\S)|(?<=www)\.|^[-+=]|(?<=^\d)\.", r"\\\g<0>", text)
    return text.replace("@", "@&#8203;")


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [[*map(_text, row)] for row in (headings, *rows[:MAX_ROWS])]
    lines.insert(1, ["---"] * len(headings))
    hidden = len(rows) - MAX_ROWS
    more = f"\n\n{hidden:,} more are in report.json." if hidden > 0 else ""
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + more


def _cause(number: int, cause: LeakCause) -> list[str]:
    # Indented code is shown as it is, and a line without a line break cannot leave it.
    source = f"    {printable(cause.source_line)[:MAX_TEXT]}" if cause.source_line else ""
    why = f"No line is named: {_text(cause.unexplained)}" if cause.unexplained else ""
    fix = f"**Fix:** {_text(cause.remedy.fix)}"
    return [f"#### {number}. {_text(cause.title)}", source, _text(cause.copies).lstrip(), why, fix]


def _causes(report: Report) -> list[str]:
    causes = causes_of(report)
    blocks = ["### Causes"] if causes else []
    for number, cause in enumerate(causes[:MAX_CAUSES], 1):
        blocks += _cause(number, cause)
    hidden = len(causes[MAX_CAUSES:])
    return [*blocks, f"{hidden:,} more are in report.html."] if hidden else blocks


def to_markdown(report: Report) -> str:
    """Return the summary, with long tables and texts cut short."""
    heading = f"## Pudica {_text(report.command)}: {verdict_title(report)}"
    blocks = [heading, _text(verdict_reason(report)), *_causes(report)]
    if report.cases:
        worst_first = sorted(report.cases, key=lambda case: WORST_FIRST.index(case.verdict))
        rows = [(c.target, c.attack, c.verdict, c.evidence, case_reason(c)) for c in worst_first]
        blocks += ["### Cases", _table(("target", "attack", "verdict", "evidence", "reason"), rows)]
    if found := [(case.title, str(leak)) for case in report.cases for leak in failing_leaks(case)]:
        blocks += ["### Findings", _table(("case", "finding"), found)]
    for table in tables_of(report):
        keys = columns(table)
        cells = [[cell_text(row.get(key, "-")) for key in keys] for row in table.rows]
        grid = _table([key.replace("_", " ") for key in keys], cells) if keys else ""
        blocks += [f"### {_text(table.title)}", grid, _text(table.note)]
    blocks += map(_text, remarks(report))
    if limits := caveats(report):
        blocks += ["### What this run does not show", "\n".join(f"- {_text(x)}" for x in limits)]
    if report.repeat:
        blocks += ["To repeat it:", f"    {shell_line(report.repeat)}"]
    return "\n\n".join(filter(None, blocks)) + "\n"
