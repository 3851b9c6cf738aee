"""Wraps an RSA key under the master key, in the layout of native/core/key.h."""

import hashlib
import os
import re
import struct
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.ciphers.aead import AESOCB3
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from pudica.validators.errors import InputError

KEY_SIZES = (1024, 2048, 3072, 4096)
KEY_VERSION, NONCE_SIZE, TAG_SIZE = 1, 12, 16
_NAMED_KEY = struct.Struct("<32s528s16s16s1824s")


def check_key_id(key_id: str) -> None:
    """Raise InputError unless this is a well-formed key id."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,31}", key_id):
        raise InputError(
            f"{key_id!r} is no key id: use 1 to 32 ASCII letters, digits, dots, dashes and "
            "underscores, starting with a letter or digit"
        )


def public_part(n: int, e: int) -> bytes:
    """Return the public key in the core's layout, which is the wrapping's associated data."""
    bits = n.bit_length()
    return struct.pack("<IIQ", KEY_VERSION, bits, e) + n.to_bytes(bits // 8, "little")


def check_key_size(bits: int) -> None:
    """Raise InputError unless the core supports keys of this size."""
    if bits not in KEY_SIZES:
        raise InputError(f"a key has 1024, 2048, 3072 or 4096 bits, not {bits}")


def _check_supported(n: int, e: int) -> None:
    check_key_size(n.bit_length())
    if not 3 <= e < 1 << 64 or e % 2 == 0:
        raise InputError("the public exponent must be odd, at least 3 and below 2^64")


@dataclass(frozen=True)
class WrappedKey:
    """An RSA key whose private part is encrypted under the master key, with AES-OCB."""

    id: str
    n: int
    e: int
    nonce: bytes
    sealed: bytes  # ciphertext, then tag

    def __post_init__(self) -> None:
        check_key_id(self.id)
        _check_supported(self.n, self.e)
        if (len(self.nonce), len(self.sealed)) != (NONCE_SIZE, 7 * self.bits // 16 + 32 + TAG_SIZE):
            raise InputError(f"the wrapped key {self.id} has the wrong length")

    @property
    def bits(self) -> int:
        return self.n.bit_length()

    def public_bytes(self, der: bool) -> bytes:
        """Return the public key as a SubjectPublicKeyInfo, in DER or else PEM."""
        key = rsa.RSAPublicNumbers(self.e, self.n).public_key()
        encoding = Encoding.DER if der else Encoding.PEM
        return key.public_bytes(encoding, PublicFormat.SubjectPublicKeyInfo)

    def fingerprint(self) -> str:
        """Return the SHA-256 of the public key's DER, in hex."""
        return hashlib.sha256(self.public_bytes(der=True)).hexdigest()

    def record(self) -> bytes:
        """Return the key as a struct pudica_named_key."""
        public, tag = public_part(self.n, self.e), self.sealed[-TAG_SIZE:]
        return _NAMED_KEY.pack(self.id.encode(), public, self.nonce, tag, self.sealed[:-TAG_SIZE])


def rejection_key(key: rsa.RSAPrivateNumbers) -> bytes:
    """Return SHA-256(d), from which implicit rejection derives its false plaintexts."""
    return hashlib.sha256(key.d.to_bytes(key.public_numbers.n.bit_length() // 8)).digest()


def wrap_key(
    key_id: str, key: rsa.RSAPrivateNumbers, master: bytes, nonce: bytes = b""
) -> WrappedKey:
    """Encrypt the key's private part under the master key.

    Only the lab's replicas, with throwaway keys, choose the nonce.
    """
    n, e = key.public_numbers.n, key.public_numbers.e
    _check_supported(n, e)
    half = n.bit_length() // 2
    if key.p * key.q != n or max(key.p, key.q) >> half:
        raise InputError(f"the key must be the product of two primes of {half} bits each")
    r_squared = [pow(2, 2 * half, prime) for prime in (key.p, key.q)]
    numbers = (key.p, key.q, key.dmp1, key.dmq1, *r_squared, key.iqmp % key.p)
    plain = b"".join(number.to_bytes(half // 8, "little") for number in numbers)
    nonce = nonce or os.urandom(NONCE_SIZE)
    sealed = AESOCB3(master).encrypt(nonce, plain + rejection_key(key), public_part(n, e))
    return WrappedKey(key_id, n, e, nonce, sealed)
