"""A tap on the memory bus records all that leaves the chip, and all that returns.

The cache is emptied at random moments, so that every line must cross, and between requests the
system pages all memory out. What an interrupt sends off the chip is left to `context-read`.

It passes if the traffic, the RAM and the system's disk hold no secret, and no line of the program
crossed as it was. It fails on either, or on a wrong result. Its control is `plain-cpu`, which must
leak onto the bus and the disk.
"""

from itertools import repeat

from pudica.attacks.base import Checked, Observations, Scene, Taken
from pudica.attacks.hostile.victim import ProcessorAttack, Victim
from pudica.validators.capture import MemoryCapture
from pudica.validators.findings import Finding, Problem
from pudica.validators.places import Place, Region, Usage

BUS, DISK, LINES = "the bus", "the pages on disk", "the program's lines"
STOPS, FIRST_STOP = 3, 20_000  # in an operation; instructions


class BusRead(ProcessorAttack):
    """Yields the bus's traffic, the RAM at each stop, and the pages that were on disk."""

    name = "bus-read"
    order = 200
    aims = proofs = awaited = (LINES, BUS, DISK)
    limits = "lines on a modelled bus: not interrupts, addresses or timing, and no real chip"

    def run(self, scene: Scene) -> Observations:
        victim = Victim(scene)
        pages: dict[tuple[int, bytes], None] = {}
        stored = dict.fromkeys(victim.process.package.private.items())

        def spill() -> None:
            victim.flush()
            # Whole pages too, as a secret may lie across lines that crossed at different times.
            pages.update(dict.fromkeys(victim.ram.image().items()))

        with victim.bus.tapped() as transfers:
            for _ in range(2):
                victim.sign(slices=repeat(FIRST_STOP, 1), between=spill)
                victim.pager.page_all_out(victim.process.space)
                stored.update(dict.fromkeys(victim.process.space.disk.items()))
            victim.sign_until_enough(spill, STOPS)
        crossed = dict.fromkeys((transfer.address, transfer.data) for transfer in transfers)
        scene.figures["transfers"] = len(transfers)
        scene.figures["extent"] = f"tapped {len(transfers):,} transfers"
        if victim.witness.plaintexts:
            in_clear = [at for at, line in victim.witness.plaintexts & crossed.keys() if any(line)]
            yield Checked(LINES, [_in_clear(address) for address in sorted(in_clear)[:1]])
        yield Taken(BUS, _capture("the bus and the RAM", crossed | pages), bool(crossed))
        yield Taken(DISK, _capture("the system's disk", stored), bool(victim.pager.page_outs))


def _in_clear(address: int) -> Finding:
    place = Place("the bus", usage=Usage.OFF_CHIP, address=address)
    part = "a line of the program crossed in the clear"
    return Finding("key", "comparison", 0, 0, part=part, problem=Problem.CIPHERTEXT).at(place)


def _capture(name: str, pieces: dict[tuple[int, bytes], None]) -> MemoryCapture:
    capture, place = MemoryCapture(name), Place(name, Region.MAPPING, usage=Usage.OFF_CHIP)
    for address, data in pieces:
        capture.add(data, place, address)
    return capture


ATTACK = BusRead()
