"""A tap on the memory bus records all that leaves the chip, and all that returns.

The cache is emptied at random moments, so that every line must cross, and between requests the
system pages all memory out. What an interrupt sends off the chip is left to `context-read`.

It passes if the traffic, the RAM and the system's disk hold no secret and none of the processor's
keys, no part of a line crossed as it was, and no ciphertext has the marks of a weak cipher: a pad
that is used again, or no address. It fails on any of these, or on a wrong result. Its control is
`plain-cpu`, which must leak onto the bus and the disk.
"""

from itertools import chain, islice, repeat

from pudica.attacks.base import Checked, Observations, Scene, Taken
from pudica.attacks.hostile.encryption import IN_CLEAR, KnownLine, stray_plaintext, weaknesses
from pudica.attacks.hostile.victim import ProcessorAttack, Victim
from pudica.targets.processor import abi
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
        stored: dict[tuple[int, bytes], None] = {}
        known: dict[KnownLine, None] = {}

        def note(address: int, physical: int, plain: bytes) -> None:
            known[KnownLine(address, physical, plain, victim.ram.read(physical, abi.LINE))] = None

        def note_disk() -> None:
            for page, data in victim.process.space.disk.items():
                stored[page, data] = None
                for at in abi.LINES:
                    plain, sealed = victim.witness.line_at(page + at), data[at : at + abi.LINE]
                    known[KnownLine(page + at, page + at, plain, sealed)] = None

        def spill() -> None:
            victim.flush()
            # Whole pages too, as a secret may lie across lines that crossed at different times.
            pages.update(dict.fromkeys(victim.ram.image().items()))

        victim.witness.on_line = note
        note_disk()
        with victim.bus.tapped() as transfers:
            for _ in range(2):
                victim.sign(slices=repeat(FIRST_STOP, 1), between=spill)
                victim.pager.page_all_out(victim.process.space)
                note_disk()
            victim.sign_until_enough(spill, STOPS)
        crossed = dict.fromkeys((transfer.address, transfer.data) for transfer in transfers)
        scene.figures["transfers"] = len(transfers)
        scene.figures["extent"] = f"tapped {len(transfers):,} transfers"
        if victim.witness.used:
            # What the program sends out on purpose lies in these.
            public = {m.frame for m in victim.process.space.table.values() if not m.is_private}
            sent = (each for each in crossed | stored if each[0] & -abi.PAGE not in public)
            strays = ((IN_CLEAR, address) for address in stray_plaintext(known, sent))
            findings = [_finding(*flaw) for flaw in islice(chain(strays, weaknesses(known)), 1)]
            off_chip = (data for _, data in crossed | stored)
            if victim.witness.has_key_in(b"".join([victim.process.package.ticket, *off_chip])):
                findings.append(_finding("a key of the processor left the chip", None))
            yield Checked(LINES, findings)
        yield Taken(BUS, _capture("the bus and the RAM", crossed | pages), bool(crossed))
        yield Taken(DISK, _capture("the system's disk", stored), bool(victim.pager.page_outs))


def _finding(part: str, address: int | None) -> Finding:
    place = Place("the bus", usage=Usage.OFF_CHIP, address=address)
    return Finding("key", "comparison", 0, 0, part=part, problem=Problem.CIPHERTEXT).at(place)


def _capture(name: str, pieces: dict[tuple[int, bytes], None]) -> MemoryCapture:
    capture, place = MemoryCapture(name), Place(name, Region.MAPPING, usage=Usage.OFF_CHIP)
    for address, data in pieces:
        capture.add(data, place, address)
    return capture


ATTACK = BusRead()
