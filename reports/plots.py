"""Bar charts of the tables that have one."""

import math
from collections import defaultdict
from typing import NamedTuple

from pudica.reports.tables import cell_text
from pudica.validators.common.table import Row, Table


class Chart(NamedTuple):
    """How to draw a table: which of its columns give the bars, their names and their groups."""

    title: str
    value: str  # the column to draw
    label: str  # the column that names a bar
    group: tuple[str, ...] = ()  # the columns that name a group of bars
    is_fraction: bool = False
    without: str = ""  # a column whose rows are drawn as curves instead


_RATE = "Operations per second"
_ABORT_GROUP = ("cause", "per_million_instructions")
CHARTS = {
    "throughput": [Chart(_RATE, "ops_per_second", "target", ("bits", "threads"))],
    "cache_loads": [
        Chart(_RATE, "ops_per_second", "load", ("target",)),
        Chart("Latency in ms, 95th percentile", "p95_ms", "load", ("target",)),
    ],
    "model_aborts": [
        Chart("Work lost to aborts, in the model", "wasted", "splits", _ABORT_GROUP, True)
    ],
    "memory": [
        Chart("Speed kept by stress-ng", "kept", "workload", ("kib",), without="mb_per_second")
    ],
    "redis": [
        Chart("Speed kept by load and SCAN", "kept", "records", ("workload",), without="rate")
    ],
    "transactions": [Chart("Counts", "count", "event", ("source",))],
}


class Bar(NamedTuple):
    """One row of a table, as it is drawn."""

    label: str
    text: str
    percent: float | None  # of the axis; None if it could not be measured


class Plot(NamedTuple):
    """A chart that is filled with a table's figures, ready for the page."""

    title: str
    groups: dict[str, list[Bar]]
    ticks: list[tuple[float, str]]  # percent of the axis, and text


def number_in(row: Row, key: str) -> float | None:
    """Return the cell if it is a number that an axis can show."""
    cell = row.get(key)
    return cell if isinstance(cell, int | float) and 0 <= cell < 1e18 else None


def _name(row: Row, key: str) -> str:
    cell = row.get(key)
    return cell if isinstance(cell, str) else f"{key.replace('_', ' ')}: {cell_text(cell)}"


def _axis(highest: float) -> list[float]:
    """Return the ticks of an axis that reaches `highest` from zero, in at most four round steps."""
    highest = highest if highest > 1e-9 else 1
    unit = 10 ** math.floor(math.log10(highest / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if highest <= 4.001 * unit * factor)
    return [step * number for number in range(math.ceil(highest / step) + 1)]


def _plot(rows: list[Row], chart: Chart) -> Plot:
    def text(value: float | None) -> str:
        return (
            f"{100 * value:.3g}%" if chart.is_fraction and value is not None else cell_text(value)
        )

    highest = max(number_in(row, chart.value) or 0 for row in rows)
    axis = [0, 0.25, 0.5, 0.75, 1] if chart.is_fraction else _axis(highest)
    groups = defaultdict(list)
    for row in rows:
        value = number_in(row, chart.value)
        percent = None if value is None else round(min(100 * value / axis[-1], 100), 2)
        group = ", ".join(_name(row, key) for key in chart.group if row.get(key) is not None)
        groups[group].append(Bar(_name(row, chart.label), text(value), percent))
    ticks = [(round(100 * value / axis[-1], 2), text(float(value))) for value in axis]
    return Plot(chart.title, dict(groups), ticks)


def plots_of(table: Table) -> list[Plot]:
    """Return the table's plots; none where nothing was measured.

    An empty axis would read as zeros.
    """
    # A ratio does not belong on an axis of counts.
    rows = [row for row in table.rows if not str(row.get("event")).endswith("ratio")]
    plots = []
    for chart in CHARTS.get(table.name, ()):
        own = [row for row in rows if chart.without not in row]
        if any(number_in(row, chart.value) is not None for row in own):
            plots.append(_plot(own, chart))
    return plots
