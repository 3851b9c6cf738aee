"""Encrypts all that a scan hands to Dask, which logs, shows and spills what it carries.

Each scan has a fresh key. It reaches a worker under a public key that the worker made for it.
"""

import os
import pickle
from typing import Any

from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_SIZE, NONCE_SIZE = 32, 12
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


class ScanKey:
    """The key of one scan. What it seals opens only under the same label."""

    def __init__(self, key: bytes | None = None) -> None:
        self._key = key or os.urandom(KEY_SIZE)
        self._cipher = AESGCM(self._key)

    def seal(self, value: object, label: str) -> bytes:
        nonce = os.urandom(NONCE_SIZE)
        return nonce + self._cipher.encrypt(nonce, pickle.dumps(value), label.encode())

    def open(self, sealed: bytes, label: str) -> Any:
        """Return the value, or raise InvalidTag if it is of another scan or label."""
        view = memoryview(sealed)
        nonce, rest = view[:NONCE_SIZE], view[NONCE_SIZE:]
        return pickle.loads(self._cipher.decrypt(nonce, rest, label.encode()))

    def wrapped_for(self, public_key: bytes) -> bytes:
        """Return the key, encrypted for the worker that has the private half."""
        return _SUITE.encrypt(self._key, X25519PublicKey.from_public_bytes(public_key))

    @classmethod
    def unwrapped(cls, wrapped: bytes, private_key: X25519PrivateKey) -> "ScanKey":
        return cls(_SUITE.decrypt(wrapped, private_key))
