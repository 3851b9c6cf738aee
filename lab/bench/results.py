"""What the parts have found so far, as the report's tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pudica.lab.bench.baseline import RATIOS
from pudica.lab.bench.figures import Figures
from pudica.lab.bench.goals import Goal, Standing
from pudica.targets.host.machine import Machine
from pudica.validators.common.table import Row, Table


@dataclass
class Results:
    """The goals of every part that is to run, and the figures of those that have."""

    machine: Machine
    goals: Mapping[str, Sequence[Goal]]
    figures: dict[str, Figures] = field(default_factory=dict)

    def standings(self) -> list[tuple[str, Standing]]:
        """Return each goal's part and standing."""
        return [
            (part, goal.standing(self.figures.get(part, Figures()).ratios))
            for part, goals in self.goals.items()
            for goal in goals
        ]

    def tables(self, more: Sequence[Table]) -> list[Table]:
        """Return the parts' own tables, `more`, and those of the whole run that have rows."""
        own = [table for each in self.figures.values() for table in each.tables]
        whole = self._services(), self._goals(), self._ratios()
        return [*own, *more, *(table for table in whole if table.rows)]

    def _services(self) -> Table:
        told = sorted({pair for each in self.figures.values() for pair in each.arithmetic})
        rows: list[Row] = [{"service": name, "back_end": words} for name, words in told]
        note = "As each told it while it ran. A service that chose differently has a row for each."
        return Table("services", "What was timed", rows, note)

    def _goals(self) -> Table:
        rows: list[Row] = [{"part": part, **standing.row()} for part, standing in self.standings()]
        note = (
            f"For this {self.machine.cpu}, {'with' if self.machine.ifma else 'without'} AVX-512 "
            "IFMA. Each is held against the fastest copy of its peer; --libcrypto adds an OpenSSL. "
            "From and to enclose the median with 95% confidence."
        )
        return Table("goals", "Goals", rows, note)

    def _ratios(self) -> Table:
        deciding = {each.ratio.name: each.cells() for _, each in self.standings() if each.ratio}
        rows: list[Row] = [
            {"part": part, **ratio.row(), **deciding.get(ratio.name, {})}
            for part, each in self.figures.items()
            for ratio in each.ratios
        ]
        note = "Each is taken round by round. Low and high are the quartiles."
        return Table(RATIOS, "Ratios", rows, note)
