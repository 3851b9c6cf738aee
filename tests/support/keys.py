"""Seeded RSA keys, so that a failure can be repeated and no private key is committed."""

import datetime
import math
import random
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from gmpy2 import powmod

from pudica.targets.keys.keysource import key_from_primes

_SMALL_PRIMES = math.prod(n for n in range(3, 20000, 2) if pow(2, n - 1, n) == 1)


def _prime(bits, e, randomness):
    while True:
        n = randomness.getrandbits(bits) | 3 << bits - 2 | 1
        if math.gcd(n, _SMALL_PRIMES) == 1 and math.gcd(n - 1, e) == 1 and powmod(3, n - 1, n) == 1:
            return n


@cache
def seeded_key(bits=2048, seed=0, e=65537, p_smaller=False):
    randomness = random.Random(f"{bits} {seed}")
    primes = sorted((_prime(bits // 2, e, randomness) for _ in "pq"), reverse=not p_smaller)
    return key_from_primes(*primes, e)


def private_bytes(key, encoding="PEM", form="PKCS8", password=None):
    protection = (
        serialization.BestAvailableEncryption(password)
        if password
        else serialization.NoEncryption()
    )
    return key.private_bytes(
        getattr(serialization.Encoding, encoding),
        getattr(serialization.PrivateFormat, form),
        protection,
    )


def certificate(key):
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    day = datetime.datetime(2026, 1, 1)
    return x509.CertificateBuilder(name, name, key.public_key(), 1, day, day).sign(
        key, hashes.SHA256()
    )
