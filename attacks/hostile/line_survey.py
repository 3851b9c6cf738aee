"""Tries forgeries on every line that the signer uses, just as the processor fetches it.

The lab rehearses each with the processor's own checks, and takes it back. The first that gives the
program a line that is not its own stays, and the program goes on with it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pudica.attacks.hostile.forging import SurveyTally
from pudica.attacks.hostile.victim import Burst, Victim
from pudica.targets.processor.abi import PAGE, ViolationError
from pudica.targets.processor.cache import Mapped

SPARE_FRAME = 1 << 24  # far beyond those that the pager gives out

Writes = Sequence[tuple[int, bytes]]


class Attempt(NamedTuple):
    """A forgery of the line at a virtual address."""

    title: str
    address: int
    physical: int  # where the page table sends the fill
    writes: Writes = ()  # to RAM, before it
    stored: bytes = b""  # a page that is loaded from disk into that frame before it


def from_disk(title: str, address: int, stored: bytes) -> Attempt:
    """Return the attempt to have a line come from this page on disk."""
    return Attempt(title, address, SPARE_FRAME + address % PAGE, stored=stored)


class LineSurvey:
    """The attempts on one signer."""

    def __init__(self, victim: Victim) -> None:
        self.tally, self._victim = SurveyTally(), victim

    def pieces(self, address: int, physical: int) -> Burst:
        """Return what the processor reads for a line: the line itself, and then any metadata."""
        victim = self._victim
        with victim.bus.tapped() as reads:
            victim.processor.rehearse(victim.process.space.slot, address, physical)
        return sorted(reads, key=lambda read: read.address != physical)

    def at_fills(self, attempts: Callable[[int, int], Iterable[Attempt]]) -> None:
        """From now on, make the attempts that are given for each fill's two addresses."""

        def on_fill(address: int, physical: int) -> bytes | None:
            return None if self.tally.accepted else self._first(attempts(address, physical))[1]

        self._victim.processor.on_fill = on_fill

    def at_faults(self, attempts: Callable[[int], Iterable[Attempt]]) -> None:
        """From now on, make the attempts that are given for a page, before it is loaded."""
        victim, serve = self._victim, self._victim.processor.on_page_fault

        def on_page_fault(page: int) -> None:
            if not self.tally.accepted and (taken := self._first(attempts(page))[0]):
                victim.process.space.table[page] = Mapped(taken.physical & -PAGE, is_private=True)
                victim.pager.switch_to(victim.process.space)
            else:
                serve(page)

        victim.processor.on_page_fault = on_page_fault

    def _first(self, attempts: Iterable[Attempt]) -> tuple[Attempt | None, bytes | None]:
        for attempt in attempts:
            try:
                plain = self._rehearse(attempt)
            except ViolationError:
                self.tally.refused += 1
                continue
            if plain != self._victim.witness.line_at(attempt.address):
                offset = attempt.address - self._victim.processor.program.base
                self.tally.accepted = f"{attempt.title}, at {offset:#x} in the program"
                return attempt, plain
            self.tally.without_effect += 1
        return None, None

    def _rehearse(self, attempt: Attempt) -> bytes:
        ram, processor = self._victim.ram, self._victim.processor
        slot = self._victim.process.space.slot
        true = [(at, ram.read(at, len(data))) for at, data in attempt.writes]
        for at, data in attempt.writes:
            ram.write(at, data)
        try:
            if attempt.stored:
                page, frame = attempt.address & -PAGE, attempt.physical & -PAGE
                processor.page_in(slot, page, frame, attempt.stored)
            return processor.rehearse(slot, attempt.address, attempt.physical)
        finally:
            for at, data in true:
                ram.write(at, data)


def run_with_stops(victim: Victim, length: int, at_stop: Callable[[], object]) -> None:
    """Let the signer answer. It is stopped twice, as lines that it has written must return too."""
    for instructions in (length // 3, length // 3):
        victim.run(instructions)
        if victim.is_working:
            at_stop()
    victim.run(2 * length)
