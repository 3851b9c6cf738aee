"""Reads OpenPGP secret keys and subkeys, of versions 4 and 6 (RFC 9580)."""

import base64
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import dsa, ec, ed448, ed25519, rsa, x448, x25519
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from pudica.validators.errors import InputError
from pudica.validators.keys.material import KeyMaterial, PasswordSource
from pudica.validators.keys.secret import Kind, Secret

if TYPE_CHECKING:
    from openpgp.packet import SecretKey, SecretSubkey

MAX_KEYS = 64
# A key packet's tag and length in the old or new style, its version, a time, and an algorithm.
KEY_PACKET = re.compile(
    rb"(?:[\x94\x98].|[\x95\x99][\0-\x20].|[\xc5\xc6](?:[\0-\xbf]|[\xc0-\xdf].|\xff\0\0..))"
    rb"[\4-\6]....[\1-\3\x10-\x13\x16\x19-\x24]",
    re.S,
)
_NATIVE: dict[str, type] = {
    "ed25519": ed25519.Ed25519PrivateKey,
    "ed448": ed448.Ed448PrivateKey,
    "x25519": x25519.X25519PrivateKey,
    "x448": x448.X448PrivateKey,
}
_GNU_STUB = 101  # in place of a key that is on a smart card, or was left out of the export


def dearmour(body: str) -> bytes:
    """Return the packets in the text between the BEGIN and END lines, however it is indented."""
    lines = [line for line in body.splitlines() if ":" not in line]
    letters = re.sub(r"\s", "", "".join(lines)).rstrip("-")
    # Padding and the optional checksum both start with "=".
    return base64.b64decode(letters.partition("=")[0] + "==")


def read_packets(data: bytes, name: str, password: PasswordSource | None) -> KeyMaterial:
    """Return the secret keys among the packets. Without `password`, skip protected ones."""
    from openpgp.packet import Packet, SecretKey, SecretSubkey

    from pudica.validators.keys.formats.openpgp_protection import secret_part

    material, cause = KeyMaterial(), "it is damaged"
    typed: bytes | None = None
    try:
        values = [packet.value for packet in Packet.from_bytes_many(data)]
        keys = [value for value in values if isinstance(value, SecretKey | SecretSubkey)]
        if len(keys) > MAX_KEYS:
            raise InputError(f"{name} holds more than {MAX_KEYS} keys")
        for key in keys:
            s2k = key.secret_s2k.string_to_key
            if s2k and s2k.type_id == _GNU_STUB:
                material.gaps.append(f"the OpenPGP key {key.key_id}, whose secret is elsewhere")
                continue
            if key.secret_s2k.usage_id and typed is None:
                if password is None:
                    continue
                typed, cause = password(name), "wrong password, or damaged"
            _add(material, key, secret_part(key, typed or b""))
    except (UnsupportedAlgorithm, LookupError):
        raise InputError(
            f"the OpenPGP key in {name} uses an algorithm that Pudica cannot read"
        ) from None
    except (ValueError, OverflowError, InvalidTag):
        raise InputError(f"cannot read the OpenPGP key in {name}: {cause}") from None
    return material


def _integers(data: bytes) -> Iterator[int]:
    """Yield multiprecision integers: each is a length in bits, and then the number."""
    while data:
        end = 2 + (int.from_bytes(data[:2]) + 7) // 8
        yield int.from_bytes(data[2:end])
        data = data[end:]


def _add(material: KeyMaterial, key: "SecretKey | SecretSubkey", secret: bytes) -> None:
    algorithm = key.public_key_algorithm
    if algorithm in _NATIVE:
        material.private.append(_NATIVE[algorithm].from_private_bytes(secret))  # type: ignore[attr-defined]
    elif algorithm.startswith("elgamal"):
        material.secrets.append(Secret("key", Kind.NUMBER, secret[2:], "the ElGamal key"))
    else:
        material.private.append(_private_key(key, list(_integers(secret))))
        if key.public_params.curve == "curve25519":
            # The packet has it backwards, and so has the armour.
            material.secrets.append(Secret("key", Kind.NUMBER, secret[2:], "the private key"))


def _private_key(key: "SecretKey | SecretSubkey", numbers: list[int]) -> PrivateKeyTypes:
    algorithm, public = key.public_key_algorithm, key.public_params
    if algorithm.startswith("rsa"):
        (n, e), (d, p, q, _) = _integers(public.to_bytes()), numbers
        if min(p, q) < 2 or p * q != n:
            raise ValueError
        crt = (d % (p - 1), d % (q - 1), pow(q, -1, p))
        private = rsa.RSAPrivateNumbers(p, q, d, *crt, rsa.RSAPublicNumbers(e, n))
        return private.private_key(unsafe_skip_rsa_key_validation=True)
    if algorithm == "dsa":
        p, q, g, y = _integers(public.to_bytes())
        numbers_of_y = dsa.DSAPublicNumbers(y, dsa.DSAParameterNumbers(p, q, g))
        return dsa.DSAPrivateNumbers(numbers[0], numbers_of_y).private_key()
    if public.curve == "ed25519":
        return ed25519.Ed25519PrivateKey.from_private_bytes(numbers[0].to_bytes(32))
    if public.curve == "curve25519":
        return x25519.X25519PrivateKey.from_private_bytes(numbers[0].to_bytes(32, "little"))
    if public.curve_oid is None:
        raise LookupError
    from cryptography.x509 import ObjectIdentifier  # slow to load

    curve = ec.get_curve_for_oid(ObjectIdentifier(public.curve_oid))
    return ec.derive_private_key(numbers[0], curve())
