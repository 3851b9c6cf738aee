"""Seeded interrupts and evictions that strike a replica's transactions at given rates.

The core is constant-time, so one recorded operation tells how long each transaction is. A strike
that falls within that length aborts it. The real code then retries, or gives up.
"""

import math
import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from pudica.targets.model.hooks import L1_SETS, L1_WAYS, ModelError
from pudica.targets.model.transaction import CAPACITY, Injection
from pudica.targets.replica.base import Replica
from pudica.targets.replica.instance import Instance
from pudica.targets.replica.requests import KnownRequests


class Cause(StrEnum):
    """What aborts a transaction from outside."""

    INTERRUPT = "interrupt"
    EVICTION = "eviction"  # of any one line of the first-level cache


_STATUSES = {Cause.INTERRUPT: 0, Cause.EVICTION: CAPACITY}


@dataclass
class Totals:
    """The counts of one simulation. `operations` counts only those that were answered right."""

    operations: int = 0
    wrong: int = 0
    given_up: int = 0
    unprotected: int = 0  # operations that were answered with too few commits
    commits: int = 0
    aborts: Counter[Cause] = field(default_factory=Counter)
    sites: Counter[int] = field(default_factory=Counter)  # of the aborts
    committed_instructions: int = 0
    aborted_instructions: int = 0

    @property
    def wasted(self) -> float | None:
        """The share of the transactions' instructions that aborts undid, or None if none ran."""
        everything = self.committed_instructions + self.aborted_instructions
        return round(self.aborted_instructions / everything, 3) if everything else None


class AbortSimulation:
    """An instance of a replica whose transactions are aborted at random.

    It has the back end that the target takes on this machine. That matters to a rate for each
    instruction, as IFMA needs far fewer.
    """

    def __init__(self, replica: Replica, splits: int, randomness: random.Random) -> None:
        keys, self._randomness = replica.setup.keys, randomness
        key = next(iter(keys.private.values()))
        self._requests = KnownRequests(randomness, key)
        fastest = replica.setup.machine.back_end.number
        self.back_end = next(each for each in replica.back_ends if each.number <= fastest)
        new = partial(Instance, replica, key, keys.unlocked.master, splits, back_end=self.back_end)
        surveyor = new(record=True)
        self._survey = surveyor.ask(self._requests.raw())
        if not (self._survey.is_right and self._survey.commits):
            raise ModelError(self._survey.own_abort or "an undisturbed operation did not commit")
        self._recording = surveyor.take_recording("")
        self.instance = new()

    @property
    def extent(self) -> str:
        """The back end and its length, which a rate for each instruction has to be read with."""
        return f"back end {self.back_end}, {sum(self._survey.lengths):,} instructions a request"

    def run(self, per_million_instructions: Mapping[Cause, float], operations: int) -> Totals:
        """Ask for so many raw operations, with each cause striking at its rate."""
        self._rates, self._totals = per_million_instructions, Totals()
        totals, lengths = self._totals, self._survey.lengths
        for _ in range(operations):
            exchange = self.instance.ask(self._requests.raw(), self._strike)
            totals.operations += exchange.is_right
            totals.given_up += exchange.gave_up
            totals.wrong += not (exchange.is_right or exchange.gave_up)
            totals.unprotected += exchange.is_right and exchange.commits < len(lengths)
            totals.commits += exchange.commits
            totals.committed_instructions += sum(lengths[: exchange.commits])
        return totals

    def _strike(self, transaction: int, _attempts: int) -> Injection | None:
        (length, span, lines), totals = self._survey.transactions[transaction], self._totals
        # As if the write set were whole from the start, which overstates the aborts a little.
        exposure = {Cause.EVICTION: lines / (L1_SETS * L1_WAYS)}
        strikes = [
            (self._randomness.expovariate(rate * exposure.get(cause, 1) / 1e6), cause)
            for cause, rate in self._rates.items()
            if rate
        ]
        after, cause = min(strikes, default=(math.inf, Cause.INTERRUPT))
        if after >= length:
            return None
        totals.sites[self._recording.instruction_before(span[int(after / length * len(span))])] += 1
        totals.aborts[cause] += 1
        totals.aborted_instructions += int(after)
        return Injection(_STATUSES[cause])
