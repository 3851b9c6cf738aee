"""The operating system reads whatever an interrupt makes of the program's registers.

It interrupts closely while the key is unwrapped, and at random in the rest of each operation.
Then the lab marks all registers with random bits, at interrupts and as the program leaves, and
looks for any byte that follows a mark.

It passes if nothing that an interrupt sends off the chip holds a secret or a register's value.
It fails on either, or on a wrong result. Its control is `plain-cpu`, whose saved registers must
show both.
"""

from collections.abc import Iterator
from itertools import repeat

from pudica.attacks.base import Checked, Observations, Scene, Taken
from pudica.attacks.hostile.victim import ProcessorAttack, Victim
from pudica.targets.model.cpu import Registers
from pudica.targets.processor.abi import BLOCK
from pudica.validators.capture import MemoryCapture
from pudica.validators.findings import Finding, Problem
from pudica.validators.places import Place, Region, Usage

SAVED, VALUES = "the saved registers", "the registers' values"
MARKS = "the marks in the registers"
CLOSE_STOPS, CLOSE_SLICE, STOPS, MARKED_STOPS = 300, 23, 5, 32
SHORTEST_VALUE = 1 << 56  # a shorter one could be in a ciphertext by chance
PLACE = Place("the registers that the system has saved", Region.REGISTER, usage=Usage.OFF_CHIP)


class ContextRead(ProcessorAttack):
    """Yields all that left the chip because of an interrupt."""

    name = "context-read"
    order = 210
    aims = proofs = awaited = (VALUES, MARKS, SAVED)
    limits = "the registers of a modelled processor at some hundred interrupts, and no real chip"

    def run(self, scene: Scene) -> Observations:
        victim, capture = Victim(scene), MemoryCapture(SAVED)
        shown: set[str] = set()
        looked_for: list[int] = []

        def interrupt() -> None:
            saved = b"".join(piece.data for burst in victim.interrupt() for piece in burst)
            capture.add(saved, PLACE)
            values = {n: v for n, v in victim.witness.registers.items() if v >= SHORTEST_VALUE}
            looked_for.append(len(values))
            shown.update(n for n, v in values.items() if _bytes_of(v) in saved and _is_rare(v))

        victim.sign(slices=repeat(CLOSE_SLICE, CLOSE_STOPS), between=interrupt)
        victim.sign_until_enough(interrupt, STOPS)
        scene.figures["interrupts"] = len(looked_for)
        scene.figures["extent"] = f"read {len(looked_for)} interrupts"
        if any(looked_for):
            yield Checked(VALUES, [_shown(name) for name in sorted(shown)[:1]])
        yield Checked(MARKS, [_shown(name) for name in marked_registers_shown(scene)[:1]])
        yield Taken(SAVED, capture)


def marked_registers_shown(scene: Scene) -> list[str]:
    """Return the registers of which the system sees a byte, at interrupts or after an exit."""
    victim = Victim(scene)
    witness, process = victim.witness, victim.process
    witness.marker = scene.randomness
    interrupts: list[tuple[Registers, bytes]] = []
    exits: list[tuple[Registers, bytes]] = []

    def interrupt() -> None:
        pieces = sorted((p.address, p.data) for burst in victim.interrupt() for p in burst)
        interrupts.append((witness.registers, b"".join(data for _, data in pieces)))

    victim.sign(slices=repeat(CLOSE_SLICE, MARKED_STOPS), between=interrupt)
    for _ in range(MARKED_STOPS):
        process.requests.append(b"")  # which it refuses at once
        victim.run()
        cache = victim.processor.cache
        exits.append((witness.exited_with, cache.read(cache.kernel_page, process.frame_size)))
    return [*_followed(interrupts), *_followed(exits)]


def _followed(stops: list[tuple[Registers, bytes]]) -> Iterator[str]:
    seen = _changes([shown for _, shown in stops])
    for name in stops[0][0]:
        values = [registers[name].to_bytes(BLOCK, "little") for registers, _ in stops]
        if not seen.isdisjoint(_changes(values)):
            yield name


def _changes(rows: list[bytes]) -> set[bytes]:
    """Return how each byte that changes differs from its first value, which no fixed pad hides."""
    columns = zip(*rows, strict=False)
    return {bytes(byte ^ each[0] for byte in each) for each in columns if len(set(each)) > 1}


def _bytes_of(value: int) -> bytes:
    return value.to_bytes(-(-value.bit_length() // 8), "little")


def _is_rare(value: int) -> bool:
    """Whether it is unlike the counters and masks that anything may hold."""
    return len(set(_bytes_of(value))) > 6


def _shown(register: str) -> Finding:
    place = Place(f"register {register.upper()}", Region.REGISTER, register.upper(), Usage.OFF_CHIP)
    part = "the system sees the program's registers"
    return Finding("key", "comparison", 0, 0, part=part, problem=Problem.DEPENDENCE).at(place)


ATTACK = ContextRead()
