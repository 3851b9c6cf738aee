"""Figures for a report, in a form that every writer can show."""

from dataclasses import dataclass

Cell = str | int | float | None  # None: it could not be measured, which is never shown as 0
Row = dict[str, Cell]


@dataclass(frozen=True)
class Table:
    """Rows of figures under a title."""

    name: str  # for programs; it and the rows' keys stay as they are
    title: str
    rows: list[Row]
    note: str = ""  # the method, and what the figures are not
