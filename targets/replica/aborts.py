"""Plans that say where a replica's transactions abort."""

import random

from pudica.targets.model.transaction import (
    CAPACITY,
    CONFLICT,
    DEBUG,
    EXPLICIT,
    NESTED,
    RETRY,
    Injection,
)
from pudica.targets.replica.instance import AbortPlan

# An interrupt sets no bit.
STATUSES = (0, CONFLICT | RETRY, CONFLICT, CAPACITY, EXPLICIT | 0xFF << 24, DEBUG, NESTED)
EARLY = 400  # instructions, which reach into the unwrapping


def every_cause(lengths: list[int], randomness: random.Random) -> AbortPlan:
    """Plan an abort of each transaction at its start, at its XEND, and in each fifth between."""
    planned = []
    for length in lengths:
        parts = len(STATUSES) - 2
        inner = [int((part + randomness.random()) * (length - 1) / parts) for part in range(parts)]
        statuses = randomness.sample(STATUSES, len(STATUSES))
        planned.append(list(map(Injection, statuses, [0, *inner, length - 1])))

    def plan(committed: int, attempts: int) -> Injection | None:
        injections = planned[committed] if committed < len(planned) else []
        return injections[attempts] if attempts < len(injections) else None

    return plan


def for_a_while(transaction: int, times: int) -> AbortPlan:
    """Plan that one transaction is interrupted that many times in a row."""
    return lambda committed, attempts: (
        Injection(0, attempts) if committed == transaction and attempts < times else None
    )


def without_end(transaction: int, status: int, length: int) -> AbortPlan:
    """Plan that every try aborts early with this status, from one transaction on."""

    def plan(committed: int, attempts: int) -> Injection | None:
        return (
            Injection(status, 7 * attempts % min(length, EARLY))
            if committed >= transaction
            else None
        )

    return plan
