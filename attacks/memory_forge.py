"""The attacker changes and moves the program's memory: in RAM, by the page tables, and on disk.

It learns from the bus what goes with a line, such as a MAC, and moves any part of that along.

It passes if the program never goes on with a line that it did not write there. It fails if it does,
whatever the core then makes of that; or on a wrong result without a forgery. Its control is
`plain-cpu`, which must go on after each kind of forgery.
"""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from random import Random

from pudica.attacks.base import Observations, Scene
from pudica.attacks.hostile.forging import Forgery, Trials, flipped, put
from pudica.attacks.hostile.lines import MOST_PIECES, BusyLine, busy_lines, disturb
from pudica.attacks.hostile.victim import ProcessorAttack, Victim
from pudica.targets.processor.abi import LINE, PAGE
from pudica.validators.places import Region

CHANGED, MOVED = "a changed line", "a moved line"
REMAPPED, ON_DISK = "a remapped page", "a page that was forged on disk"
ROUNDS = 3


class MemoryForge(ProcessorAttack):
    """Tries each forgery on lines that the signer is working on."""

    name = "memory-forge"
    order = 230
    aims = proofs = awaited = (CHANGED, MOVED, REMAPPED, ON_DISK)
    limits = "forged memory on a modelled processor: not a denial of service, and no real chip"

    def run(self, scene: Scene) -> Observations:
        victim = Victim(scene)
        victim.sign_until_enough(partial(disturb, victim), stops=2)
        trials = Trials(scene, Region.MAPPING, attrgetter("forged_line_at"))
        yield from trials.run(_forgeries(scene.randomness), self.aims)


def _forgeries(randomness: Random) -> Iterator[Forgery]:
    def on_two_pages(victim: Victim, length: int) -> tuple[BusyLine, BusyLine]:
        one, *others = busy_lines(victim, length, randomness)
        return one, next(line for line in others if line.page != one.page)

    def change(victim: Victim, length: int) -> None:
        piece = busy_lines(victim, length, randomness)[0].now[0]
        victim.ram.write(piece.address, flipped(piece.data, randomness.randrange(8 * LINE)))

    def move(pieces: int, victim: Victim, length: int) -> None:
        to, source = busy_lines(victim, length, randomness)[:2]
        put(victim, to.now, source.now, pieces)

    def remap(victim: Victim, length: int) -> None:
        one, other = (line.page for line in on_two_pages(victim, length))
        table = victim.process.space.table
        table[one], table[other] = table[other], table[one]

    def on_disk(exchanges: bool, victim: Victim, length: int) -> None:
        one, other = on_two_pages(victim, length)
        victim.pager.page_all_out(victim.process.space)
        disk = victim.process.space.disk
        if exchanges:
            disk[one.page], disk[other.page] = disk[other.page], disk[one.page]
        else:
            disk[one.page] = flipped(disk[one.page], 8 * (one.now[0].address % PAGE))

    for _ in range(ROUNDS):
        yield Forgery(CHANGED, "one bit changed in RAM", change)
        for pieces in range(1, MOST_PIECES + 1):
            title = f"another line copied over it, with {pieces - 1} piece(s) of its metadata"
            yield Forgery(MOVED, title, partial(move, pieces))
        yield Forgery(REMAPPED, "two pages' frames exchanged", remap)
        yield Forgery(ON_DISK, "one bit changed on disk", partial(on_disk, False))
        yield Forgery(ON_DISK, "two pages exchanged on disk", partial(on_disk, True))


ATTACK = MemoryForge()
