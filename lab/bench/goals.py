"""The goals, and how they stand. They are set before anything is timed, so none can drop out."""

from collections.abc import Sequence
from dataclasses import dataclass

from pudica.lab.bench.figures import Ratio
from pudica.validators.common.table import Row


@dataclass(frozen=True)
class Goal:
    """A bound that a service must keep against each copy of a peer, and so against the fastest."""

    ratios: Sequence[str]  # their names, one for each copy
    bound: float
    is_cost: bool = False  # lower is better
    lacks: str = ""  # why those ratios would not show it here

    def standing(self, measured: Sequence[Ratio]) -> "Standing":
        """Hold the goal against the worst of its ratios, if all of them were measured."""
        ratios = [ratio for ratio in measured if ratio.name in self.ratios]
        if self.lacks or len(ratios) < len(self.ratios):
            return Standing(self, None)
        worst = max if self.is_cost else min
        return Standing(self, worst(ratios, key=lambda ratio: ratio.value))


@dataclass(frozen=True)
class Standing:
    """A goal, and the ratio that decides it; none if it was not measured."""

    goal: Goal
    ratio: Ratio | None

    @property
    def is_met(self) -> bool:
        """Whether it was measured, and its median reaches the bound."""
        return self.ratio is not None and not self.ratio.is_worse(self.ratio.value, self.goal.bound)

    def cells(self) -> Row:
        """Return the goal in words, and whether it is met."""
        return {
            "goal": f"at {'most' if self.goal.is_cost else 'least'} {self.goal.bound:g}",
            "met": "yes" if self.is_met else "no" if self.ratio else "not measured",
        }

    def row(self) -> Row:
        """Return its row in the table of goals."""
        if not self.ratio:
            why = self.goal.lacks or "its part did not time it"
            return {"ratio": self.goal.ratios[0], "median": None, **self.cells(), "remark": why}
        row: Row = {"ratio": self.ratio.name, "median": round(self.ratio.value, 3), **self.cells()}
        if interval := self.ratio.interval:
            row["from"], row["to"] = (round(end, 3) for end in interval)
        is_clear = interval and not interval[0] <= self.goal.bound <= interval[1]
        return row | self.ratio.cpu_cell() | ({} if is_clear else {"remark": "needs more rounds"})


def goals_met(standings: Sequence[Standing]) -> str:
    """Return the clause that counts the goals, or nothing if there are none."""
    if not standings:
        return ""
    clause = f"; goals met: {sum(each.is_met for each in standings)} of {len(standings)}"
    unmeasured = sum(each.ratio is None for each in standings)
    return f"{clause}, and {unmeasured} not measured" if unmeasured else clause
