"""Finds the server's signature in a TLS handshake, and what it covers (RFC 8446 and RFC 8422)."""

import hashlib
from collections.abc import Sequence

from pudica.lab.check.signing.spotting import Candidate

CLIENT_HELLO, SERVER_KEY_EXCHANGE, CERTIFICATE_VERIFY, MESSAGE_HASH = 1, 12, 15, 254
HEADER, RANDOM = 4, slice(6, 38)
NAMED_CURVE = 3
_CONTEXT = b" " * 64 + b"TLS 1.3, server CertificateVerify\0"


def _transcript_hash(messages: Sequence[bytes], hash_name: str) -> bytes:
    if sum(message[0] == CLIENT_HELLO for message in messages) > 1:
        # After a HelloRetryRequest, the first hello stands there as its hash.
        first = hashlib.new(hash_name, messages[0]).digest()
        messages = [bytes([MESSAGE_HASH, 0, 0, len(first)]) + first, *messages[1:]]
    return hashlib.new(hash_name, b"".join(messages)).digest()


def _parameters_size(body: bytes) -> int:
    if body[0] == NAMED_CURVE:
        return 4 + body[3]
    size = 0
    for _ in ("p", "g", "Y"):
        size += 2 + int.from_bytes(body[size : size + 2])
    return size


def server_signature(messages: Sequence[bytes]) -> Candidate | None:
    """Return it from the handshake messages of both sides, in their order."""
    for number, message in enumerate(messages):
        body = message[HEADER:]
        # Two bytes of scheme and two of length come before a signature.
        if message[0] == CERTIFICATE_VERIFY:
            hashes = (_transcript_hash(messages[:number], name) for name in ("sha256", "sha384"))
            return Candidate(body[4:], tuple(_CONTEXT + each for each in hashes))
        if message[0] == SERVER_KEY_EXCHANGE:
            size = _parameters_size(body)
            covered = messages[0][RANDOM] + messages[1][RANDOM] + body[:size]
            return Candidate(body[size + 4 :], (covered,))
    return None
