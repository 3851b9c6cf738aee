"""From a user's key or secret file to the secrets to search for."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import dsa, ec, ed448, ed25519, rsa, x448, x25519
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from pudica.validators.common.files import read_small
from pudica.validators.errors import InputError
from pudica.validators.keys.keyfiles import MAX_FILE_SIZE, PasswordSource, parse_keys, read_keys
from pudica.validators.keys.readings import encoded_values, readings
from pudica.validators.keys.secret import Kind, Secret, number_bytes, rsa_secrets
from pudica.validators.keys.weights import weights_of

MIN_SECRET_SIZE, MAX_SECRET_SIZE, MAX_KEYS = 8, 4096, 64
MAX_CERTIFICATES = 8
ED25519_ORDER = 2**252 + 27742317777372353535851937790883648493

# Searching for the text of these would miss the key inside, and pass.
_CONTAINERS = {
    "a PuTTY key": rb"PuTTY-User-Key-File",
    "a JSON Web Key": rb'(?s)\W*[{\[].*"kty"\s*:',
    "a Java key store": rb"\xfe\xed\xfe\xed|\xce\xce\xce\xce",
    "a wrapped Pudica key file": rb'(?s)\W*\{.*"pudica-keys"',
    "an OpenSSH key without its BEGIN line": rb"openssh-key-v1\0",
    "compressed or encrypted": rb"\x1f\x8b\x08|PK\x03\x04|\xfd7zXZ|\x28\xb5\x2f\xfd|Salted__",
    "a PEM file without its BEGIN line": rb"(?s).*-----END [A-Z ]+-----",
}


@dataclass(frozen=True)
class UserKey:
    """A user's key file: the secrets to search for, and its private keys if it holds any."""

    name: str
    secrets: list[Secret]
    private: list[PrivateKeyTypes] = field(default_factory=list, repr=False)
    fields: list[str] = field(default_factory=list)  # the names of the fields taken, never values
    gaps: list[str] = field(default_factory=list)  # sentences on what of the file is not searched


def _scalar(number: int, part: str, order: int) -> list[Secret]:
    r_bits = -(-order.bit_length() // 64) * 64
    montgomery = number_bytes((number << r_bits) % order)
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
    r_bits = -(-p.bit_length() // 64) * 64
    others = [("d", d, "an equivalent d") for d in sorted(exponents - {key.d})]
    others += [("qinv", pow(p, -1, q), "1/p mod q")]
    others += [("qinv", (key.iqmp << r_bits) % p, "qinv in Montgomery form")]
    plain = [Secret(name, Kind.BYTES, number_bytes(value), part) for name, value, part in others]
    return rsa_secrets(key) + plain


def secrets_of(key: PrivateKeyTypes, owner: str) -> list[Secret]:
    """Return the secrets to search for in a private key, or refuse one that cannot be found."""
    if isinstance(key, rsa.RSAPrivateKey):
        secrets = _rsa(key.private_numbers())
    elif isinstance(key, ec.EllipticCurvePrivateKey):
        number = key.private_numbers().private_value
        secrets = _scalar(number, f"the {key.curve.name} scalar", key.curve.group_order)
    elif isinstance(key, ed25519.Ed25519PrivateKey):
        secrets = _ed25519(key.private_bytes_raw())
    elif isinstance(key, dsa.DSAPrivateKey):
        secrets = [Secret("key", Kind.NUMBER, number_bytes(key.private_numbers().x), "the DSA key")]
    elif isinstance(key, x25519.X25519PrivateKey | x448.X448PrivateKey | ed448.Ed448PrivateKey):
        secrets = [Secret("key", Kind.BYTES, key.private_bytes_raw(), "the private key")]
    else:
        raise InputError(f"{owner} holds a kind of key that Pudica cannot search for")
    if not _is_searchable(secrets[0].value):
        raise InputError(f"the key in {owner} is too small or too regular to search for")
    return [replace(secret, owner=owner) for secret in secrets if _is_searchable(secret.value)]


def _is_searchable(value: bytes) -> bool:
    """Whether the value has a varied stretch that the scanner's stride cannot step over."""
    return b"\x08" * MIN_SECRET_SIZE in weights_of(value)


def _refuse_containers(data: bytes, name: str) -> None:
    for what, pattern in _CONTAINERS.items():
        if re.match(pattern, data):
            raise InputError(f"{name} is {what}: give the key as PEM, DER, PKCS#12 or OpenSSH")


def _private_keys(data: bytes, name: str, password: PasswordSource) -> list[PrivateKeyTypes]:
    """Return the private keys in the data; none if it is in no key format.

    It also reads DER or PEM that was encoded once more, as in a Kubernetes Secret.
    """
    # No structured key is this short, but one raw key in a million starts like DER.
    material = parse_keys(data, name, password) if len(data) > 34 else None
    found = [material] if material else []
    if not found:
        _refuse_containers(data, name)
        whole, *parts = encoded_values(data)
        for values in (whole, [value for part in parts for value in part]):
            for value in (value for value in values if len(value) > 40):
                if material := parse_keys(value, name, password):
                    found.append(material)
                else:
                    _refuse_containers(value, name)
            if found:
                break
    private = [key for material in found for key in material.private]
    if found and not private:
        raise InputError(f"{name} holds no private key; for an RSA certificate, use --cert")
    if len(private) > MAX_KEYS:
        raise InputError(f"{name} holds more than {MAX_KEYS} keys")
    return private


def load_user_key(path: Path, password: PasswordSource, fields: Sequence[str] = ()) -> UserKey:
    """Read a file as private keys or, if it is in no key format, as a bare secret."""
    name, data = str(path), read_small(path, MAX_FILE_SIZE, "key file")
    if private := _private_keys(data, name, password):
        owners = [f"{name} #{n}" for n in range(1, len(private) + 1)] if private[1:] else [name]
        secrets = [s for pair in zip(private, owners, strict=True) for s in secrets_of(*pair)]
        return UserKey(name, secrets, private)
    if len(data) > MAX_SECRET_SIZE:
        raise InputError(f"{name} is no known key format, and over {MAX_SECRET_SIZE:,} bytes long")
    secrets = [
        Secret("key", kind, value, title, name)
        for (kind, value), title in readings(data).items()
        if _is_searchable(value)
    ]
    if not secrets:
        raise InputError(
            f"the secret in {name} is too short or too regular to tell from other data: "
            f"it needs {MIN_SECRET_SIZE} varied bytes in a row"
        )
    return UserKey(name, secrets)


def load_moduli(path: Path) -> list[int]:
    """Return the RSA modulus of every certificate and key in the file.

    All are taken, as nothing says which is the holder's.
    """
    material = read_keys(path, password=None)
    keys = [*material.public, *(key.public_key() for key in material.private)]
    moduli = [key.public_numbers().n for key in keys if isinstance(key, rsa.RSAPublicKey)]
    if not moduli:
        raise InputError(f"{path} has no RSA certificate; for other kinds of key, use --key")
    if len(moduli) < len(keys) or len(set(moduli)) > MAX_CERTIFICATES:
        raise InputError(
            f"{path} mixes RSA with other keys, or has more than {MAX_CERTIFICATES}: "
            "give the server's own certificate alone"
        )
    return list(dict.fromkeys(moduli))
