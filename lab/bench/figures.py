"""Rounds of measurements, and the figures that come of them."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TypeVar

from pudica.validators.common.table import Row, Table

Key = TypeVar("Key")
Sample = TypeVar("Sample")


def interleave(
    turns: Mapping[Key, Callable[[], Sample]], rounds: int, first: int = 0
) -> dict[Key, list[Sample]]:
    """Call each of `turns` once a round, and return the samples of each.

    The order goes back and forth, so that a busy or warming machine slows them alike. To go on
    with earlier rounds, give their count as `first`.
    """
    samples: dict[Key, list[Sample]] = {key: [] for key in turns}
    for number in range(first, first + rounds):
        for key in list(turns)[:: -1 if number % 2 else 1]:
            samples[key].append(turns[key]())
    return samples


def median(values: Sequence[float], digits: int = 1) -> float:
    """Return the median, rounded for a table."""
    return round(statistics.median(values), digits)


def spread(values: Sequence[float]) -> float:
    """Return (highest - lowest) / median, or zero if the median is zero."""
    middle = statistics.median(values)
    return round((max(values) - min(values)) / middle, 3) if middle else 0.0


@dataclass(frozen=True)
class Ratio:
    """One measurement divided by another, round by round."""

    name: str  # a baseline is matched by it, so it never changes
    rounds: Sequence[float]
    is_cost: bool = False  # lower is better
    per_cpu_second: Sequence[float] = ()  # the same rounds, by the CPU time of the services

    @property
    def value(self) -> float:
        """The median of the rounds."""
        return statistics.median(self.rounds)

    @property
    def quartiles(self) -> tuple[float, float]:
        """The lower and the upper quartile of the rounds."""
        ordered = sorted(self.rounds)
        return ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]

    @property
    def interval(self) -> tuple[float, float] | None:
        """The two rounds between which the median lies with 95% confidence, given six or more."""
        ordered, count = sorted(self.rounds), len(self.rounds)
        # Each round falls on either side of the true median as a coin does.
        tails = accumulate(math.comb(count, below) / 2**count for below in range(count))
        rank = sum(tail <= 0.025 for tail in tails)
        return (ordered[rank - 1], ordered[-rank]) if rank else None

    def is_worse(self, value: float, than: float) -> bool:
        """Whether `value` is the worse of the two: higher for a cost, and otherwise lower."""
        return value > than if self.is_cost else value < than

    def cpu_cell(self) -> Row:
        """Return the cell for its median by CPU time, if it has one."""
        return {"per_cpu_second": median(self.per_cpu_second, 3)} if self.per_cpu_second else {}

    def row(self) -> Row:
        """Return its row in the table of ratios."""
        low, high = (round(value, 3) for value in self.quartiles)
        row: Row = {"ratio": self.name, "median": round(self.value, 3), "low": low, "high": high}
        return row | self.cpu_cell()


def _divided(these: Sequence[float], those: Sequence[float]) -> list[float]:
    if not (these and those and all(those)):
        return []
    return [this / that for this, that in zip(these, those, strict=True)]


@dataclass
class Figures:
    """What one part of the benchmark found."""

    tables: list[Table] = field(default_factory=list)
    ratios: list[Ratio] = field(default_factory=list)
    operations: int = 0  # answers that were checked
    failure: str = ""
    arithmetic: set[tuple[str, str]] = field(default_factory=set)  # services, and what they ran on

    def compare(
        self,
        name: str,
        these: Sequence[float],
        those: Sequence[float],
        is_cost: bool = False,
        per_cpu_second: tuple[Sequence[float], Sequence[float]] = ((), ()),
    ) -> None:
        """Add the ratio of `these` to `those`, round by round, if both sides were measured."""
        if rounds := _divided(these, those):
            self.ratios.append(Ratio(name, rounds, is_cost, _divided(*per_cpu_second)))
