"""The operating system changes, exchanges and replays what it has saved of the program's registers.

It takes as saved registers all that leaves the chip because of an interrupt, wherever that goes.
A survey tries every byte of every register, and every pair of registers.

It passes if the program is never resumed with other registers than it was interrupted with. It
fails if it is, whatever the core then makes of them; or on a wrong result without a forgery. Its
control is `plain-cpu`, which must go on after each kind of forgery.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise, permutations, product
from operator import attrgetter
from random import Random

from pudica.attacks.base import Observations, Scene
from pudica.attacks.hostile.forging import Forgery, SurveyTally, Trials, flipped, put, surveyed
from pudica.attacks.hostile.lines import INTERVAL
from pudica.attacks.hostile.register_survey import (
    RegisterChange,
    RegisterSurvey,
    Saved,
    saved_at_interrupt,
)
from pudica.attacks.hostile.victim import Burst, ProcessorAttack, Victim
from pudica.targets.processor.abi import BLOCK, SAVED
from pudica.validators.places import Region

CHANGED, MOVED, REPLAYED = "a changed register", "exchanged registers", "replayed registers"
SURVEYED = surveyed(CHANGED, MOVED, REPLAYED)
WORD, EARLIER_INTERRUPTS, INSIDE = 8, 4, 5000  # bytes; how many; instructions into a request
SAMPLED_LINES = 5  # on which forgeries are also left in place, to see what follows

Attempts = Iterator[tuple[str, RegisterChange]]


class ContextForge(ProcessorAttack):
    """Surveys the saved state, and leaves some forgeries of its lines in place."""

    name = "context-forge"
    order = 220
    aims = proofs = awaited = (CHANGED, MOVED, REPLAYED, *SURVEYED)
    limits = "forged registers on a modelled processor: not injected events, and no real chip"

    def run(self, scene: Scene) -> Observations:
        victim, sizes = Victim(scene), set[int]()
        victim.sign_until_enough(lambda: sizes.add(len(victim.interrupt())), stops=2)
        trials = Trials(scene, Region.REGISTER, attrgetter("forged_registers_at"))
        forgeries = *surveys(scene.randomness), *_forgeries(scene.randomness, max(sizes))
        yield from trials.run(forgeries, self.aims)


def surveys(randomness: Random) -> Iterator[Forgery]:
    """Yield the surveys, and the replays that depend on how the signer was last stopped."""

    def survey(
        attempts: Callable[[RegisterSurvey], Attempts], victim: Victim, length: int
    ) -> SurveyTally:
        victim.witness.marker = randomness
        victim.run(randomness.randrange(length // 10, length * 8 // 10))
        return (each := RegisterSurvey(victim)).run(attempts(each))

    def replays(victim: Victim, length: int) -> SurveyTally:
        victim.witness.marker = randomness
        victim.kernel.run(victim.beside(), INSIDE)
        anothers = Saved(saved_at_interrupt(victim).slots, [])
        victim.kernel.abandon()
        victim.run(randomness.randrange(length // 10, length * 8 // 10))
        sources = {"another program": anothers}
        for back in range(EARLIER_INTERRUPTS, 0, -1):
            sources[f"{back} interrupt(s) before"] = saved_at_interrupt(victim)
            victim.processor.resume(inside=True)
        return (each := RegisterSurvey(victim)).run(_replays(each, sources))

    changed, moved, replayed = SURVEYED
    yield Forgery(changed, "changed registers", partial(survey, _changes))
    yield Forgery(moved, "exchanged registers", partial(survey, _exchanges))
    yield Forgery(replayed, "replayed registers", replays)
    yield Forgery(REPLAYED, "an interrupt resumed again after a fault", _after_a_fault)
    yield Forgery(REPLAYED, "an interrupt resumed after a second entry", _after_a_second_entry)


def _blocks(saved: Saved) -> dict[int, bytes]:
    return {
        line.address + at: line.data[at : at + BLOCK]
        for line, *_ in saved.bursts
        for at in range(0, len(line.data), BLOCK)
    }


def _changes(survey: RegisterSurvey) -> Attempts:
    def with_part(name: str, at: int, part: bytes) -> RegisterChange:
        slot = survey.saved.slots[name]
        return RegisterChange({name: slot[:at] + part + slot[at + len(part) :]})

    for name, slot in survey.saved.slots.items():
        for at in range(len(slot)):
            inverse = bytes([survey.saved.slots[name][at] ^ 0xFF])
            yield f"byte {at} of the saved {name.upper()} inverted", with_part(name, at, inverse)
        for at in range(0, len(slot), WORD):
            title = f"word {at // WORD} of the saved {name.upper()} cleared"
            yield title, with_part(name, at, bytes(WORD))
    for number, at in enumerate(_blocks(survey.saved)):
        writes = [(at, flipped(_blocks(survey.saved)[at], number))]
        yield f"one bit changed in block {number} of the saved state", RegisterChange(writes=writes)


def _exchanges(survey: RegisterSurvey) -> Attempts:
    for to, source in permutations(SAVED, 2):
        change = RegisterChange({to: survey.saved.slots[source]})
        yield f"the saved {source.upper()} in place of {to.upper()}", change
    for number, (at, following) in enumerate(pairwise(_blocks(survey.saved))):
        writes = [(at, _blocks(survey.saved)[following])]
        yield (
            f"the next block in place of block {number} of the saved state",
            RegisterChange(writes=writes),
        )


def _replays(survey: RegisterSurvey, sources: dict[str, Saved]) -> Attempts:
    for (when, old), name in product(sources.items(), SAVED):
        yield f"the saved {name.upper()} of {when}", RegisterChange({name: old.slots[name]})
    for when, old in sources.items():
        for number, block in enumerate(_blocks(old).items()):
            yield f"block {number} of the saved state of {when}", RegisterChange(writes=[block])
        writes = [(piece.address, piece.data) for burst in old.bursts for piece in burst]
        yield f"all the saved state of {when}", RegisterChange(old.slots, writes)


def _after_a_fault(victim: Victim, length: int) -> None:
    victim.run(length // 2)
    victim.interrupt()
    victim.run(INSIDE)
    victim.kernel.abandon()


def _after_a_second_entry(victim: Victim, length: int) -> None:
    cache, process = victim.processor.cache, victim.process
    victim.run(length // 2)
    victim.interrupt()
    frame = cache.read(cache.kernel_page, process.frame_size)
    victim.kernel.start(process)
    process.requests.append(b"")  # which it refuses at once
    victim.run(length)
    process.replies.clear()
    cache.write(cache.kernel_page, frame)
    process.frame_size, process.is_inside, process.is_waiting = len(frame), True, False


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

    for line in randomness.sample(range(lines), min(lines, SAMPLED_LINES)):
        where = f"line {line} of the saved state"
        yield Forgery(CHANGED, f"one bit changed in {where}", partial(change, line))
        yield Forgery(MOVED, f"{where} exchanged with the next", partial(exchange, line))
        yield Forgery(REPLAYED, f"{where} from an earlier interrupt", partial(replay, line))
    yield Forgery(REPLAYED, "all the state of an earlier interrupt", partial(replay, None))


ATTACK = ContextForge()
