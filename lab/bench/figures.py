"""Rounds of measurements, and the figures that come of them."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from pudica.validators.common.table import Row, Table

Key = TypeVar("Key")
Sample = TypeVar("Sample")


def interleave(turns: Mapping[Key, Callable[[], Sample]], rounds: int) -> dict[Key, list[Sample]]:
    """Call each of `turns` once a round, and return the samples of each.

    The order goes back and forth, so that a busy or warming machine slows them alike.
    """
    samples: dict[Key, list[Sample]] = {key: [] for key in turns}
    for number in range(rounds):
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
    goal: float | None = None
    is_cost: bool = False  # lower is better

    @property
    def value(self) -> float:
        """The median of the rounds."""
        return statistics.median(self.rounds)

    @property
    def quartiles(self) -> tuple[float, float]:
        """The lower and the upper quartile of the rounds."""
        ordered = sorted(self.rounds)
        return ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]

    def is_worse(self, value: float, than: float) -> bool:
        """Whether `value` is the worse of the two: higher for a cost, and otherwise lower."""
        return value > than if self.is_cost else value < than

    @property
    def meets_goal(self) -> bool:
        """Whether it has a goal, and its median reaches that."""
        return self.goal is not None and not self.is_worse(self.value, self.goal)

    def row(self) -> Row:
        """Return its row in the table of ratios."""
        low, high = (round(value, 3) for value in self.quartiles)
        row: Row = {"ratio": self.name, "median": round(self.value, 3), "low": low, "high": high}
        if self.goal is not None:
            row["goal"] = f"at {'most' if self.is_cost else 'least'} {self.goal:g}"
            row["met"] = "yes" if self.meets_goal else "no"
        return row


@dataclass
class Figures:
    """What one part of the benchmark found."""

    tables: list[Table] = field(default_factory=list)
    ratios: list[Ratio] = field(default_factory=list)
    operations: int = 0  # answers that were checked
    failure: str = ""

    def compare(
        self,
        name: str,
        these: Sequence[float],
        those: Sequence[float],
        goal: float | None = None,
        is_cost: bool = False,
    ) -> None:
        """Add the ratio of `these` to `those`, round by round, if both sides were measured."""
        if these and those and all(those):
            rounds = [this / that for this, that in zip(these, those, strict=True)]
            self.ratios.append(Ratio(name, rounds, goal, is_cost))
