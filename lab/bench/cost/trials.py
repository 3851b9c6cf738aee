"""One row's rounds, how many it gets, and the cells that come of them."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pudica.lab.bench.cost.rows import ratio_name, row_name
from pudica.lab.bench.cost.stage import BenchSide
from pudica.lab.bench.figures import Figures, Ratio, interleave, median, spread
from pudica.lab.bench.plan import BenchPlan
from pudica.reports.text import shell_line
from pudica.validators.common.table import Row

PRECISE = 0.025  # the margin at which a row needs no more rounds
ROUGH = 0.1  # and that at which the reader is warned
MOST_ROUNDS = 20  # for each of --rounds
BUSY_CPUS = 0.1  # of a launcher between turns, at which the reader is warned


class Sample(NamedTuple):
    """What one side did in one turn."""

    operations: int
    seconds: float
    joules: float | None = None  # above idle
    p50_us: float = 0.0  # these two only at a fixed rate
    p95_us: float = 0.0
    untimed: float = 0.0  # seconds besides the work, such as a launch, that the joules include

    @property
    def per_second(self) -> float:
        return self.operations / self.seconds


def _joules(samples: Sequence[Sample]) -> float | None:
    known = [each.joules for each in samples if each.joules is not None]
    return sum(known) if len(known) == len(samples) else None


def _joined(slices: Sequence[Sample]) -> Sample:
    operations, seconds = sum(s.operations for s in slices), sum(s.seconds for s in slices)
    return slices[0]._replace(operations=operations, seconds=seconds, joules=_joules(slices))


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


@dataclass
class CostTrial:
    """A row of a table, and the turn in which each side does its work."""

    key: Row  # its first cells
    turns: Mapping[BenchSide, Callable[[], Sample]]
    slices: int = 1  # turns in a round. Short turns meet the same noise on both sides.
    by_latency: bool = False  # otherwise `kept` compares operations a second
    bytes_each: int = 0  # of an operation, for a row that shows bandwidth
    samples: dict[BenchSide, list[Sample]] = field(default_factory=lambda: defaultdict(list))

    @property
    def rounds(self) -> int:
        return len(self.samples[BenchSide.PLAIN])

    @property
    def operations(self) -> int:
        return sum(sample.operations for each in self.samples.values() for sample in each)

    def run_round(self) -> None:
        for side, slices in interleave(self.turns, self.slices, self.rounds).items():
            self.samples[side].append(_joined(slices))

    def speeds(self, side: BenchSide) -> list[float]:
        """Return a figure for each round, of which more is better."""
        return [1 / s.p50_us if self.by_latency else s.per_second for s in self.samples[side]]

    def kept(self) -> list[float]:
        """Return each round's ratio to the plain run; without a launcher, its plain speed."""
        plain = self.speeds(BenchSide.PLAIN)
        if BenchSide.UNDER not in self.turns:
            return plain
        return [this / that for this, that in zip(self.speeds(BenchSide.UNDER), plain, strict=True)]

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval of `kept`, as a share of it."""
        ratio = Ratio("", self.kept())
        interval = ratio.interval
        return (interval[1] - interval[0]) / 2 / ratio.value if interval else math.inf

    def _speed_cells(self, side: BenchSide) -> Row:
        samples = self.samples[side]
        rate = statistics.median(each.per_second for each in samples)
        cells: Row = {"per_second": _rounded(rate)}
        if self.bytes_each:
            cells["mb_per_second"] = _rounded(rate * self.bytes_each / 1e6)
        if "rate" in self.key:
            cells["p50_us"] = median([each.p50_us for each in samples], 2)
            cells["p95_us"] = median([each.p95_us for each in samples], 2)
        return cells

    def _energy_cell(self, side: BenchSide) -> Row:
        # Summed first, as the counters step only once a millisecond. Below idle, it is all noise.
        total = _joined(self.samples[side])
        is_of_work = sum(s.untimed for s in self.samples[side]) <= total.seconds
        joules = total.joules if total.joules and is_of_work else 0
        return {"joules_each": _rounded(joules / total.operations) if joules > 0 else None}

    def _of_all_sides(self, cells: Callable[[BenchSide], Row]) -> Row:
        return {
            column if side is BenchSide.PLAIN else f"{side}_{column}": cell
            for side in self.turns
            for column, cell in cells(side).items()
        }

    def row(self, plan: BenchPlan, figures: Figures) -> Row:
        """Return its row, and add its ratio to the figures."""
        speeds, energy = map(self._of_all_sides, (self._speed_cells, self._energy_cell))
        kept = self.kept() if plan.launcher else []
        if not plan.launcher and (earlier := plan.earlier_rows.get(row_name(self.key))):
            before = float(earlier["p50_us" if self.by_latency else "per_second"] or 0)
            kept = [each * before if self.by_latency else each / before for each in self.kept()]
            for cells in (speeds, energy):
                cells |= {f"baseline_{column}": earlier.get(column) for column in cells}
        row = self.key | speeds
        if kept:
            figures.ratios.append(Ratio(ratio_name(self.key, bool(plan.launcher)), kept))
            row["kept"] = _rounded(statistics.median(kept))
        if "rate" in self.key:
            row["by"] = "latency" if self.by_latency else "rate"
        row["spread"] = spread(self.kept())
        row["margin"] = round(self.margin, 3) if self.margin < math.inf else None
        return row | {"rounds": self.rounds} | energy


def settle(trials: Sequence[CostTrial], rounds: int, seconds_a_round: float) -> None:
    """Give the trials their `rounds`, and then the least certain ones more, while time lasts.

    Only a third of the rounds are owed to a slow launcher. What decides is the width of a row's
    interval, and never its value.
    """
    deadline = time.monotonic() + rounds * seconds_a_round
    for number in range(rounds):
        for trial in trials:
            if 3 * number < rounds or time.monotonic() < deadline:
                trial.run_round()
    while time.monotonic() < deadline:
        wanting = [t for t in trials if t.margin > PRECISE and t.rounds < MOST_ROUNDS * rounds]
        if not wanting:
            return
        for trial in sorted(wanting, key=lambda each: -each.margin)[: len(wanting) // 3 + 1]:
            if time.monotonic() < deadline:
                trial.run_round()


def kept_note(plan: BenchPlan, trials: Sequence[CostTrial]) -> str:
    """Return the sentences on what `kept` is, and on how far these trials can be trusted."""
    if plan.launcher:
        words = shell_line(plan.launcher.words)
        subject = f"Kept is the ratio of the speed under `{words}` to the plain one"
    elif plan.earlier_rows:
        subject = "Kept is the ratio of this machine's speed to the baseline's"
    else:
        subject = "There is no launcher, so a row has only its plain figure"
    note = (
        f"{subject}, as the median of the rounds. Spread is their (highest - lowest) / median, and "
        "margin half the width of the median's 95% interval."
    )
    if rough := sum(each.margin > ROUGH for each in trials):
        note += (
            f" In {rough} of {len(trials)} rows that is over {ROUGH:.0%} or unknown: they need a "
            "quieter machine, or more --rounds."
        )
    if plan.launcher and plan.launcher.idle_cpus > BUSY_CPUS:
        note += (
            f" Kept may be too high: the launcher used {plan.launcher.idle_cpus:.0%} of a CPU "
            "between turns, which costs the plain side time and energy too."
        )
    return note
