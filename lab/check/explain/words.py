"""Chooses the word to watch in each copy, and the words to watch in each rerun."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pudica.lab.check.explain.copies import Copy
from pudica.targets.unwinding.watchpoints import SLOTS, Trigger

REACH = 64  # how far from a copy's middle its word may be


@dataclass(eq=False)
class WatchedWord:
    """A few aligned bytes inside some copies. Whoever wrote them last wrote those copies."""

    trigger: Trigger
    value: bytes | None = field(repr=False)  # None if it differs from run to run
    copies: list[Copy] = field(default_factory=list)
    is_retry: bool = False

    @property
    def freers(self) -> set[str]:
        """The functions that each need a slot beside it."""
        return {name for copy in self.copies for name in copy.freers}

    def may_be_copy(self, value: bytes) -> bool:
        """Whether a write that leaves this value is worth remembering."""
        return any(value) if self.value is None else value == self.value

    def serves(self, copy: Copy) -> bool:
        """Whether it lies within the copy."""
        theirs = copy.bytes_at(*self.trigger)
        return bool(theirs) and self.value == (None if copy.varies else theirs)


def _best_word(copy: Copy) -> Trigger:
    """Return the word that other data is least likely to equal: zeros and text are common."""
    near = range(copy.middle - REACH, copy.middle + REACH)
    words = [Trigger(at, size) for size in (8, 4, 2, 1) for at in near if not at % size]
    return max(
        words,
        key=lambda word: (
            min(len({*copy.bytes_at(*word)} - {0}), 4),
            len(copy.bytes_at(*word)),
            -abs(word.address - copy.middle),
        ),
    )


def words_for(copies: Sequence[Copy]) -> list[WatchedWord]:
    """Return words for all the copies, in their order. Processes and moments share them."""
    words: list[WatchedWord] = []
    # The short ones choose first, as they are often what is left of the long ones.
    for copy in sorted(copies, key=lambda copy: len(copy.data)):
        if not (word := next((word for word in words if word.serves(copy)), None)):
            trigger = _best_word(copy)
            word = WatchedWord(trigger, None if copy.varies else copy.bytes_at(*trigger))
            words.append(word)
        word.copies.append(copy)
    rank = {copy: number for number, copy in enumerate(copies)}
    return sorted(words, key=lambda word: min(rank[copy] for copy in word.copies))


def freers_of(words: Iterable[WatchedWord]) -> list[str]:
    return sorted({name for word in words for name in word.freers})


def take_batch(waiting: deque[WatchedWord]) -> list[WatchedWord]:
    """Remove and return the first words that fit into the slots together."""
    batch: list[WatchedWord] = []
    for word in [*waiting]:
        if len(batch) + 1 + len(freers_of([*batch, word])) <= SLOTS:
            batch.append(word)
            waiting.remove(word)
    return batch
