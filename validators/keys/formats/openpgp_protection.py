"""Takes the secret part out of an OpenPGP key packet (RFC 9580, 3.7 and 5.5.3).

The library parses the protection's parameters, but never hands out what they protect.
"""

import hashlib
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.decrepit.ciphers import algorithms as old_ciphers
from cryptography.hazmat.decrepit.ciphers.modes import CFB
from cryptography.hazmat.primitives.ciphers import Cipher, aead, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from openpgp.packet import SecretKey, SecretSubkey
from openpgp.types import StringToKey

MAX_ARGON2_WORK = 1 << 21  # KiB of memory times passes: the RFC's costliest advice

# By name: the number in the RFC, the cipher, and the size of its key.
_CIPHERS: dict[object, tuple[int, Any, int]] = {
    "idea": (1, old_ciphers.IDEA, 16),
    "triple-des": (2, old_ciphers.TripleDES, 24),
    "cast5": (3, old_ciphers.CAST5, 16),
    "blowfish": (4, old_ciphers.Blowfish, 16),
    **{f"aes{64 * n}": (5 + n, algorithms.AES, 8 * n) for n in (2, 3, 4)},
    **{f"camellia{64 * n}": (9 + n, old_ciphers.Camellia, 8 * n) for n in (2, 3, 4)},
}
_AEAD: dict[object, tuple[int, Any]] = {"ocb": (2, aead.AESOCB3), "gcm": (3, aead.AESGCM)}


def secret_part(key: SecretKey | SecretSubkey, password: bytes) -> bytes:
    """Return the key's secret numbers, decrypted and without their checksum.

    A wrong password raises ValueError or InvalidTag, and an unknown cipher LookupError.
    """
    packet, numbers, protection = key.to_bytes(), key.public_params.to_bytes(), key.secret_s2k
    start = packet.index(numbers)
    end = start + len(numbers)
    if not protection.usage_id:
        return packet[end + 1 :] if key.version == 6 else _without_sum(packet[end + 1 :])
    iv = protection.iv or protection.nonce
    if not iv or not protection.string_to_key:
        raise UnsupportedAlgorithm("protection")
    encrypted = packet[packet.index(iv, end) + len(iv) :]
    cipher_id, cipher, size = _CIPHERS[protection.symmetric_algorithm]
    secret = _stretch(protection.string_to_key, password, size)
    if protection.usage == "aead":
        mode_id, mode = _AEAD[protection.aead_algorithm]
        tag = bytes([0xC5 if isinstance(key, SecretKey) else 0xC7])
        secret = HKDF(SHA256(), size, None, tag + bytes([key.version, cipher_id, mode_id])).derive(
            secret
        )
        public = packet[start - (10 if key.version == 6 else 6) : end]
        return bytes(mode(secret).decrypt(iv, encrypted, tag + public))
    plain = Cipher(cipher(secret), CFB(iv)).decryptor().update(encrypted)
    if protection.usage != "cfb":
        return _without_sum(plain)
    if hashlib.sha1(plain[:-20]).digest() != plain[-20:]:
        raise ValueError
    return plain[:-20]


def _without_sum(data: bytes) -> bytes:
    if sum(data[:-2]) % 65536 != int.from_bytes(data[-2:]):
        raise ValueError
    return data[:-2]


def _stretch(s2k: StringToKey, password: bytes, size: int) -> bytes:
    """Return the key that a password stands for."""
    salt = s2k.salt or b""
    if s2k.kind == "argon2":
        passes, memory = s2k.passes or 1, 1 << (s2k.memory_exponent or 0)
        if passes * memory > MAX_ARGON2_WORK:
            raise UnsupportedAlgorithm("Argon2")
        argon2 = Argon2id(
            salt=salt,
            length=size,
            iterations=passes,
            lanes=s2k.parallelism or 1,
            memory_cost=memory,
        )
        return argon2.derive(password)
    unit = salt + password
    count = 0 if s2k.count is None else 16 + s2k.count % 16 << s2k.count // 16 + 6
    chunk = unit * (1 + (1 << 16) // max(len(unit), 1))
    whole, rest = divmod(max(count, len(unit)), max(len(chunk), 1))
    key = b""
    for zeros in range(size):
        digest = hashlib.new(str(s2k.hash_algorithm).replace("-", "_"), bytes(zeros))
        for part in [*[chunk] * whole, chunk[:rest]]:
            digest.update(part)
        if len(key := key + digest.digest()) >= size:
            break
    return key[:size]
