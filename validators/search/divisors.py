"""The search for an RSA key's primes when only its certificate is at hand."""

from collections.abc import Callable

from pudica.validators.encodings.form import swap_within_words
from pudica.validators.errors import InputError
from pudica.validators.findings import Exposure, Finding
from pudica.validators.search import engine
from pudica.validators.search.blocks import Block, Hits, Identity

MIN_BITS, MAX_BITS = 512, 128 * engine.MAX_PRIME_LIMBS
# In the order of `enum layout`, each with the way back to big-endian bytes.
LAYOUTS: tuple[tuple[str, Callable[[bytes], bytes]], ...] = (
    ("little-endian", lambda data: data[::-1]),
    ("big-endian", bytes),
    ("32-bit words, most significant first", lambda data: swap_within_words(data, 4)),
)


class DivisorDetector:
    """Finds numbers of half the modulus's length that divide it."""

    def __init__(self, modulus: int, owner: str) -> None:
        if not MIN_BITS <= modulus.bit_length() <= MAX_BITS:
            raise InputError(f"the key in {owner} must have {MIN_BITS} to {MAX_BITS:,} bits")
        self._n, self._owner = modulus, owner
        self.reach = size = (modulus.bit_length() + 15) // 16
        self._modulus = engine.Modulus(size, modulus >> 16 * size - 64)
        for limb in range(engine.MAX_PRIME_LIMBS):
            self._modulus.low[limb] = modulus >> 64 * limb & (1 << 64) - 1

    def search(self, block: Block) -> Hits:
        found = (engine.Divisor * (len(block.data) // self.reach + 4))()
        count = engine.library().pudica_find_divisors(
            *(block.data, len(block.data), block.own_start, block.own_end),
            *(self._modulus, found, len(found)),
        )
        findings = []
        for divisor in found[:count]:
            name, to_big_endian = LAYOUTS[divisor.layout]
            prime = int.from_bytes(
                to_big_endian(block.data[divisor.start : divisor.start + self.reach])
            )
            if self._n % prime == 0:
                # A certificate does not say which is which; OpenSSL calls the larger one p.
                secret = "p" if prime * prime > self._n else "q"
                offset = block.offset + divisor.start
                findings.append(Finding(secret, name, offset, self.reach, key=self._owner))
        return Hits.of(findings)

    def exposure(self, identity: Identity, copies: int) -> Exposure:
        return Exposure(*identity, copies, 1.0, broken=True)
