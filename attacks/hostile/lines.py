"""Finds the lines that the signer keeps changing, by listening on the bus."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from pudica.attacks.hostile.victim import Burst, Victim
from pudica.targets.processor.abi import PAGE
from pudica.validators.errors import PudicaError

INTERVAL = 20_000  # instructions: a few windows of the exponent
MOST_PIECES = 6  # of a burst that are forged by themselves: a line, its MAC, and its tree


class BusyLine(NamedTuple):
    """A line as it left the chip twice, with different contents."""

    before: Burst
    now: Burst
    page: int  # its virtual page


def busy_lines(
    victim: Victim, length: int, randomness: Random, meanwhile: Callable[[], None] = lambda: None
) -> list[BusyLine]:
    """Stop the signer twice in mid-operation, and return those lines, shuffled.

    It is left interrupted, with an empty cache. `meanwhile` is called at the first stop.
    """

    def stop_after(instructions: int) -> dict[int, tuple[Burst, int]]:
        victim.run(instructions)
        bursts = victim.flush()
        victim.interrupt()
        pages = {m.frame: page for page, m in victim.process.space.table.items() if m.is_private}
        return {
            pages[frame] + burst[0].address % PAGE: (burst, pages[frame])
            for burst in bursts
            if (frame := burst[0].address & -PAGE) in pages
        }

    before = stop_after(randomness.randrange(length // 10, length * 8 // 10))
    meanwhile()
    lines = [
        BusyLine(before[address][0], burst, page)
        for address, (burst, page) in stop_after(INTERVAL).items()
        if address in before and before[address][0][0].data != burst[0].data
    ]
    if len({line.page for line in lines}) < 2:
        raise PudicaError("the bus shows no lines that the signer is working on")
    randomness.shuffle(lines)
    return lines


def disturb(victim: Victim) -> None:
    """Do all that the forgeries do, but for forging: interrupt, flush, and page."""
    victim.interrupt()
    private = [page for page, mapped in victim.process.space.table.items() if mapped.is_private]
    with victim.kernel.ending_on_error(victim.process):
        for page in private[:2]:
            victim.pager.page_out(victim.process.space, page)
