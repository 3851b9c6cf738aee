"""The attacker puts back what the program once wrote: a line, all of RAM, or a page from disk.

Whatever went with a line on the bus, such as its MAC and its tree, is put back in any part too.
A survey tries every line and page that the signer writes. Keeping a write from RAM is a replay too.

It passes if the program never goes on with a line that it has since overwritten. It fails if it
does, whatever the core then makes of that; or on a wrong result without a forgery. Its control is
`plain-cpu`, which must go on after each kind of replay.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from operator import attrgetter
from random import Random

from pudica.attacks.base import Observations, Scene
from pudica.attacks.hostile.forging import Forgery, SurveyTally, Trials, put, surveyed
from pudica.attacks.hostile.line_survey import (
    Attempt,
    LineSurvey,
    from_disk,
    run_with_stops,
)
from pudica.attacks.hostile.lines import INTERVAL, MOST_PIECES, busy_lines, disturb
from pudica.attacks.hostile.victim import Burst, ProcessorAttack, Victim
from pudica.targets.processor.abi import PAGE
from pudica.validators.places import Region

LINE, RAM, ON_DISK = "an old line", "an old image of RAM", "an old page from disk"
LOST = "a write that was lost"
SURVEYED = surveyed(LINE, ON_DISK)
VERSIONS, STEP = 320, 700  # write-backs in a row, so that a short version wraps; instructions apart


class MemoryReplay(ProcessorAttack):
    """Surveys all lines, and leaves replays in place on some that the signer is working on."""

    name = "memory-replay"
    order = 240
    aims = proofs = awaited = (LINE, RAM, ON_DISK, LOST, *SURVEYED)
    limits = "replays within one run of a modelled processor: not of stored data, and no real chip"

    def run(self, scene: Scene) -> Observations:
        victim = Victim(scene)
        victim.sign_until_enough(partial(disturb, victim), stops=2)
        trials = Trials(scene, Region.MAPPING, attrgetter("forged_line_at"))
        forgeries = *surveys(scene.randomness), *_forgeries(scene.randomness)
        yield from trials.run(forgeries, self.aims)


def surveys(randomness: Random) -> Iterator[Forgery]:
    """Yield the surveys, and the ways to lose a write."""

    def lose(lose_writes: Callable[[Victim], None], victim: Victim, length: int) -> None:
        victim.run(randomness.randrange(length // 10, length * 8 // 10))
        victim.flush()
        victim.run(INTERVAL)
        lose_writes(victim)

    yield Forgery(SURVEYED[0], "old lines", _old_lines)
    yield Forgery(SURVEYED[1], "old pages", _old_pages)
    yield Forgery(LOST, "the cache dropped along with another key", partial(lose, _drop_cache))
    yield Forgery(LOST, "RAM blanked while the cache is written back", partial(lose, _blank_ram))


def _old_lines(victim: Victim, length: int) -> SurveyTally:
    survey, history = LineSurvey(victim), defaultdict[int, list[Burst]](list)

    def note(bursts: list[Burst]) -> None:
        for burst in bursts:
            history[burst[0].address].append(burst)

    def attempts(address: int, physical: int) -> Iterator[Attempt]:
        for age, burst in enumerate(reversed(history[physical][:-1])):
            line, *metadata = [(piece.address, piece.data) for piece in burst]
            # The latest with any part of its metadata, and the others with more and more of it.
            for size in range(len(burst)):
                for chosen in [metadata[:size]] if age else combinations(metadata, size):
                    title = f"a line put back, with {size} piece(s) of its metadata"
                    yield Attempt(title, address, physical, [line, *chosen])
        del history[physical][:-1]

    survey.at_fills(attempts)
    for _ in range(VERSIONS):
        victim.run(STEP)
        note(victim.flush(keep=True))
    run_with_stops(
        victim, length - VERSIONS * STEP, lambda: note(victim.flush() + victim.interrupt())
    )
    return survey.tally


def _old_pages(victim: Victim, length: int) -> SurveyTally:
    survey, space, witness = LineSurvey(victim), victim.process.space, victim.witness
    copies = {page: [stored] for page, stored in space.disk.items()}
    frames = defaultdict[int, list[int]](list)  # that each page has left
    latest: dict[int, bytes] = {}  # each line as it was at the stop before
    changed: dict[int, int] = {}  # for each page, a line that has changed since, and is in use

    def attempts(address: int) -> Iterator[Attempt]:
        page = address & -PAGE
        for frame in frames[page]:
            yield Attempt("a frame that the page has left", address, frame + address % PAGE)
        for stored in copies[page]:
            if stored != space.disk.get(page):
                yield from_disk("an earlier copy of a page", address, stored)

    def stop(pages_out: bool) -> None:
        victim.run(INTERVAL)
        victim.interrupt()
        now = {at: witness.line_at(at) for at in witness.used}
        changed.clear()
        changed.update({at & -PAGE: at for at in sorted(latest) if latest[at] != now[at]})
        latest.update(now)
        for page, mapped in list(space.table.items()) if pages_out else ():
            if mapped.is_private:
                victim.pager.page_out(space, page, reuse=False)
                frames[page].append(mapped.frame)
                copies[page].append(space.disk[page])

    def at_fill(address: int, _: int) -> Iterator[Attempt]:
        if address in changed.values():
            yield from attempts(address)

    victim.run(length // 2)
    survey.at_faults(lambda page: attempts(changed[page]) if page in changed else ())
    survey.at_fills(at_fill)
    # An old copy is offered in place of the latest, and then in place of a page that is in RAM.
    for pages_out in (True, True, False):
        if victim.is_working and not survey.tally.accepted:
            stop(pages_out)
    victim.run(2 * length)
    return survey.tally


def _drop_cache(victim: Victim) -> None:
    processor, spare = victim.processor, victim.process.space.slot + 1
    processor.xinval(processor.xalloc(victim.process.package.ticket, spare))
    processor.xrclm(spare)


def _blank_ram(victim: Victim) -> None:
    image = victim.ram.image()
    victim.ram.pages.clear()
    victim.flush()
    for address, page in image.items():
        victim.ram.write(address, page)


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

    for pieces in range(1, MOST_PIECES + 1):
        title = f"a line put back, with {pieces - 1} piece(s) of its metadata"
        yield Forgery(LINE, title, partial(line, pieces))
    yield Forgery(RAM, "all of RAM put back", partial(ram, False))
    yield Forgery(RAM, "all of RAM put back, but for the saved registers", partial(ram, True))
    for _ in range(2):
        yield Forgery(ON_DISK, "an earlier copy of a page loaded from disk", page)


ATTACK = MemoryReplay()
