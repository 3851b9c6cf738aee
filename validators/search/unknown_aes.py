"""The search for schedules of AES keys that the lab does not know."""

from pudica.validators.common.native import portable_only
from pudica.validators.encodings.aes import sbox
from pudica.validators.findings import Exposure, Finding
from pudica.validators.search import engine
from pudica.validators.search.blocks import Block, Hits, Identity

SHORTEST, LONGEST = 176, 240


class UnknownAesDetector:
    """Finds the schedule of any AES key, by how its round keys follow from each other."""

    reach = LONGEST

    def search(self, block: Block) -> Hits:
        found = (engine.Schedule * (len(block.data) // SHORTEST + 4))()
        count = engine.library().pudica_find_schedules(
            *(block.data, len(block.data), block.own_start, block.own_end),
            *(sbox(), portable_only(), found, len(found)),
        )
        findings = [
            Finding(
                "key",
                "AES schedule, word-swapped" if schedule.swapped else "AES schedule",
                block.offset + schedule.start,
                4 * schedule.key_size + 112,
                part=f"an unknown AES-{8 * schedule.key_size} key",
            )
            for schedule in found[:count]
        ]
        return Hits.of(findings)

    def exposure(self, identity: Identity, copies: int) -> Exposure:
        return Exposure(*identity, copies, 1.0, broken=True)
