"""Holds a run's ratios against those of an earlier report."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pudica.lab.bench.figures import Ratio
from pudica.reports.json_file import load_report
from pudica.reports.report import Verdict
from pudica.reports.text import listed
from pudica.validators.common.table import Row, Table
from pudica.validators.errors import InputError

RATIOS = "ratios"  # the table's name


@dataclass(frozen=True)
class Baseline:
    ratios: Mapping[str, float]
    cpu: str
    tolerance: float  # a fraction

    @classmethod
    def load(cls, path: Path, parts: Collection[str], tolerance: float) -> Self:
        """Keeps the ratios of these parts."""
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
            if part in parts:
                ratios[name] = value
        if not ratios:
            raise InputError(f"{path} has no ratio of the parts to be run")
        return cls(ratios, str(report.machine.get("cpu", "unknown")), tolerance)

    def _change(self, ratio: Ratio | None, before: float) -> str:
        if ratio is None:
            return "not measured"
        limit = before * (1 + self.tolerance if ratio.is_cost else 1 - self.tolerance)
        if not ratio.is_worse(ratio.value, limit):
            return "held"
        # On a noisy machine, a median past the limit proves nothing by itself.
        return "regressed" if all(ratio.is_worse(q, limit) for q in ratio.quartiles) else "unclear"

    def judge(self, ratios: Sequence[Ratio]) -> tuple[Verdict, str, Table]:
        now = {ratio.name: ratio for ratio in ratios}
        changes = {name: self._change(now.get(name), old) for name, old in self.ratios.items()}
        rows: list[Row] = [
            {
                "ratio": name,
                "baseline": self.ratios[name],
                "now": round(now[name].value, 3) if name in now else None,
                "change": change,
            }
            for name, change in changes.items()
        ]
        note = f"The tolerance is {self.tolerance:.0%}. The baseline's CPU: {self.cpu}."
        table = Table("baseline", "Against the baseline", rows, note)
        for change, verdict in (
            ("regressed", Verdict.FAIL),
            ("unclear", Verdict.INCONCLUSIVE),
            ("not measured", Verdict.INCONCLUSIVE),
        ):
            if names := [name for name, each in changes.items() if each == change]:
                return verdict, f"{change}: {'; '.join(names)}", table
        new = listed((name for name in now if name not in self.ratios), "; ", 3)
        left = f"; not in the baseline: {new}" * bool(new)
        return Verdict.PASS, f"all {len(rows)} ratios held{left}", table
