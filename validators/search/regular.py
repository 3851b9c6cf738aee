"""The search for a test key that is too regular for the index, such as one repeated byte."""

from collections.abc import Sequence

from pudica.validators.findings import Exposure, Finding
from pudica.validators.keys.secret import Secret
from pudica.validators.search.blocks import Block, Hits, Identity

# The neighbours of a copy can happen to go on with its run. More of it is a rule, or a filling.
SLACK = 3


class RegularKeyDetector:
    """Finds whole, raw copies that are no part of a longer run."""

    def __init__(self, secrets: Sequence[Secret]) -> None:
        self._secrets = secrets
        self.reach = 2 * max(len(secret.value) for secret in secrets)

    def search(self, block: Block) -> Hits:
        found = []
        for secret in self._secrets:
            size, end = len(secret.value), 0
            while (start := block.data.find(secret.value, end)) >= 0:
                end = start + size
                while block.data[end : end + 1] == secret.value[-1:]:
                    end += 1
                if end - start <= size + SLACK and block.own_start <= start < block.own_end:
                    offset, part = block.offset + start, secret.part
                    found.append(
                        Finding(secret.name, "raw", offset, size, part=part, key=secret.owner)
                    )
        return Hits.of(found)

    def exposure(self, identity: Identity, copies: int) -> Exposure:
        return Exposure(*identity, copies, 1.0, broken=True)
