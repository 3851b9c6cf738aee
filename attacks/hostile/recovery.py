"""Turns a side channel's symbols into a prime, where they spell out the exponent's bits."""

import math
from collections.abc import Hashable, Sequence

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicNumbers

from pudica.attacks.base import Scene, Taken
from pudica.targets.keys.keysource import Shape, key_from_primes
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.processor.service import ProcessorService
from pudica.validators.capture import MemoryCapture
from pudica.validators.places import Place, Region, Usage

KEY_BITS = "the key's bits"
KEY_ID = "k"


def keys_to_compare(scene: Scene, key_id: str, count: int = 2) -> list[LabKeys]:
    """Return one of the run's keys, and others that are alike in all that is public.

    In every second one of those, p is the smaller prime.
    """
    keys = scene.service_as(ProcessorService).keys
    one = keys.private[key_id]
    shape, private = Shape(one.public_key().public_numbers().e), [one]
    for number in range(1, count):
        other = keys.source.rsa(f"to compare with, {number}", one.key_size, shape)
        made = other.private_numbers()
        private.append(other if number % 2 else key_from_primes(made.q, made.p, shape.e))
    return [LabKeys.of({KEY_ID: key}, keys.source) for key in private]


def recover(symbols: Sequence[Hashable], public: RSAPublicNumbers, source: str) -> Taken | None:
    """Read two kinds of symbol as the bits of dp - 1 and then of dq - 1, and factor n with them.

    It uses only the public key. Returns a capture with what it has worked out, if that succeeds.
    """
    if len(kinds := set(symbols)) != 2 or len(symbols) < public.n.bit_length():
        return None
    for one in kinds:
        bits = "".join("1" if symbol == one else "0" for symbol in symbols[: len(symbols) // 2])
        exponent = int(bits, 2) + 1
        prime = math.gcd(pow(2, public.e * exponent, public.n) - 2, public.n)
        if 1 < prime < public.n:
            capture, size = MemoryCapture(f"the key, from {source}"), public.n.bit_length() // 16
            place = Place(f"worked out from {source}", Region.OUTPUT, usage=Usage.OFF_CHIP)
            for number in (prime, exponent):
                capture.add(number.to_bytes(size + 1), place)
            return Taken(KEY_BITS, capture)
    return None
