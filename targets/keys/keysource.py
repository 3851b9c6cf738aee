"""Where the lab's throwaway keys come from, and the shapes that they can be given."""

import math
import random
import secrets
from dataclasses import dataclass, field
from functools import lru_cache

from cryptography.hazmat.primitives.asymmetric import rsa

_SMALL_PRIMES = math.prod(n for n in range(3, 20000, 2) if pow(2, n - 1, n) == 1)


@dataclass(frozen=True)
class Shape:
    """What is chosen about an RSA key. By default it is as OpenSSL makes it: p is the larger."""

    e: int = 65537
    leading: tuple[int, int] | None = None  # the first bytes of p and q

    def mirrored(self) -> "Shape":
        """Return the shape with the first bytes of p and q swapped."""
        return Shape(self.e, self.leading and (self.leading[1], self.leading[0]))


USUAL = Shape()
# A wrapped key holds primes of one length only, so these are as unequal as primes can be.
UNUSUAL = {
    "small-p": Shape(leading=(0x81, 0xFF)),
    "e3": Shape(3, (0xFF, 0x81)),
    "large-e": Shape((1 << 64) - 59, (0xC0, 0xC1)),
}


@dataclass(frozen=True)
class KeySource:
    """A source of throwaway keys, in which the same name gives the same key.

    Only tests choose a seed, so that luck has no part.
    """

    seed: int | None = None
    _fresh: str = field(default_factory=secrets.token_hex, repr=False)

    def rsa(self, name: str, bits: int, shape: Shape = USUAL) -> rsa.RSAPrivateKey:
        """Return the RSA key of this name, size and shape."""
        return _rsa(self._label(name), bits, shape, self.seed is None)

    def token(self, name: str, size: int) -> bytes:
        """Return the random bytes of this name."""
        return random.Random(self._label(name)).randbytes(size)

    def _label(self, name: str) -> str:
        return f"{self._fresh if self.seed is None else self.seed} {name}"


@lru_cache(maxsize=64)
def _rsa(label: str, bits: int, shape: Shape, is_fresh: bool) -> rsa.RSAPrivateKey:
    if is_fresh and shape == USUAL:
        return rsa.generate_private_key(shape.e, bits)
    randomness = random.Random(f"{label} {bits} {shape}")
    leading = shape.leading or sorted(randomness.sample(range(0xC0, 0x100), 2), reverse=True)
    p, q = (_prime(bits // 2, first, shape.e, randomness) for first in leading)
    return key_from_primes(p, q, shape.e)


def _prime(bits: int, first_byte: int, e: int, randomness: random.Random) -> int:
    from gmpy2 import powmod  # ten times as fast as pow, but slow to load

    while True:
        n = first_byte << bits - 8 | randomness.getrandbits(bits - 8) | 1
        is_candidate = math.gcd(n, _SMALL_PRIMES) == 1 and math.gcd(n - 1, e) == 1
        if is_candidate and powmod(3, n - 1, n) == 1:
            return n


def key_from_primes(p: int, q: int, e: int = 65537) -> rsa.RSAPrivateKey:
    """Return the RSA key with these primes, without validating it."""
    d = pow(e, -1, math.lcm(p - 1, q - 1))
    public = rsa.RSAPublicNumbers(e, p * q)
    numbers = rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), public)
    return numbers.private_key(unsafe_skip_rsa_key_validation=True)
