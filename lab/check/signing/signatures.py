"""Recognises a signature by a given key in a program's output."""

from contextlib import suppress

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

from pudica.lab.check.signing.spotting import blobs, detached

_HASHES = (hashes.SHA256(), hashes.SHA384(), hashes.SHA512(), hashes.SHA1())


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


def holds_signature(output: bytes, key: PublicKeyTypes, message: bytes) -> bool:
    """Whether the output holds the key's signature of `message`; in PKCS#1 v1.5, of anything."""
    found = (detached(blob, [message]) for blob in blobs(output))
    return any(
        60 <= len(each.signature) <= 2048 and _verifies(key, each.signature, covered)
        for each in found
        for covered in each.messages
    )
