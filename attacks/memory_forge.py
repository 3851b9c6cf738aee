"""The attacker changes and moves the program's memory: in RAM, by the page tables, and on disk.

It learns from the bus what goes with a line, such as a MAC, and moves any part of that along.
A survey tries every line that the signer uses, its code too.

It passes if the program never goes on with a line that it did not write there. It fails if it does,
whatever the core then makes of that; or on a wrong result without a forgery. Its control is
`plain-cpu`, which must go on after each kind of forgery.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from operator import attrgetter
from random import Random

from pudica.attacks.base import Observations, Scene
from pudica.attacks.hostile.forging import Forgery, SurveyTally, Trials, flipped, put, surveyed
from pudica.attacks.hostile.line_survey import Attempt, LineSurvey, from_disk, run_with_stops
from pudica.attacks.hostile.lines import MOST_PIECES, BusyLine, busy_lines, disturb
from pudica.attacks.hostile.victim import ProcessorAttack, Victim
from pudica.targets.processor.abi import BLOCK, LINE, PAGE
from pudica.validators.places import Region

CHANGED, MOVED = "a changed line", "a moved line"
REMAPPED, ON_DISK = "a remapped page", "a page that was forged on disk"
SURVEYED = surveyed(CHANGED, MOVED, REMAPPED, ON_DISK)
ROUNDS = 2
ADDRESS_BITS = [LINE << number for number in range(16)]  # that tell lines apart


class MemoryForge(ProcessorAttack):
    """Surveys all lines, and leaves forgeries in place on some that the signer is working on."""

    name = "memory-forge"
    order = 230
    aims = proofs = awaited = (CHANGED, MOVED, REMAPPED, ON_DISK, *SURVEYED)
    limits = "forged memory on a modelled processor: not a denial of service, and no real chip"

    def run(self, scene: Scene) -> Observations:
        victim = Victim(scene)
        victim.sign_until_enough(partial(disturb, victim), stops=2)
        trials = Trials(scene, Region.MAPPING, attrgetter("forged_line_at"))
        forgeries = *surveys(scene.randomness), *_forgeries(scene.randomness)
        yield from trials.run(forgeries, self.aims)


def surveys(randomness: Random) -> Iterator[Forgery]:
    """Yield the surveys, and the forgeries that leave RAM alone."""
    turns = count(randomness.randrange(8 * LINE))  # of the bit that is changed

    def changes(survey: LineSurvey, _: Victim, address: int, physical: int) -> Iterator[Attempt]:
        line, *metadata = survey.pieces(address, physical)
        bit, blocks = next(turns) % (8 * BLOCK), range(0, LINE, BLOCK)
        forged = [("one bit changed", flipped(line.data, 8 * at + bit)) for at in blocks]
        forged += [
            ("a bit changed in two blocks", flipped(forged[0][1], 8 * BLOCK + bit)),
            ("the blocks in another order", line.data[BLOCK:] + line.data[:BLOCK]),
        ]
        for title, data in forged:
            yield Attempt(title, address, physical, [(physical, data)])
        for byte in b"\0\xff" if metadata else ():
            blank = [(piece.address, bytes([byte]) * len(piece.data)) for piece in metadata]
            for kept in range(len(blank)):
                writes = [(physical, forged[0][1]), *blank[: kept + 1]]
                yield Attempt("one bit changed, and metadata blanked", address, physical, writes)

    def moves(survey: LineSurvey, victim: Victim, address: int, physical: int) -> Iterator[Attempt]:
        places = survey.pieces(address, physical)
        for source in _neighbours(victim, address, physical):
            writes = []
            for place, piece in zip(places, survey.pieces(*source), strict=False):
                if place.data != piece.data:
                    writes.append((place.address, piece.data))
                    yield Attempt("another line copied over it", address, physical, writes)

    def remaps(_: LineSurvey, victim: Victim, address: int, physical: int) -> Iterator[Attempt]:
        for frame in {*_frames(victim).values()} - {physical & -PAGE}:
            yield Attempt("another page's frame mapped", address, frame + address % PAGE)

    def on_disk(victim: Victim, length: int) -> SurveyTally:
        def attempts(page: int) -> Iterator[Attempt]:
            lines = sorted(at for at in victim.witness.used if at & -PAGE == page)
            for at in lines:
                stored = flipped(disk[page], 8 * (at % PAGE) + next(turns) % (8 * LINE))
                yield from_disk("one bit changed on disk", at, stored)
            for other in sorted(disk.keys() - {page}) if lines else ():
                yield from_disk("another page from disk", lines[0], disk[other])

        victim.run(2 * length)
        victim.pager.page_all_out(victim.process.space)
        disk, survey = victim.process.space.disk.copy(), LineSurvey(victim)
        survey.at_faults(attempts)
        victim.ask()
        victim.run(2 * length)
        return survey.tally

    titles = "changed lines", "moved lines", "remapped pages"
    for aim, title, attempts in zip(SURVEYED, titles, (changes, moves, remaps), strict=False):
        yield Forgery(aim, title, partial(_at_fills, attempts))
    yield Forgery(SURVEYED[-1], "pages on disk", on_disk)
    yield Forgery(CHANGED, "a second thread on the same stack", _second_thread)
    yield Forgery(REMAPPED, "a page marked as unprotected", partial(_open_up, randomness))


def _second_thread(victim: Victim, length: int) -> None:
    victim.run(length // 2)
    victim.kernel.run(victim.second_thread(), length // 4)


def _open_up(randomness: Random, victim: Victim, length: int) -> None:
    page, table = busy_lines(victim, length, randomness)[0].page, victim.process.space.table
    table[page] = table[page]._replace(is_private=False)


def _at_fills(
    attempts: Callable[[LineSurvey, Victim, int, int], Iterator[Attempt]],
    victim: Victim,
    length: int,
) -> SurveyTally:
    """Survey each line at its first fill, and again at the first after it has changed."""
    survey, seen = LineSurvey(victim), defaultdict[int, set[bytes]](set)

    def if_new(address: int, physical: int) -> Iterator[Attempt]:
        contents, now = seen[address], victim.witness.line_at(address)
        if len(contents) < 2 and now not in contents:
            contents.add(now)
            yield from attempts(survey, victim, address, physical)

    victim.run(1)
    victim.page_all_in()
    victim.flush()
    survey.at_fills(if_new)
    run_with_stops(victim, length, victim.interrupt)
    return survey.tally


def _frames(victim: Victim) -> dict[int, int]:
    return {page: m.frame for page, m in victim.process.space.table.items() if m.is_private}


def _neighbours(victim: Victim, address: int, physical: int) -> list[tuple[int, int]]:
    """Return the lines whose virtual or physical address differs from this one's in one bit."""
    return sorted(
        {
            (page + own % PAGE, frame + own % PAGE)
            for page, frame in _frames(victim).items()
            for start, own in ((page, address), (frame, physical))
            if start ^ own & -PAGE in ADDRESS_BITS
        }
        | {(address ^ bit, physical ^ bit) for bit in ADDRESS_BITS if bit < PAGE}
    )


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

    for pieces in range(1, MOST_PIECES + 1):
        title = f"another line copied over it, with {pieces - 1} piece(s) of its metadata"
        yield Forgery(MOVED, title, partial(move, pieces))
    yield Forgery(ON_DISK, "two pages exchanged on disk", partial(on_disk, True))
    for _ in range(ROUNDS):
        yield Forgery(CHANGED, "one bit changed in RAM", change)
        yield Forgery(REMAPPED, "two pages' frames exchanged", remap)
        yield Forgery(ON_DISK, "one bit changed on disk", partial(on_disk, False))


ATTACK = MemoryForge()
