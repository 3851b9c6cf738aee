"""A signature's nonce and its relatives. With the signature, each gives the key."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed448 import Ed448PrivateKey
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pudica.validators.derived.value import derived_secrets
from pudica.validators.keys.private_keys import ED25519_ORDER
from pudica.validators.keys.secret import Secret, montgomery_bits

ED448_ORDER = 2**446 - 13818066809895115352007386748515426880336692474882178609894547503885
NONCE, INVERSE = "a signature's nonce", "the inverse of a signature's nonce"
PRODUCT = "the key times a signature's public value"

EdwardsKey = Ed25519PrivateKey | Ed448PrivateKey


def _reduced(numbers: list[tuple[str, int]], order: int) -> list[tuple[str, int]]:
    bits = montgomery_bits(order)
    return [
        *((part, number % order) for part, number in numbers),
        *((f"{part}, in Montgomery form", (number << bits) % order) for part, number in numbers),
    ]


@dataclass(frozen=True)
class DsaSigner:
    """An ECDSA or DSA key, whose signatures are pairs (r, s) below the order of its group."""

    order: int
    scalar: int = field(repr=False)
    commit: Callable[[int], int]  # from a nonce to r, before it is reduced

    @classmethod
    def of(cls, key: Any) -> Self | None:
        """Return the signer, or None for another kind of key."""
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return cls(
                key.curve.group_order,
                key.private_numbers().private_value,
                lambda k: ec.derive_private_key(k, key.curve).public_key().public_numbers().x,
            )
        # Naming DSA's class draws a warning that it is deprecated.
        if hasattr(key, "sign") and hasattr(key, "parameters"):
            group = key.parameters().parameter_numbers()
            return cls(group.q, key.private_numbers().x, lambda k: pow(group.g, k, group.p))
        return None

    def nonce(self, r: int, s: int, digest: bytes) -> int | None:
        """Return the nonce of a signature, or None if it does not sign this digest."""
        if not (0 < r < self.order and 0 < s < self.order):
            return None
        number = int.from_bytes(digest) >> max(8 * len(digest) - self.order.bit_length(), 0)
        nonce = (number + r * self.scalar) * pow(s, -1, self.order) % self.order
        return nonce if nonce and self.commit(nonce) % self.order == r else None

    def working_values(self, owner: str, r: int, s: int, nonce: int) -> list[Secret]:
        """Return what making the signature computed."""
        order, numbers, padded = self.order, [(PRODUCT, r * self.scalar)], []
        # A signer that prefers a low s publishes the signature of the negated nonce.
        for each in (nonce, order - nonce):
            numbers += [(NONCE, each), (INVERSE, pow(each, -1, order))]
            numbers.append((f"{PRODUCT}, plus the digest", each * s))
            # A ladder adds the order once or twice, to give every nonce the same length.
            padded += [(f"{NONCE}, plus the order", each + times * order) for times in (1, 2)]
        return derived_secrets("key", owner, _reduced(numbers, order) + padded)


def of_edwards(key: EdwardsKey, owner: str, message: bytes) -> list[Secret]:
    """Return the working values of the signature of a message, which has only one (RFC 8032)."""
    seed, signature = key.private_bytes_raw(), key.sign(message)
    if isinstance(key, Ed25519PrivateKey):
        order, digest = (
            ED25519_ORDER,
            hashlib.sha512(hashlib.sha512(seed).digest()[32:] + message).digest(),
        )
    else:
        prefix = b"SigEd448\0\0" + hashlib.shake_256(seed).digest(114)[57:]
        order, digest = ED448_ORDER, hashlib.shake_256(prefix + message).digest(114)
    wide, s = int.from_bytes(digest, "little"), int.from_bytes(signature[len(seed) :], "little")
    numbers = [(NONCE, wide), (INVERSE, pow(wide, -1, order)), (PRODUCT, s - wide)]
    return derived_secrets("key", owner, [*_reduced(numbers, order), (f"{NONCE}, unreduced", wide)])
