"""Checks on the two defences inside the arithmetic: the blinding, and the check of the result."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from pudica.attacks.base import Checked, Observations
from pudica.attacks.sweep.differential import OTHER_SPLITS, DifferentialRun, Subject
from pudica.targets.host.machine import BackEnd
from pudica.targets.keys.wrapping import KEY_SIZES
from pudica.targets.protocol.client import Status
from pudica.targets.replica.base import Replica
from pudica.targets.replica.instance import Instance
from pudica.targets.replica.journal import watch_seals
from pudica.targets.replica.requests import KnownRequest, KnownRequests, reply_of
from pudica.validators.encodings.integers import PAIR_LIMB_BITS, PAIR_SLOTS
from pudica.validators.errors import PudicaError
from pudica.validators.findings import Finding, Problem
from pudica.validators.traces.dependence import repeated_products
from pudica.validators.traces.recording import Seal

BLINDING, RESULT_CHECK = "the blinding", "the check of the result"
MIN_RANDOM_BYTES = 12  # for each operation
WORD_BITS = 32
# The scalar back ends share the code of the check. IFMA's limbs lie otherwise at each size.
_CHECKED_SIZES = {
    BackEnd.PORTABLE: KEY_SIZES[:1],
    BackEnd.ADX: (KEY_SIZES[0], KEY_SIZES[-1]),
    BackEnd.IFMA: KEY_SIZES,
}


def blinding(differential: DifferentialRun, replica: Replica) -> Observations:
    """Check that the blinding is fresh, cannot be guessed, and enters the arithmetic.

    The same request twice must multiply other numbers; so must another master key.
    """
    request, sandbox = differential.requests.raw(), differential.first.sandbox
    yield from differential.compare(request)
    earlier, drawn = differential.recording, sandbox.random_bytes_drawn
    yield from differential.compare(request, " once more")
    flaw = "the blinding is not fresh, or does not enter the arithmetic"
    found = repeated_products(earlier, differential.recording, flaw)
    if (fresh := sandbox.random_bytes_drawn - drawn) < MIN_RANDOM_BYTES:
        where, part = f"an operation draws {fresh} random byte(s)", "the blinding can be guessed"
        found.append(Finding("key", "counts", 0, 0, where, part=part, problem=Problem.TIMING))
    yield Checked(BLINDING, found)
    if not found:
        yield from secret_blinding(differential, replica)


def secret_blinding(differential: DifferentialRun, replica: Replica) -> Observations:
    """Check that the operation last compared multiplied other numbers under another master key."""
    if replica.runs_whole_core:
        ours, theirs = differential.recording, differential.under_other_master
        flaw = "the blinding is missing, or follows from what a reader of memory can see"
        yield Checked(BLINDING, repeated_products(ours, theirs, flaw))


class _Swapper:
    """Has an operation go on from the state of another, as a fault between its splits would."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._sealed: list[bytes] = []
        self._replacements: list[bytes] = []
        watch_seals(instance.sandbox, self._on_seal)

    def reply_to(self, request: KnownRequest, computed_on: KnownRequest) -> bytes:
        self._sealed, self._replacements = [], []
        if not self._instance.ask(computed_on).is_right or not self._sealed:
            raise PudicaError("an operation to take a state from gave no result, or sealed nothing")
        self._replacements = self._sealed.copy()
        return self._instance.ask(request).reply

    def _on_seal(self, seal: Seal) -> None:
        cpu = self._instance.sandbox.model.cpu
        self._sealed.append(seal.plain)
        if self._replacements:
            cpu.engine.mem_write(cpu["rdx"], self._replacements.pop(0))


def _bits_and_radix(back_end: BackEnd, size: int) -> tuple[list[int], int]:
    """Return the bits in which a result is to be off, and the back end's Montgomery radix."""
    bits = list(range(0, size // 2, WORD_BITS))
    if back_end is not BackEnd.IFMA:
        return bits if size == KEY_SIZES[0] else bits[-1:], 1 << size // 2
    limbs = -(-size // 2 // PAIR_LIMB_BITS)
    if size != KEY_SIZES[0]:
        vectors = -(-limbs // PAIR_SLOTS)
        highest, last_in_memory = limbs - 1, limbs // vectors * vectors - 1
        bits = sorted({PAIR_LIMB_BITS * highest, PAIR_LIMB_BITS * last_in_memory})
    return bits, 1 << PAIR_LIMB_BITS * limbs


def _near_misses(
    block: int, p: int, q: int, bits: list[int], radix: int
) -> Iterator[tuple[str, int]]:
    """Yield numbers that equal the block modulo one prime, and are one bit off modulo the other."""
    for (name, prime, other), bit in product((("p", p, q), ("q", q, p)), bits):
        for form, factor in (("", 1), (", in Montgomery form", radix)):
            wanted = (block * factor % prime ^ 1 << bit) * pow(factor, -1, prime)
            steps = (wanted - block) * pow(other, -1, prime) % prime
            yield f"bit {bit} modulo {name}{form}", (block + steps * other) % (p * q)


def result_check(subject: Subject) -> Observations:
    """Check that every result whose power misses the input in just one word is withheld.

    With the smallest key every word is tried, and with larger ones the last word or limb.
    """
    if not subject.replica.runs_whole_core:
        yield Checked(RESULT_CHECK)  # by the wrong dp, dq and qinv alone: its state has the input
        return
    for size in _CHECKED_SIZES[subject.back_end]:
        key = subject.key(size)
        swapper = _Swapper(subject.instance(key, OTHER_SPLITS))
        request, numbers = (
            KnownRequests(subject.coverage.scene.randomness, key).raw(),
            key.private_numbers(),
        )
        block, layout = int.from_bytes(request.data), _bits_and_radix(subject.back_end, size)
        for where, miss in _near_misses(block, numbers.p, numbers.q, *layout):
            reply = swapper.reply_to(request, replace(request, data=miss.to_bytes(size // 8)))
            part = "a wrong result passed the check"
            flaw = Finding(
                "key",
                "model",
                0,
                0,
                f"it is off in {where}, on the {subject.back_end} back end",
                part=part,
                problem=Problem.FORGERY,
            )
            yield Checked(RESULT_CHECK, [] if reply == reply_of(Status.FAULT) else [flaw])
