"""The attacker steps the program, and notes when a block's ciphertext is one that it had before.

Where encryption depends only on value and address, that shows a value's return (CipherLeaks, USENIX
Security 2021). It compares the repeats of two signatures under one key, and one under another.

It passes if every block repeats in the same way in all three. It fails if one does not, or on a
wrong result. Its control is a core that stores the mask of each bit of the exponent, from which it
must get a prime.
"""

from collections import defaultdict
from functools import partial
from itertools import repeat

from pudica.attacks.base import Checked, Observations, Scene
from pudica.attacks.hostile.recovery import KEY_BITS, KEY_ID, keys_to_compare, recover
from pudica.attacks.hostile.victim import ProcessorAttack, Victim
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.processor.abi import BLOCK, PAGE
from pudica.validators.findings import Finding, Problem
from pudica.validators.places import Place, Region, Usage

REPEATS = "the repeats of ciphertext"
STEP, INTERRUPT_EVERY = 400, 10_000  # instructions

# For each write of a block, the number of its ciphertext in the order in which they first came.
Repeats = dict[int, list[int]]


class CiphertextWatch(ProcessorAttack):
    """Watches every block that is written during a signature with the shortest key."""

    name = "ciphertext-watch"
    order = 260
    aims = (REPEATS,)
    proofs = awaited = (REPEATS, KEY_BITS)
    limits = "repeats of 16-byte blocks on a modelled bus, within one operation, and no real chip"

    def run(self, scene: Scene) -> Observations:
        victim = Victim(scene)
        keys, other_keys = keys_to_compare(scene, victim.quickest_key)
        (watched, one), (_, again), (_, other) = map(
            partial(_watch, scene), (keys, keys, other_keys)
        )
        blocks = sorted({*one, *again, *other})
        differing = [at for at in blocks if not one.get(at) == again.get(at) == other.get(at)]
        # The others follow blinded values too, or only those.
        by_key = [at for at in differing if one.get(at) == again.get(at)]
        writes = sum(map(len, one.values()))
        scene.figures |= {"blocks": len(blocks), "differing": len(differing), "by_key": len(by_key)}
        scene.figures["extent"] = f"watched {writes:,} writes of {len(blocks):,} blocks"
        while scene.load.verified < scene.operations and not scene.load.wrong:
            victim.sign()
        if writes:
            found = [_finding(watched, at, one.get(at, []), "the key alone") for at in by_key[:3]]
            noisy = [at for at in differing if at not in by_key]
            found += [_finding(watched, at, one.get(at, []), "secret data") for at in noisy[:1]]
            yield Checked(REPEATS, found)
        public = keys.private[KEY_ID].public_key().public_numbers()
        taken = (recover(one.get(at, []), public, REPEATS) for at in by_key)
        yield from [each for each in taken if each][:1]


def _watch(scene: Scene, keys: LabKeys) -> tuple[Victim, Repeats]:
    victim = Victim(scene, keys)
    victim.sign()  # so that its pages are in RAM
    victim.flush()
    cache = victim.processor.cache
    with victim.bus.tapped() as transfers, cache.stepping(STEP, partial(cache.flush, keep=True)):
        victim.sign(slices=repeat(INTERRUPT_EVERY), between=victim.kernel.preempt)
    written = defaultdict(list)
    for transfer in transfers:
        if transfer.is_write:
            written[transfer.address].append(transfer.data)
    repeats = {}
    for address, contents in written.items():
        for at in range(0, len(contents[0]), BLOCK):
            seen: dict[bytes, int] = {}
            repeats[address + at] = [
                seen.setdefault(c[at : at + BLOCK], len(seen)) for c in contents
            ]
    return victim, repeats


def _finding(victim: Victim, physical: int, repeats: list[int], cause: str) -> Finding:
    pages = {mapped.frame: page for page, mapped in victim.process.space.table.items()}
    address = pages.get(physical & -PAGE, 0) + physical % PAGE
    symbols = victim.processor.program.symbols.values()
    holder = next((symbol for symbol in symbols if symbol.holds(address)), None)
    label = f"{holder.name}+{address - holder.address:#x}" if holder else f"RAM at {physical:#x}"
    history = f"{len(set(repeats)):,} ciphertexts in {len(repeats):,} writes"
    place = Place(
        label, Region.STATIC, holder.name if holder else None, Usage.OFF_CHIP, physical, (), history
    )
    part = f"ciphertext repeats in a way that follows {cause}"
    return Finding("key", "comparison", 0, 0, part=part, problem=Problem.CIPHERTEXT).at(place)


ATTACK = CiphertextWatch()
