"""Recognises a signature by a given key in a program's output."""

import base64
import binascii
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

MAX_CANDIDATES = 200
_HASHES = (hashes.SHA256(), hashes.SHA384(), hashes.SHA512(), hashes.SHA1())


def _candidates(output: bytes) -> Iterator[bytes]:
    """Yield what may be a signature: all the output, or a word or block of it in hex or base64."""
    yield output
    blocks = re.sub(rb"-----[A-Z ]+-----", b"\0", output).split(b"\0")
    for word in [b"".join(block.split()) for block in blocks[:10]] + output.split()[
        :MAX_CANDIDATES
    ]:
        for decode in (binascii.unhexlify, base64.b64decode):
            with suppress(ValueError):
                yield decode(word)


def _verifies(key: PublicKeyTypes, signature: bytes, message: bytes) -> bool:
    if isinstance(key, rsa.RSAPublicKey):
        # Only the key's holder can make this padding, whatever the message was.
        with suppress(InvalidSignature, ValueError):
            key.recover_data_from_signature(signature, padding.PKCS1v15(), None)
            return True
    for algorithm in _HASHES:
        with suppress(InvalidSignature, ValueError):
            if isinstance(key, rsa.RSAPublicKey):
                scheme = padding.PSS(padding.MGF1(algorithm), padding.PSS.AUTO)
                key.verify(signature, message, scheme, algorithm)
            elif isinstance(key, ec.EllipticCurvePublicKey):
                key.verify(signature, message, ec.ECDSA(algorithm))
            elif isinstance(key, ed25519.Ed25519PublicKey):
                key.verify(signature, message)
            else:
                return False
            return True
    return False


def _ssh_strings(data: bytes) -> list[bytes]:
    strings: list[bytes] = []
    while len(data) >= 4 and len(strings) < 5:
        end = 4 + int.from_bytes(data[:4])
        strings.append(data[4:end])
        data = data[end:]
    return strings


def _from_sshsig(blob: bytes, message: bytes) -> tuple[bytes, bytes]:
    """Return the signature and what it covers, from the output of `ssh-keygen -Y sign`.

    The format is that of OpenSSH's PROTOCOL.sshsig.
    """
    _, namespace, reserved, hash_name, wrapped = _ssh_strings(blob[10:])
    kind, signature = _ssh_strings(wrapped)[:2]
    if kind.startswith(b"ecdsa"):
        signature = utils.encode_dss_signature(*map(int.from_bytes, _ssh_strings(signature)[:2]))
    fields = (namespace, reserved, hash_name, hashlib.new(hash_name.decode(), message).digest())
    return signature, b"SSHSIG" + b"".join(len(each).to_bytes(4) + each for each in fields)


def holds_signature(output: bytes, key: PublicKeyTypes, message: bytes) -> bool:
    """Whether the output holds the key's signature of `message`; in PKCS#1 v1.5, of anything."""
    for candidate in _candidates(output):
        signed = (candidate, message)
        if candidate.startswith(b"SSHSIG"):
            with suppress(ValueError, TypeError):
                signed = _from_sshsig(candidate, message)
        if 60 <= len(signed[0]) <= 2048 and _verifies(key, *signed):
            return True
    return False
