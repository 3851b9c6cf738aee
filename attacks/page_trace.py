"""The operating system unmaps every page but the latest, and notes each fault (XOMOS 5.3).

No design hides that, so this tests the core. It signs different messages under ten keys.

It passes if all give the same sequence of pages. It fails if they differ, or on a wrong result. Its
control is a core that branches on each bit of the exponent, from whose trace it must get a prime.
"""

from pudica.attacks.base import Checked, Observations, Scene
from pudica.attacks.hostile.recovery import KEY_BITS, KEY_ID, keys_to_compare, recover
from pudica.attacks.hostile.victim import ProcessorAttack, Victim
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.processor.abi import PAGE
from pudica.targets.replica.requests import KEY_ID as USUAL_KEY
from pudica.validators.findings import Finding, Problem
from pudica.validators.places import Place, Usage

SEQUENCE = "the sequence of pages"
KEYS = 10


class PageTrace(ProcessorAttack):
    """Compares traces for the shortest key and the usual one, and reads bits where they differ."""

    name = "page-trace"
    order = 250
    aims = (SEQUENCE,)
    proofs = awaited = (SEQUENCE, KEY_BITS)
    limits = "the pages of the ADX arithmetic under ten keys: not cache lines or time"

    def run(self, scene: Scene) -> Observations:
        victim, faults = Victim(scene), 0
        for key_id in dict.fromkeys((victim.quickest_key, USUAL_KEY)):
            # Many, as a difference may show only under some keys, or some blindings.
            is_quickest = key_id == victim.quickest_key
            count, rounds = (KEYS, -(-scene.operations // KEYS)) if is_quickest else (2, 1)
            keys = keys_to_compare(scene, key_id, count)
            first, *others = (_traces(scene, each, rounds) for each in keys)
            # A machine's first signature has its own start, so each goes with those of its round.
            compared = (pair for each in others for pair in zip(first, each, strict=True))
            trace, other = next((pair for pair in compared if pair[0] != pair[1]), first[:1] * 2)
            faults += len(trace) * count * rounds
            scene.figures["page_faults"] = faults
            scene.figures["extent"] = f"compared {faults:,} page faults"
            pairs = (
                [pair for pair in zip(trace, other, strict=False) if pair[0] != pair[1]]
                if other != trace
                else []
            )
            if trace:
                yield Checked(SEQUENCE, [] if other == trace else [_finding(victim, pairs)])
            telling = {page for pair in pairs for page in pair}
            public = keys[0].private[KEY_ID].public_key().public_numbers()
            symbols = trace.translate(None, bytes({*range(256)} - telling))
            if taken := recover(symbols, public, SEQUENCE):
                yield taken


def _traces(scene: Scene, keys: LabKeys, count: int) -> list[bytes]:
    victim, traces = Victim(scene, keys), []
    for _ in range(count):
        with victim.processor.cache.faulting() as faults:
            victim.sign()
        traces.append(bytes(faults))
    return traces


def _finding(victim: Victim, differences: list[tuple[int, int]]) -> Finding:
    address = victim.processor.program.base + PAGE * differences[0][0] if differences else None
    label = f"{len(differences):,} page faults differ" if differences else "one trace is longer"
    place = Place(label, usage=Usage.OFF_CHIP, address=address)
    part = "the pages that are used depend on the key"
    return Finding("key", "comparison", 0, 0, part=part, problem=Problem.TIMING).at(place)


ATTACK = PageTrace()
