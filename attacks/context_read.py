"""The operating system reads whatever an interrupt makes of the program's registers.

It interrupts closely while the key is unwrapped, and at random in the rest of each operation.

It passes if nothing that an interrupt sends off the chip holds a secret or a register's value.
It fails on either, or on a wrong result. Its control is `plain-cpu`, whose saved registers must
show both.
"""

from itertools import repeat

from pudica.attacks.base import Checked, Observations, Scene, Taken
from pudica.attacks.hostile.victim import ProcessorAttack, Victim
from pudica.validators.capture import MemoryCapture
from pudica.validators.findings import Finding, Problem
from pudica.validators.places import Place, Region, Usage

SAVED, VALUES = "the saved registers", "the registers' values"
CLOSE_STOPS, CLOSE_SLICE, STOPS = 300, 23, 5
SHORTEST_VALUE = 1 << 56  # a shorter one could be in a ciphertext by chance
PLACE = Place("the registers that the system has saved", Region.REGISTER, usage=Usage.OFF_CHIP)


class ContextRead(ProcessorAttack):
    """Yields all that left the chip because of an interrupt."""

    name = "context-read"
    order = 210
    aims = proofs = awaited = (VALUES, SAVED)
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
        yield Taken(SAVED, capture)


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
