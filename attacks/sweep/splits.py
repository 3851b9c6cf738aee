"""Operations in many short steps, which take other paths than the few long ones of a calm host."""

from pudica.attacks.base import Observations
from pudica.attacks.sweep.differential import DifferentialRun, Subject
from pudica.targets.host.machine import BackEnd
from pudica.targets.protocol.client import Status
from pudica.targets.protocol.limits import DEFAULT_SPLITS, MAX_SPLITS
from pudica.targets.replica import aborts
from pudica.validators.errors import PudicaError

MANY, BITS = 64, 2048  # at this size, the splits decide the width of the window
STUCK_AT, STUCK_FOR = 2, 10  # as in native/service/adaptive.c, two rounds of aborts


def many_splits(subject: Subject) -> Observations:
    """Compare one operation that is cut into MANY splits.

    At the most splits, every other step of IFMA's has no bit to work on. That is compared too,
    unless the target's own splits will get there.
    """
    if not subject.replica.runs_whole_core:
        return
    differential = DifferentialRun(subject, subject.key(BITS), MANY)
    yield from differential.compare(differential.requests.raw(), f" in {MANY} splits")
    if subject.back_end is BackEnd.IFMA and not subject.replica.adapts_splits:
        differential = DifferentialRun(subject, subject.key(), MAX_SPLITS)
        yield from differential.compare(differential.requests.raw(), f" in {MAX_SPLITS} splits")


def adapting(subject: Subject) -> DifferentialRun:
    """Return instances that may raise their own splits up to the limit."""
    return DifferentialRun(subject, subject.key(), DEFAULT_SPLITS, most_splits=MAX_SPLITS)


def rising_splits(differential: DifferentialRun) -> Observations:
    """Drive the target's own splits up to their limit with aborts."""
    plan = aborts.for_a_while(STUCK_AT, STUCK_FOR)
    yield from differential.compare(differential.requests.raw(), " that begins again", plan)
    plan, how = aborts.without_end(1, 0, aborts.EARLY), " that aborts at every number of splits"
    yield from differential.compare(differential.requests.raw(), how, plan, refusal=Status.ABORTED)


def falling_splits(differential: DifferentialRun) -> Observations:
    """Compare operations while the splits fall again from their limit."""
    taken = []
    for _ in range((MAX_SPLITS // DEFAULT_SPLITS).bit_length()):
        yield from differential.compare(differential.requests.raw(), " with raised splits")
        taken.append(differential.run.commits)
    if max(taken) != MAX_SPLITS:
        raise PudicaError(f"aborts did not raise the splits to {MAX_SPLITS}, so those went unseen")
