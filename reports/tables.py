"""Tables of figures, as text."""

from collections.abc import Iterable

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from pudica.reports.text import printable
from pudica.validators.table import Cell, Table


def columns(table: Table) -> list[str]:
    return list(dict.fromkeys(key for row in table.rows for key in row))


def cell_text(cell: Cell) -> str:
    if cell is None:
        return "unavailable"
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
    return f"{cell:,}" if isinstance(cell, int) and cell > 9999 else printable(str(cell))


def print_tables(console: Console, tables: Iterable[Table]) -> None:
    for table in tables:
        grid, keys = Grid(box=None, pad_edge=False, header_style="bold"), columns(table)
        for key in keys:
            is_text = any(isinstance(row.get(key), str) for row in table.rows)
            heading = Text(printable(key.replace("_", " ")))
            grid.add_column(heading, justify="left" if is_text else "right", overflow="fold")
        for row in table.rows:
            grid.add_row(*(Text(cell_text(row.get(key, "-"))) for key in keys))
        console.print(printable(table.title), style="bold", soft_wrap=True)
        console.print(grid)
        if table.note:
            console.print(printable(table.note), style="dim", soft_wrap=True)
        console.print()
