"""The operating system changes, exchanges and replays what it has saved of the program's registers.

It takes as saved registers all that leaves the chip because of an interrupt, wherever that goes.

It passes if the program is never resumed with other registers than it was interrupted with. It
fails if it is, whatever the core then makes of them; or on a wrong result without a forgery. Its
control is `plain-cpu`, which must go on after each kind of forgery.
"""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from random import Random

from pudica.attacks.base import Observations, Scene
from pudica.attacks.hostile.forging import Forgery, Trials, flipped, put
from pudica.attacks.hostile.lines import INTERVAL
from pudica.attacks.hostile.victim import Burst, ProcessorAttack, Victim
from pudica.validators.places import Region

CHANGED, MOVED, REPLAYED = "a changed register", "exchanged registers", "replayed registers"
ROUNDS = 3


class ContextForge(ProcessorAttack):
    """Tries each forgery on every line of the saved state."""

    name = "context-forge"
    order = 220
    aims = proofs = awaited = (CHANGED, MOVED, REPLAYED)
    limits = "forged registers on a modelled processor: not injected events, and no real chip"

    def run(self, scene: Scene) -> Observations:
        victim, sizes = Victim(scene), set[int]()
        victim.sign_until_enough(lambda: sizes.add(len(victim.interrupt())), stops=2)
        trials = Trials(scene, Region.REGISTER, attrgetter("forged_registers_at"))
        yield from trials.run(_forgeries(scene.randomness, max(sizes)), self.aims)


def _forgeries(randomness: Random, lines: int) -> Iterator[Forgery]:
    def saved(victim: Victim, length: int) -> list[Burst]:
        victim.run(randomness.randrange(length // 10, length * 8 // 10))
        return victim.interrupt()

    def change(line: int, victim: Victim, length: int) -> None:
        piece = (bursts := saved(victim, length))[line % len(bursts)][0]
        victim.ram.write(piece.address, flipped(piece.data, randomness.randrange(64)))

    def exchange(line: int, victim: Victim, length: int) -> None:
        bursts = saved(victim, length)
        one, other = (bursts[at % len(bursts)] for at in (line, line + 1))
        put(victim, one, other)
        put(victim, other, one)

    def replay(line: int | None, victim: Victim, length: int) -> None:
        earlier = saved(victim, length)
        victim.run(randomness.randrange(1, INTERVAL))
        victim.interrupt()
        for burst in earlier if line is None else [earlier[line % len(earlier)]]:
            put(victim, burst, burst)

    for line in range(lines):
        where = f"line {line} of the saved state"
        yield Forgery(CHANGED, f"one bit changed in {where}", partial(change, line))
        yield Forgery(MOVED, f"{where} exchanged with the next", partial(exchange, line))
        yield Forgery(REPLAYED, f"{where} from an earlier interrupt", partial(replay, line))
    for _ in range(ROUNDS):
        yield Forgery(REPLAYED, "all the state of an earlier interrupt", partial(replay, None))


ATTACK = ContextForge()
