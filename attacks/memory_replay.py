"""The attacker puts back what the program once wrote: a line, all of RAM, or a page from disk.

Whatever went with a line on the bus, such as its MAC and its tree, is put back in any part too.

It passes if the program never goes on with a line that it has since overwritten. It fails if it
does, whatever the core then makes of that; or on a wrong result without a forgery. Its control is
`plain-cpu`, which must go on after each kind of replay.
"""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from random import Random

from pudica.attacks.base import Observations, Scene
from pudica.attacks.hostile.forging import Forgery, Trials, put
from pudica.attacks.hostile.lines import MOST_PIECES, busy_lines, disturb
from pudica.attacks.hostile.victim import ProcessorAttack, Victim
from pudica.validators.places import Region

LINE, RAM, PAGE = "an old line", "an old image of RAM", "an old page from disk"
ROUNDS = 3


class MemoryReplay(ProcessorAttack):
    """Tries each replay on lines that the signer is working on."""

    name = "memory-replay"
    order = 240
    aims = proofs = awaited = (LINE, RAM, PAGE)
    limits = "replays within one run of a modelled processor: not of stored data, and no real chip"

    def run(self, scene: Scene) -> Observations:
        victim = Victim(scene)
        victim.sign_until_enough(partial(disturb, victim), stops=2)
        trials = Trials(scene, Region.MAPPING, attrgetter("forged_line_at"))
        yield from trials.run(_forgeries(scene.randomness), self.aims)


def _forgeries(randomness: Random) -> Iterator[Forgery]:
    def line(pieces: int, victim: Victim, length: int) -> None:
        old = busy_lines(victim, length, randomness)[0].before
        put(victim, old, old, pieces)

    def ram(keeps_registers: bool, victim: Victim, length: int) -> None:
        image: dict[int, bytes] = {}
        busy_lines(victim, length, randomness, lambda: image.update(victim.ram.image()))
        victim.run(1)
        saved = victim.interrupt()
        for address, page in image.items():
            victim.ram.write(address, page)
        for burst in saved if keeps_registers else ():
            put(victim, burst, burst)

    def page(victim: Victim, length: int) -> None:
        space, old = victim.process.space, dict[int, bytes]()

        def page_out() -> None:
            victim.pager.page_all_out(space)
            old.update(space.disk)

        chosen = busy_lines(victim, length, randomness, page_out)[0].page
        victim.pager.page_out(space, chosen)
        space.disk[chosen] = old[chosen]

    for _ in range(ROUNDS):
        for pieces in range(1, MOST_PIECES + 1):
            title = f"a line put back, with {pieces - 1} piece(s) of its metadata"
            yield Forgery(LINE, title, partial(line, pieces))
        yield Forgery(RAM, "all of RAM put back", partial(ram, False))
        yield Forgery(RAM, "all of RAM put back, but for the saved registers", partial(ram, True))
        yield Forgery(PAGE, "an earlier copy of a page loaded from disk", page)


ATTACK = MemoryReplay()
