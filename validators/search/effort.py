"""Limits the searches that compute on every byte of random-looking data, which is slow."""

from pudica.validators.capture import Gap
from pudica.validators.search import engine
from pudica.validators.search.blocks import BLOCK_SIZE, Block

# In each capture, shared by all such searches; each gets one block more. An RSA key has two.
BULK_SEARCHED = 16 << 20
SMALLEST_BULK, BULK_PERCENT = 256 << 10, 97
PASSED_OVER = (
    "multiples of RSA primes and ChaCha20's working state, in bulk data that looks random "
    "(--require complete searches it)"
)


def is_bulk(block: Block) -> bool:
    """Whether the block looks random throughout, as a compressed or encrypted file does."""
    if len(block.own) < SMALLEST_BULK:
        return False
    share: int = engine.library().pudica_random_share(block.data, len(block.data))
    return share >= BULK_PERCENT


class BulkAllowance:
    """Says which blocks of bulk data in one capture the costly searches take: the first few."""

    def __init__(self, searches: int) -> None:
        self.left = BULK_SEARCHED // max(searches, 1) + BLOCK_SIZE

    def admits(self, own: range) -> bool:
        """Whether to search the block with this own range. Ask in the order of the blocks."""
        if self.left <= 0:
            return False
        self.left -= len(own)
        return True


def gaps_for(passed_over: int) -> list[Gap]:
    """Return the gap for so many bytes of bulk data that were not admitted, if there were any."""
    return [Gap(PASSED_OVER, size=passed_over)] if passed_over else []
