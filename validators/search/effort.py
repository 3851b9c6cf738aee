"""Limits the searches that compute on every byte of random-looking data, which is slow."""

from pudica.validators.capture import Gap
from pudica.validators.search import engine
from pudica.validators.search.blocks import Block

# In each capture, shared by all such searches. An RSA key has two.
BULK_SEARCHED = 16 << 20
SMALLEST_BULK, BULK_PERCENT = 256 << 10, 97
PASSED_OVER = (
    "multiples of RSA primes and ChaCha20's working state, in bulk data that looks random "
    "(--require complete searches it)"
)


class BulkAllowance:
    """Says which blocks of one capture the costly searches take.

    They take all but bulk data, such as a compressed or encrypted file, and some of that.
    """

    def __init__(self, searches: int, unlimited: bool) -> None:
        self._left = None if unlimited or not searches else BULK_SEARCHED // searches
        self._passed_over = 0

    def admits(self, block: Block) -> bool:
        """Whether to search the block. Ask in the order of the blocks."""
        size = block.own_end - block.own_start
        if self._left is None or size < SMALLEST_BULK:
            return True
        if engine.library().pudica_random_share(block.data, len(block.data)) < BULK_PERCENT:
            return True
        if self._left > 0:
            self._left -= size
            return True
        self._passed_over += size
        return False

    def gaps(self) -> list[Gap]:
        """Return the gap for the blocks that were not admitted, if there were any."""
        return [Gap(PASSED_OVER, size=self._passed_over)] if self._passed_over else []
