"""The operating system reads whatever an interrupt makes of the program's registers.

It interrupts closely while the key is unwrapped, and at random in the rest of each operation.
Then the lab marks all registers with random bits, at interrupts and as the program leaves, and
looks for any bit that follows a mark. Last, it has the program's signal handler open them, while a
second thread runs that handler too.

It passes if nothing that an interrupt sends off the chip holds a secret, a key of the processor or
a register's value. It fails on any, or on a wrong result. Its control is `plain-cpu`, whose saved
registers must show secrets and values.
"""

from collections.abc import Iterator
from itertools import repeat

from pudica.attacks.base import Checked, Observations, Scene, Taken
from pudica.attacks.hostile.victim import ProcessorAttack, Victim
from pudica.targets.model.cpu import Registers
from pudica.targets.processor.abi import BLOCK
from pudica.targets.processor.kernel import HostedProcess
from pudica.validators.capture import MemoryCapture
from pudica.validators.findings import Finding, Problem
from pudica.validators.places import Place, Region, Usage

SAVED, VALUES = "the saved registers", "the registers' values"
MARKS, HANDLER = "the marks in the registers", "the registers at a signal"
CLOSE_STOPS, CLOSE_SLICE, STOPS = 300, 23, 5
MARKED_STOPS = 72  # so that a bit of ciphertext follows a mark once in 10^13 runs
HANDLING = 20_000  # instructions: about what the handler takes for sealed registers
SHORTEST_VALUE = 1 << 56  # a shorter one could be in a ciphertext by chance
PLACE = Place("the registers that the system has saved", Region.REGISTER, usage=Usage.OFF_CHIP)


class ContextRead(ProcessorAttack):
    """Yields all that left the chip because of an interrupt."""

    name = "context-read"
    order = 210
    aims = proofs = awaited = (VALUES, MARKS, HANDLER, SAVED)
    limits = "the registers of a modelled processor at some hundred interrupts, and no real chip"

    def run(self, scene: Scene) -> Observations:
        victim, capture = Victim(scene), MemoryCapture(SAVED)
        shown: set[str] = set()
        looked_for: list[int] = []
        all_saved = bytearray()

        def interrupt() -> None:
            saved = b"".join(piece.data for burst in victim.interrupt() for piece in burst)
            capture.add(saved, PLACE)
            all_saved.extend(saved)
            values = {n: v for n, v in victim.witness.registers.items() if v >= SHORTEST_VALUE}
            looked_for.append(len(values))
            shown.update(n for n, v in values.items() if _bytes_of(v) in saved and _is_rare(v))

        victim.sign(slices=repeat(CLOSE_SLICE, CLOSE_STOPS), between=interrupt)
        victim.sign_until_enough(interrupt, STOPS)
        scene.figures["interrupts"] = len(looked_for)
        scene.figures["extent"] = f"read {len(looked_for)} interrupts"
        if any(looked_for):
            findings = [_shown(name) for name in sorted(shown)[:1]]
            if victim.witness.has_key_in(bytes(all_saved)):
                findings.append(_finding("the system sees a key of the processor", PLACE))
            yield Checked(VALUES, findings)
        yield Checked(MARKS, [_shown(name) for name in marked_registers_shown(scene)[:1]])
        yield Checked(HANDLER, [_shown(name) for name in shown_at_a_signal(scene)[:1]])
        yield Taken(SAVED, capture)


def marked_registers_shown(scene: Scene) -> list[str]:
    """Return the registers of which the system sees a bit, at interrupts or after an exit."""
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


def shown_at_a_signal(scene: Scene) -> list[str]:
    """Return the registers that get into RAM by way of the signal handler."""
    victim = Victim(scene)
    kernel, witness = victim.kernel, victim.witness
    victim.ask()
    victim.run(HANDLING)
    witness.marker = scene.randomness
    kernel.signal(victim.process)
    witness.marker, marked = None, witness.registers

    def into_the_handler(instructions: int) -> tuple[HostedProcess, int]:
        thread, began = victim.second_thread(), victim.processor.instructions
        thread.wants_compartment = True
        kernel.start(thread, at="signal_start")
        kernel.run(thread, instructions)
        return thread, victim.processor.instructions - began

    # The second thread is to copy its registers out while the first has opened its own there.
    length = into_the_handler(HANDLING)[1]
    second = into_the_handler(length * 6 // 10)[0]
    victim.run(HANDLING // 2)
    kernel.run(second, HANDLING)
    victim.run(2 * HANDLING)
    victim.flush()
    ram = b"".join(victim.ram.image().values())
    return [
        name for name in marked if marked[name] >= SHORTEST_VALUE and _bytes_of(marked[name]) in ram
    ]


def _followed(stops: list[tuple[Registers, bytes]]) -> Iterator[str]:
    seen = _changes([shown for _, shown in stops])
    for name in stops[0][0]:
        values = [registers[name].to_bytes(BLOCK, "little") for registers, _ in stops]
        if not seen.isdisjoint(_changes(values)):
            yield name


def _changes(rows: list[bytes]) -> set[str]:
    """Return when each bit that changes differs from its first value, which no fixed pad hides."""
    size, first = max(map(len, rows)), int.from_bytes(rows[0], "little")
    bits = (f"{int.from_bytes(row, 'little') ^ first:0{8 * size}b}" for row in rows)
    return {"".join(column) for column in zip(*bits, strict=True) if "1" in column}


def _bytes_of(value: int) -> bytes:
    return value.to_bytes(-(-value.bit_length() // 8), "little")


def _is_rare(value: int) -> bool:
    """Whether it is unlike the counters and masks that anything may hold."""
    return len(set(_bytes_of(value))) > 6


def _shown(register: str) -> Finding:
    place = Place(f"register {register.upper()}", Region.REGISTER, register.upper(), Usage.OFF_CHIP)
    return _finding("the system sees the program's registers", place)


def _finding(part: str, place: Place) -> Finding:
    return Finding("key", "comparison", 0, 0, part=part, problem=Problem.DEPENDENCE).at(place)


ATTACK = ContextRead()
