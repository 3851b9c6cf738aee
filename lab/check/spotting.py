"""Picks out of a program's output whatever may be a signature, with what it may sign."""

import base64
import binascii
import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

MAX_BLOCKS, MAX_BLOB = 100, 1 << 16
_WORD = re.compile(rb"[\w+/-]{54,}")
_JWT = re.compile(rb"(?<![\w-])(eyJ[\w-]+\.[\w-]*)\.([\w-]{54,})")
_DER_PAIR = re.compile(rb"\x30(?:\x81([\x80-\x8b])|([\x2a-\x7f]))\x02[\x12-\x43]")
_SSH_ECDSA = re.compile(rb"\0\0\0\x13ecdsa-sha2-nistp\d{3}(?=\0\0\0.\0\0\0)", re.S)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Candidate(NamedTuple):
    """What may be a signature, and the messages of which it may sign one."""

    signature: bytes
    messages: tuple[bytes, ...]
    has_message: bool = False  # it came with its message, so no other can explain it


def _from_base64(word: bytes) -> bytes:
    return base64.b64decode(word.translate(_URL_SAFE) + b"==")


def blobs(text: bytes) -> Iterator[bytes]:
    """Yield the text itself, and what each block, line and word of it spells in hex or base64."""
    yield text
    blocks = re.sub(rb"-----[A-Z ]+-----", b"\0", text).split(b"\0", MAX_BLOCKS)[:MAX_BLOCKS]
    wrapped = (b"".join(block.split()).replace(b":", b"") for block in blocks)
    for word in dict.fromkeys([*wrapped, *_WORD.findall(text)]):
        for decode in (binascii.unhexlify, _from_base64) if len(word) < MAX_BLOB else ():
            with suppress(ValueError):
                yield decode(word.removeprefix(b"0x") if decode is binascii.unhexlify else word)


def _ssh_strings(data: bytes) -> list[bytes]:
    strings: list[bytes] = []
    while len(data) >= 4 and len(strings) < 5:
        end = 4 + int.from_bytes(data[:4])
        strings.append(data[4:end])
        data = data[end:]
    return strings


def _from_ssh(wrapped: bytes) -> bytes:
    kind, signature = _ssh_strings(wrapped)[:2]
    if kind.startswith(b"ecdsa"):
        return encode_dss_signature(*map(int.from_bytes, _ssh_strings(signature)[:2]))
    return signature


def _from_sshsig(blob: bytes, messages: Sequence[bytes]) -> Candidate:
    """Read the output of `ssh-keygen -Y sign`, as OpenSSH's PROTOCOL.sshsig has it."""
    _, namespace, reserved, hash_name, wrapped = _ssh_strings(blob[10:])

    def covered(message: bytes) -> bytes:
        fields = (namespace, reserved, hash_name, hashlib.new(hash_name.decode(), message).digest())
        return b"SSHSIG" + b"".join(len(each).to_bytes(4) + each for each in fields)

    return Candidate(_from_ssh(wrapped), tuple(map(covered, messages)))


def detached(blob: bytes, messages: Sequence[bytes]) -> Candidate:
    """Take the blob as a signature alone, of one of the messages."""
    if blob.startswith(b"SSHSIG"):
        with suppress(ValueError, TypeError):
            return _from_sshsig(blob, messages)
    return Candidate(blob, tuple(messages))


def _enclosing(blob: bytes) -> Candidate | None:
    """Return the signature of a certificate, a request or a revocation list."""
    if blob[:2] in (b"\x30\x81", b"\x30\x82"):
        with suppress(ValueError, x509.InvalidVersion):
            certificate = x509.load_der_x509_certificate(blob)
            return Candidate(certificate.signature, (certificate.tbs_certificate_bytes,), True)
        with suppress(ValueError, x509.InvalidVersion):
            request = x509.load_der_x509_csr(blob)
            return Candidate(request.signature, (request.tbs_certrequest_bytes,), True)
        with suppress(ValueError, x509.InvalidVersion):
            revoked = x509.load_der_x509_crl(blob)
            return Candidate(revoked.signature, (revoked.tbs_certlist_bytes,), True)
    return None


def candidates(text: bytes, messages: Sequence[bytes]) -> Iterator[Candidate]:
    """Yield all that may be a signature in the text: alone, in a JWT or certificate, or framed."""
    for token in _JWT.finditer(text):
        with suppress(ValueError):
            yield Candidate(_from_base64(token[2]), (token[1],), True)
    for blob in blobs(text):
        if enclosing := _enclosing(blob):
            yield enclosing
            continue
        yield detached(blob, messages)
        for pair in _DER_PAIR.finditer(blob):
            end = pair.end() - 2 + (pair[1] or pair[2])[0]
            yield Candidate(blob[pair.start() : end], tuple(messages))
        for name in () if blob.startswith(b"SSHSIG") else _SSH_ECDSA.finditer(blob):
            with suppress(ValueError, TypeError):
                yield Candidate(_from_ssh(blob[name.start() : name.end() + 256]), tuple(messages))
