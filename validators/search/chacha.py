"""The search for ChaCha20's working state, from which its rounds lead back to the key."""

from collections.abc import Sequence

from pudica.validators.findings import Exposure, Finding
from pudica.validators.keys.secret import Secret
from pudica.validators.search import engine
from pudica.validators.search.blocks import Block, Hits, Identity

STATE_SIZE = 64


class ChaChaDetector:
    """Finds the state after the rounds, under any nonce and counter, for any of some keys."""

    reach, searches = STATE_SIZE, 1

    def __init__(self, keys: Sequence[Secret]) -> None:
        self._keys = {secret.value: secret for secret in keys}

    def search(self, block: Block) -> Hits:
        search = engine.library().pudica_find_chacha_states
        found = engine.find_all(search, engine.ChaChaState, block.data)
        starts = {each.start: self._keys.get(bytes(each.key)) for each in found}
        return Hits.of(
            [
                Finding(
                    secret.name,
                    "ChaCha20 state after its rounds",
                    block.offset + start,
                    STATE_SIZE,
                    part=f"a cipher's state for {secret.title}",
                    key=secret.owner,
                )
                for start, secret in starts.items()
                if secret and block.own_start <= start < block.own_end
            ]
        )

    def exposure(self, identity: Identity, copies: int) -> Exposure:
        return Exposure(*identity, copies, 1.0, broken=True)
