"""Operations in many short steps, which take other paths than the few long ones of a calm host."""

from pudica.attacks.base import Observations
from pudica.attacks.sweep.differential import Coverage, DifferentialRun
from pudica.targets.keys.wrapping import KEY_SIZES
from pudica.targets.protocol.client import Status
from pudica.targets.protocol.limits import DEFAULT_SPLITS, MAX_SPLITS
from pudica.targets.replica import aborts
from pudica.targets.replica.base import Replica
from pudica.validators.errors import PudicaError

MANY, BITS = 64, 2048  # at this size, the splits decide the width of the window
STUCK_AT, STUCK_FOR = 2, 10  # as in native/service/adaptive.c, two rounds of aborts


def many_splits(replica: Replica, coverage: Coverage) -> Observations:
    """Compare one operation that is cut into MANY splits."""
    differential = DifferentialRun(
        replica, replica.setup.keys.source.rsa("lab", BITS), MANY, coverage
    )
    yield from differential.compare(differential.requests.raw(), f" in {MANY} splits")


def adapted_splits(replica: Replica, coverage: Coverage) -> Observations:
    """Drive the target's own splits up to their limit with aborts, and let them fall again."""
    key = replica.setup.keys.source.rsa("lab", KEY_SIZES[0])
    differential = DifferentialRun(replica, key, DEFAULT_SPLITS, coverage, most_splits=MAX_SPLITS)
    plan = aborts.for_a_while(STUCK_AT, STUCK_FOR)
    yield from differential.compare(differential.requests.raw(), " that begins again", plan)
    plan, how = aborts.without_end(1, 0, aborts.EARLY), " that aborts at every number of splits"
    yield from differential.compare(differential.requests.raw(), how, plan, refusal=Status.ABORTED)
    taken = []
    for _ in range((MAX_SPLITS // DEFAULT_SPLITS).bit_length()):
        yield from differential.compare(differential.requests.raw(), " with raised splits")
        taken.append(differential.run.commits)
    if max(taken) != MAX_SPLITS:
        raise PudicaError(f"aborts did not raise the splits to {MAX_SPLITS}, so those went unseen")
