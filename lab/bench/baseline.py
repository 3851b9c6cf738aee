"""Holds a run's ratios against those of an earlier report."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pudica.lab.bench.figures import Ratio
from pudica.reports.report import SCHEMA, Verdict
from pudica.validators.errors import InputError
from pudica.validators.files import decode_text, read_small
from pudica.validators.table import Row, Table

MAX_FILE_SIZE = 1 << 22
RATIOS = "ratios"  # the table's name


@dataclass(frozen=True)
class Baseline:
    ratios: Mapping[str, float]
    cpu: str
    tolerance: float  # a fraction

    @classmethod
    def load(cls, path: Path, parts: Collection[str], tolerance: float) -> Self:
        """Keeps the ratios of these parts."""
        text = decode_text(read_small(path, MAX_FILE_SIZE, "report")) or ""
        try:
            report = json.loads(text)
            if report["schema"] != SCHEMA:
                raise InputError(
                    f"{path} has schema {report['schema']}; this Pudica reads {SCHEMA}"
                )
            if report["command"] != "bench":
                raise ValueError
            rows = [row for t in report["tables"] if t["name"] == RATIOS for row in t["rows"]]
            ratios = {str(r["ratio"]): float(r["median"]) for r in rows if r["part"] in parts}
            if not all(0 <= value < math.inf for value in ratios.values()):
                raise ValueError
            cpu = str(report["machine"]["cpu"])
        except (ValueError, KeyError, TypeError, RecursionError, OverflowError):
            raise InputError(f"{path} is not the JSON report of `pudica bench`") from None
        if not ratios:
            raise InputError(f"{path} has no ratio of the parts to be run")
        return cls(ratios, cpu, tolerance)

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
        return Verdict.PASS, f"all {len(rows)} ratios held", table
