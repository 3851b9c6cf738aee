"""Tables of figures, as text."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Literal

from rich.console import Console
from rich.text import Text

from pudica.reports.report import Report
from pudica.reports.text import printable
from pudica.validators.common.table import Cell, Row, Table

LONGEST_NAME = 16


def tables_of(report: Report) -> list[Table]:
    """Return all of the report's figures: those of its cases, its throughput, and its own."""
    tables = [
        table
        if case.target in table.title
        else replace(table, title=f"{case.title}: {table.title}")
        for case in report.cases
        for table in case.tables
    ]
    if report.throughput:
        rows: list[Row] = [asdict(row) for row in report.throughput]
        note = "Private-key operations through the socket. Spread is (highest - lowest) / median."
        tables.append(Table("throughput", "Throughput", rows, note))
    return tables + report.tables


def columns(table: Table) -> list[str]:
    """Return the names of the table's columns, in the order in which its rows first have them."""
    return list(dict.fromkeys(key for row in table.rows for key in row))


def text_columns(table: Table) -> set[str]:
    """Return the columns that hold any text, which are aligned left."""
    return {key for row in table.rows for key, cell in row.items() if isinstance(cell, str)}


def cell_text(cell: Cell) -> str:
    """Return a cell as people read it: numbers rounded, and None as "unavailable"."""
    if cell is None:
        return "unavailable"
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
    return f"{cell:,}" if isinstance(cell, int) and cell > 9999 else printable(str(cell))


def print_tables(console: Console, tables: Iterable[Table]) -> None:
    """Print each table with its title and its note."""
    from rich.table import Table as Grid  # slow to load, and most reports have no table

    for table in tables:
        grid, keys = Grid(box=None, pad_edge=False, header_style="bold"), columns(table)
        texts = text_columns(table)
        for key in keys:
            heading = Text(printable(key.replace("_", " ")))
            # Lines break between words before they break within a name.
            words = [
                *key.split("_"),
                *" ".join(cell_text(r.get(key, "")) for r in table.rows).split(),
            ]
            least = min(max(map(len, words)), LONGEST_NAME)
            side: Literal["left", "right"] = "left" if key in texts else "right"
            grid.add_column(heading, justify=side, overflow="fold", min_width=least)
        for row in table.rows:
            grid.add_row(*(Text(cell_text(row.get(key, "-"))) for key in keys))
        console.print(printable(table.title), style="bold", soft_wrap=True)
        console.print(grid, crop=False)
        if table.note:
            console.print(printable(table.note), style="dim", soft_wrap=True)
        console.print()
