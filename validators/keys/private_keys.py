"""From a private key to the secrets to search for."""

import hashlib
import math
from dataclasses import replace
from typing import Any, cast

from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa, x448, x25519
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from pudica.validators.errors import InputError
from pudica.validators.keys.formats import lattice
from pudica.validators.keys.secret import Kind, Secret, montgomery_bits, number_bytes, rsa_secrets
from pudica.validators.keys.weights import is_searchable

ED25519_ORDER = 2**252 + 27742317777372353535851937790883648493


def _scalar(number: int, part: str, order: int) -> list[Secret]:
    montgomery = number_bytes((number << montgomery_bits(order)) % order)
    return [
        Secret("key", Kind.NUMBER, number_bytes(number), part),
        Secret("key", Kind.NUMBER, montgomery, f"{part}, in Montgomery form"),
    ]


def _ed25519(seed: bytes) -> list[Secret]:
    digest = hashlib.sha512(seed).digest()
    scalar = int.from_bytes(digest[:32], "little") & (1 << 254) - 8 | 1 << 254
    return [
        Secret("key", Kind.BYTES, seed, "the Ed25519 seed"),
        Secret("key", Kind.BYTES, digest, "the expanded Ed25519 key"),
        *_scalar(scalar, "the Ed25519 scalar", ED25519_ORDER),
        Secret("key", Kind.NUMBER, number_bytes(scalar % ED25519_ORDER), "the Ed25519 scalar"),
    ]


def _rsa(key: rsa.RSAPrivateNumbers) -> list[Secret]:
    """Return an RSA key's secrets, with those that libraries compute rather than read from it."""
    p, q, e = key.p, key.q, key.public_numbers.e
    exponents = {pow(e, -1, order) for order in ((p - 1) * (q - 1), math.lcm(p - 1, q - 1))}
    others = [("d", d, "an equivalent d") for d in sorted(exponents - {key.d})]
    others += [("qinv", pow(p, -1, q), "1/p mod q")]
    others += [("qinv", (key.iqmp << montgomery_bits(p)) % p, "qinv in Montgomery form")]
    plain = [Secret(name, Kind.BYTES, number_bytes(value), part) for name, value, part in others]
    return rsa_secrets(key) + plain


def _secrets(key: PrivateKeyTypes) -> list[Secret]:
    if isinstance(key, rsa.RSAPrivateKey):
        return _rsa(key.private_numbers())
    if isinstance(key, ec.EllipticCurvePrivateKey):
        number = key.private_numbers().private_value
        return _scalar(number, f"the {key.curve.name} scalar", key.curve.group_order)
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return _ed25519(key.private_bytes_raw())
    if isinstance(key, x25519.X25519PrivateKey | x448.X448PrivateKey | ed448.Ed448PrivateKey):
        return [Secret("key", Kind.BYTES, key.private_bytes_raw(), "the private key")]
    # By name, as the classes of DSA and DH are deprecated, and draw a warning.
    algorithm = type(key).__name__.removesuffix("PrivateKey")
    if algorithm in ("DSA", "DH"):
        x = number_bytes(cast(Any, key).private_numbers().x)
        return [Secret("key", Kind.NUMBER, x, f"the {algorithm} key")]
    material = lattice.from_seed(cast(Any, key).private_bytes_raw(), algorithm)
    return material.secrets if material else []


def secrets_of(key: PrivateKeyTypes, owner: str) -> list[Secret]:
    """Return the secrets to search for in a private key, or refuse one that cannot be found."""
    if not (secrets := _secrets(key)):
        raise InputError(f"{owner} holds a kind of key that Pudica cannot search for")
    if not is_searchable(secrets[0].value):
        raise InputError(f"the key in {owner} is too small or too regular to search for")
    return [replace(secret, owner=owner) for secret in secrets if is_searchable(secret.value)]
