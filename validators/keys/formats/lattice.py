"""Reads ML-KEM (FIPS 203) and ML-DSA (FIPS 204) keys: as a seed, expanded, or in PKCS#8.

An expanded key embeds public parts, so only slices of it are secrets.
"""

import hashlib
import re
import struct

from pudica.validators.keys.material import KeyMaterial
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.keys.weights import is_searchable

_Q = 3329
# By the size of the expanded key: ML-KEM's k; ML-DSA's k, l, and the bits of a coefficient.
_KEM_RANKS = {1632: 2, 2400: 3, 3168: 4}
_DSA_SHAPES = {2560: (4, 4, 3), 4032: (6, 5, 4), 4896: (8, 7, 3)}
# By the end of the algorithm's identifier, and by the name that JWK and cryptography give it.
_SIZES = {b"\4\1": 1632, b"\4\2": 2400, b"\4\3": 3168, b"\3\x11": 2560, b"\3\x12": 4032}
_SIZES |= {b"\3\x13": 4896}
_NAMES = {"KEM512": 1632, "KEM768": 2400, "KEM1024": 3168, "DSA44": 2560, "DSA65": 4032}
_NAMES |= {"DSA87": 4896}
_PKCS8 = re.compile(
    rb"\x30.{1,3}\x02\x01[\0\1]\x30\x0b\x06\x09\x60\x86\x48\x01\x65\x03\x04"
    rb"(\x04[\1-\3]|\x03[\x11-\x13])",
    re.S,
)
_UNPACKED = "the ML-DSA vectors s1 and s2 as unpacked coefficients"


def from_pkcs8(der: bytes) -> KeyMaterial | None:
    """Return the secrets of an unencrypted key; None if it is of another algorithm.

    Damage raises ValueError.
    """
    if not (header := _PKCS8.match(der)):
        return None
    from pyasn1.codec.der.decoder import decode
    from pyasn1.error import PyAsn1Error

    size = _SIZES[header[1]]
    seed_size = 64 if size in _KEM_RANKS else 32
    try:
        key = bytes(decode(der)[0][2])
        # The choice of a tagged seed, an expanded key, or both. Early tools wrote either bare.
        if len(key) in (seed_size, seed_size + 2):
            return _from_seed(key[-seed_size:], size)
        if key[:1] == b"\x30" and len(key) != size:
            both = decode(key)[0]
            seed, key = bytes(both[0]), bytes(both[1])
            return _from_seed(seed, size, key)
        key = key if len(key) == size else bytes(decode(key)[0])[:size]
    except (PyAsn1Error, TypeError, LookupError):
        raise ValueError from None
    if not (material := from_expanded(key)):
        raise ValueError
    return material


def from_seed(seed: bytes, algorithm: str) -> KeyMaterial | None:
    """Return the secrets of a seed for an algorithm such as "ML-KEM-768"; None for others."""
    name = re.match(r"ML((?:KEM|DSA)\d+)", algorithm.replace("-", ""))
    return _from_seed(seed, _NAMES[name[1]]) if name and name[1] in _NAMES else None


def from_expanded(key: bytes) -> KeyMaterial | None:
    """Return the secrets of an expanded key, as the standards encode it; None if it is none."""
    if rank := _KEM_RANKS.get(len(key)):
        # The secret vector, the public key, its hash, and z.
        if hashlib.sha3_256(key[384 * rank : -64]).digest() == key[-64:-32]:
            return KeyMaterial(secrets=_kem_secrets(key, rank))
    elif shape := _DSA_SHAPES.get(len(key)):
        # rho, K, the public key's hash, s1 and s2, and then t0, which signatures give away.
        rows, columns, bits = shape
        vectors = key[128 : 128 + 32 * bits * (rows + columns)]
        if max(_unpack(vectors, bits)) <= (4 if bits == 3 else 8):
            secrets = [_bytes(key[32:64], "the ML-DSA key K"), _vector(vectors, "ML-DSA", 0.6)]
            return KeyMaterial(secrets=secrets, gaps=[_UNPACKED])
    return None


def _from_seed(seed: bytes, size: int, stated: bytes | None = None) -> KeyMaterial:
    if rank := _KEM_RANKS.get(size):
        from kyber_py import ml_kem

        _, key = getattr(ml_kem, f"ML_KEM_{256 * rank}").key_derive(seed)
        noise = hashlib.sha3_512(seed[:32] + bytes([rank])).digest()[32:]
        seeds = [_bytes(seed[:32], "the ML-KEM seed d"), _bytes(noise, "the ML-KEM noise seed")]
    else:
        from dilithium_py import ml_dsa

        rows, columns, _ = _DSA_SHAPES[size]
        _, key = getattr(ml_dsa, f"ML_DSA_{rows}{columns}").key_derive(seed)
        noise = hashlib.shake_256(seed + bytes([rows, columns])).digest(96)[32:]
        seeds = [_bytes(seed, "the ML-DSA seed"), _bytes(noise, "the ML-DSA noise seed")]
    material = from_expanded(key)
    if not material or stated not in (None, key):
        raise ValueError
    material.secrets[:0] = seeds
    if not all(is_searchable(secret.value) for secret in material.secrets):
        _keep_whole(material, seed)
    return material


def _keep_whole(material: KeyMaterial, seed: bytes) -> None:
    """Replace the parts of a regular seed, as test vectors have, by the whole of it."""
    material.secrets = [secret for secret in material.secrets if is_searchable(secret.value)]
    if is_searchable(seed) or not seed.strip(b"\0\xff"):  # all memory is full of those two
        material.gaps.append("a seed that is too regular to tell from other data")
    else:
        material.secrets.append(_bytes(seed, "the seed"))
        material.gaps.append("the seed, which is very regular, except as a whole raw copy")


def _kem_secrets(key: bytes, rank: int) -> list[Secret]:
    packed = key[: 384 * rank]
    reduced = _unpack(packed, 12)
    centred = [value - _Q if value > _Q // 2 else value for value in reduced]
    # Libraries compute on 16-bit coefficients, which are either from 0 or around 0.
    unpacked = [struct.pack(f"<{len(values)}h", *values) for values in (reduced, centred)]
    return [
        _bytes(key[-32:], "the ML-KEM seed z"),
        _vector(packed, "ML-KEM", 0.9),
        *(_vector(data, "ML-KEM", 0.6) for data in unpacked),
    ]


def _unpack(data: bytes, bits: int) -> list[int]:
    number = int.from_bytes(data, "little")
    return [number >> shift & (1 << bits) - 1 for shift in range(0, 8 * len(data), bits)]


def _bytes(value: bytes, part: str) -> Secret:
    return Secret("key", Kind.BYTES, value, part)


def _vector(value: bytes, algorithm: str, worth: float) -> Secret:
    part = f"the {algorithm} secret vector"
    return Secret("key", Kind.BYTES, value, part, worth=worth, lean=True)
