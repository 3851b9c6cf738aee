"""What a rerun has seen of a copy, and which writer follows from that."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from pudica.lab.check.explain import reasons
from pudica.lab.check.explain.copies import Copy, Occasion
from pudica.targets.tracing.supervisor import Lineage
from pudica.targets.unwinding.snapshot import StackSnapshot
from pudica.validators.places import Frame

Stack = tuple[Frame, ...]


@dataclass(frozen=True)
class Sighting:
    """A copy, seen again in its place and on its occasion."""

    copy: Copy
    lineage: Lineage
    writer: StackSnapshot | None
    freer: StackSnapshot | None = None
    unexplained: str = ""
    # What was there, if other bytes than before. It counts only if a search finds the secret in it.
    other_bytes: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Explanation:
    """The stacks of one finding, or why it has no writer."""

    written_by: Stack = ()
    freed_by: Stack = ()
    unexplained: str = ""


def in_own_process(
    copy: Copy, sightings: Sequence[Sighting], holders: Collection[Lineage | None]
) -> list[Sighting]:
    """Return the sightings in the copy's process, or else in a sibling that took over its part.

    A server's workers take turns by chance. The `holders` had such a copy of their own.
    """
    if copy.lineage is None:
        return [*sightings]
    return [each for each in sightings if each.lineage == copy.lineage] or [
        each
        for each in sightings
        if each.lineage[:-1] == copy.lineage[:-1] and each.lineage not in holders
    ]


def explanations(
    copy: Copy, sightings: Sequence[Sighting], unwind: Callable[[StackSnapshot], Stack]
) -> list[Explanation]:
    """Return an explanation for each of the copy's findings, from one or more sightings."""
    seen = [
        Explanation(
            unwind(each.writer) if each.writer else (),
            unwind(each.freer) if each.freer else (),
            each.unexplained,
        )
        for each in sightings
    ]
    is_in_order = copy.occasion is not Occasion.MOMENT and len({s.lineage for s in sightings}) == 1
    if is_in_order and len(seen) == len(copy.ids):
        return seen
    writers, freers = {each.written_by for each in seen}, {each.freed_by for each in seen}
    agreed = Explanation(
        seen[0].written_by if len(writers) == 1 else (),
        seen[0].freed_by if len(freers) == 1 else (),
        seen[0].unexplained if len(writers) == 1 else reasons.AMBIGUOUS,
    )
    return [agreed] * len(copy.ids)
