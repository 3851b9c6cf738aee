"""Holds a run's ratios against those of an earlier report."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pudica.lab.bench.cost.launcher import Launcher
from pudica.lab.bench.cost.rows import COST_PARTS, KEPT, TO_BASELINE, ratio_name, row_name
from pudica.lab.bench.cost.setup import require_alike, setup_of
from pudica.lab.bench.figures import Ratio
from pudica.lab.output.saved import load_report
from pudica.lab.verdicts.measurements import Trend
from pudica.validators.common.table import Row, Table
from pudica.validators.errors import InputError

RATIOS = "ratios"  # the table's name


def _cost_rows(path: Path, tables: Sequence[Table], parts: Collection[str]) -> dict[str, Row]:
    """Return the rows of those parts that measure a protection's cost, by their names."""
    rows: dict[str, Row] = {}
    for table in (each for each in tables if each.name in COST_PARTS and each.name in parts):
        for row in table.rows:
            speeds = [row.get("per_second"), *([row.get("p50_us")] if "rate" in row else [])]
            is_sound = all(isinstance(each, int | float) and 1e-9 < each < 1e18 for each in speeds)
            if not is_sound or row_name(row) in rows:
                raise InputError(f"{path} has a damaged row in its table {table.name}")
            rows[row_name(row)] = row
    return rows


@dataclass(frozen=True)
class Baseline:
    """The ratios of an earlier run, and how much worse they may become."""

    ratios: Mapping[str, float]
    cpu: str
    tolerance: float  # a fraction
    cost_rows: Mapping[str, Row] = field(default_factory=dict)
    under: str = ""  # its launcher, which may be another than ours

    @classmethod
    def load(
        cls,
        path: Path,
        parts: Collection[str],
        tolerance: float,
        launcher: Launcher | None = None,
        loopback: bool = False,
    ) -> Self:
        """Read a finished report of `pudica bench`, and keep the ratios of these parts.

        Without a launcher, the report's plain figures are the other side of `kept`, which was 1.
        """
        report = load_report(path)
        if report.command != "bench":
            raise InputError(f"{path} is not a report of `pudica bench`")
        if not report.complete:
            raise InputError(f"{path} is of a run that was cut off, and lacks some ratios")
        ratios: dict[str, float] = {}
        for row in (row for table in report.tables if table.name == RATIOS for row in table.rows):
            part, name, median = (row.get(column) for column in ("part", "ratio", "median"))
            # Any speed would hold against a zero.
            value = median if isinstance(median, int | float) else 0
            if value <= 0 or not part or not isinstance(name, str) or name in ratios:
                raise InputError(f"{path} has a damaged row in its table of ratios: {name}")
            if part in parts and not name.endswith((f", {KEPT}", f", {TO_BASELINE}")):
                ratios[name] = value
        under = ""
        for case in report.cases:
            if case.attack in COST_PARTS and case.attack in parts and case.has_passed:
                require_alike(path, case.details, setup_of(case.attack, launcher, loopback))
                under = str(case.details.get("under") or "")
        cost_rows = _cost_rows(path, report.tables, parts)
        for name, row in cost_rows.items():
            kept = row.get("kept") if launcher else 1.0
            if not (isinstance(kept, int | float) and kept > 0):
                raise InputError(f"{path} has a damaged row: {name}")
            ratios[ratio_name(row, bool(launcher))] = kept
        if not ratios:
            had = ", ".join(case.attack for case in report.cases if case.attack != "baseline")
            raise InputError(f"{path} has no ratio of the parts to be run; its parts: {had}")
        return cls(ratios, str(report.machine.get("cpu", "unknown")), tolerance, cost_rows, under)

    def _trend(self, ratio: Ratio | None, before: float) -> Trend:
        if ratio is None:
            return Trend.NOT_MEASURED
        limit = before * (1 + self.tolerance if ratio.is_cost else 1 - self.tolerance)
        if not ratio.is_worse(ratio.value, limit):
            return Trend.HELD
        # On a noisy machine, a median past the limit proves nothing by itself.
        is_clear = all(ratio.is_worse(quartile, limit) for quartile in ratio.quartiles)
        return Trend.REGRESSED if is_clear else Trend.UNCLEAR

    def trends(self, ratios: Sequence[Ratio]) -> dict[str, Trend]:
        """Return how each of the baseline's ratios stands now."""
        now = {ratio.name: ratio for ratio in ratios}
        return {name: self._trend(now.get(name), old) for name, old in self.ratios.items()}

    def lacking(self, ratios: Sequence[Ratio]) -> list[str]:
        """Return the names of the ratios that the baseline does not have."""
        return [ratio.name for ratio in ratios if ratio.name not in self.ratios]

    def table(self, ratios: Sequence[Ratio]) -> Table:
        """Return each of the baseline's ratios beside its value now."""
        now = {ratio.name: round(ratio.value, 3) for ratio in ratios}
        rows: list[Row] = [
            {"ratio": name, "baseline": self.ratios[name], "now": now.get(name), "change": trend}
            for name, trend in self.trends(ratios).items()
        ]
        note = f"The tolerance is {self.tolerance:.0%}. The baseline's CPU: {self.cpu}."
        if self.under:
            note += f" It ran under `{self.under}`."
        return Table("baseline", "Against the baseline", rows, note)
