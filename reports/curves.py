"""Line charts on logarithmic axes: bandwidth against size, and latency against rate."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pudica.reports.plots import number_in
from pudica.reports.tables import cell_text
from pudica.validators.common.table import Row, Table

SGX_LIMIT_KIB = 93.5 * 1024
MOST_PANELS, MOST_TICKS = 8, 6
Point = tuple[float, float]


class CurveChart(NamedTuple):
    """How to draw a table: a panel for each value of one column, and a curve for each of others."""

    title: str
    x: str
    curves: Mapping[str, str]  # the columns, and their names
    panel: str = "workload"
    needs: str = ""  # a column that a row must have


def _sides(column: str) -> dict[str, str]:
    return {
        f"baseline_{column}": "the baseline",
        column: "plain",
        f"under_{column}": "under the launcher",
    }


_LATENCY, _ENERGY = "Median latency in µs", "Joules for each operation"
_SIMULATED = {f"{name}_kept": f"{name}, simulated" for name in ("xom", "sev", "sgx")}
CURVE_CHARTS = {
    "memory": [
        CurveChart("Bandwidth in MB/s, against size", "kib", _sides("mb_per_second")),
        CurveChart(f"{_ENERGY}, against size", "kib", _sides("joules_each"), needs="mb_per_second"),
    ],
    "memory_simulated": [CurveChart("Simulated: speed kept, against size", "kib", _SIMULATED)],
    "redis": [
        CurveChart(f"{_LATENCY}, against requests a second", "rate", _sides("p50_us")),
        CurveChart(f"{_ENERGY}, against requests a second", "rate", _sides("joules_each")),
    ],
    "pubsub": [
        CurveChart(f"{_LATENCY}, against events a second", "rate", _sides("p50_us"), "bytes"),
        CurveChart(f"{_ENERGY}, against events a second", "rate", _sides("joules_each"), "bytes"),
    ],
}


class Curve(NamedTuple):
    """One column in one panel. Places are in percent, from the left and from the top."""

    style: int
    points: list[tuple[float, float, str]]  # each with its values in words


class Panel(NamedTuple):
    """One frame of a chart."""

    title: str
    curves: list[Curve]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    sgx_limit: float | None  # where the paper's limit lies, on an axis of sizes


class CurvePlot(NamedTuple):
    """A chart that is filled with a table's figures, ready for the page."""

    title: str
    legend: dict[int, str]  # by style
    panels: list[Panel]


def _place(value: float, low: float, high: float) -> float:
    return round(100 * math.log(value / low) / math.log(high / low), 2) if high > low else 50


def _size_text(kib: float) -> str:
    return f"{kib / 1024:g} MiB" if kib >= 1024 else f"{kib:g} KiB"


def _count_text(value: float) -> str:
    return next(
        (f"{value / unit:g}{name}" for unit, name in ((1e6, "M"), (1e3, "k")) if value >= unit),
        f"{value:g}",
    )


def _y_axis(values: Sequence[float]) -> list[float]:
    """Return round ticks that enclose the values. They span a decade, or noise would look large."""
    low, high = min(min(values), max(values) / 5), max(values)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for factors in ((1, 2, 5), (1, 3), (1,)):
        ticks = [factor * 10.0**power for power in powers for factor in factors]
        first = max([ticks[0], *(tick for tick in ticks if tick <= low)])
        last = min([ticks[-1], *(tick for tick in ticks if tick >= high)])
        if len(ticks := [tick for tick in ticks if first <= tick <= last]) <= MOST_TICKS:
            break
    return ticks


def _x_ticks(values: Sequence[float], text: Callable[[float], str]) -> list[tuple[float, str]]:
    """Return ticks at those of the sorted values that leave room for their words."""
    ticks: list[tuple[float, str]] = []
    for value in reversed(values):
        place = _place(value, values[0], values[-1])
        if not ticks or ticks[-1][0] - place >= 100 / MOST_TICKS:
            ticks.append((place, text(value)))
    return ticks


def _panel(title: str, chart: CurveChart, columns: Mapping[str, list[Point]]) -> Panel:
    xs = sorted({x for points in columns.values() for x, _ in points})
    axis = _y_axis([y for points in columns.values() for _, y in points])
    x_text = _size_text if chart.x == "kib" else _count_text

    def down(y: float) -> float:
        return round(100 - _place(y, axis[0], axis[-1]), 2)

    curves = [
        Curve(
            style,
            [
                (_place(x, xs[0], xs[-1]), down(y), f"{x_text(x)}: {cell_text(y)}")
                for x, y in sorted(columns[column])
            ],
        )
        for style, column in enumerate(chart.curves)
        if column in columns
    ]
    has_limit = chart.x == "kib" and xs[0] < SGX_LIMIT_KIB < xs[-1]
    limit = _place(SGX_LIMIT_KIB, xs[0], xs[-1]) if has_limit else None
    y_ticks = [(down(tick), _count_text(tick)) for tick in axis]
    return Panel(title, curves, _x_ticks(xs, x_text), y_ticks, limit)


def _plot(rows: Sequence[Row], chart: CurveChart) -> CurvePlot:
    points: dict[str, dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for row in (each for each in rows if not chart.needs or chart.needs in each):
        name = row.get(chart.panel)
        title = name if isinstance(name, str) else f"{cell_text(name)} {chart.panel}"
        for column in chart.curves:
            x, y = number_in(row, chart.x) or 0, number_in(row, column) or 0
            if min(x, y) > 1e-18:  # which a logarithmic axis can show
                points[title][column].append((x, y))
    panels = [_panel(title, chart, columns) for title, columns in [*points.items()][:MOST_PANELS]]
    drawn = {curve.style for panel in panels for curve in panel.curves}
    legend = {style: name for style, name in enumerate(chart.curves.values()) if style in drawn}
    if legend.get(0) == "the baseline":
        legend[1] = "this run"
    return CurvePlot(chart.title, legend, panels)


def curves_of(table: Table) -> list[CurvePlot]:
    """Return the table's line charts; none where nothing was measured."""
    plots = (_plot(table.rows, chart) for chart in CURVE_CHARTS.get(table.name, ()))
    return [plot for plot in plots if plot.panels]
