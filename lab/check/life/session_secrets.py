"""The secrets of a TLS connection that the lab has made, and the keys that follow from them.

The derivations are those of RFC 8446, section 7, and RFC 5246, section 6.3.
"""

import hmac
import os
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

from pudica.lab.check.signing.tls_signature import RANDOM
from pudica.lab.verdicts.policy import SESSION_SECRET
from pudica.validators.keys.secret import Kind, Secret

OWNER = "TLS sessions"
MASTER_SECRET = "CLIENT_RANDOM"  # the label of its line in a key log
MAC_SIZES = {None: 0, "sha1": 20, "sha256": 32, "sha384": 48}
# A key log's labels, as RFC 9850 has them, and whether the secret protects records.
_TLS13_SECRETS = {
    "CLIENT_HANDSHAKE_TRAFFIC_SECRET": ("client handshake", True),
    "SERVER_HANDSHAKE_TRAFFIC_SECRET": ("server handshake", True),
    "CLIENT_TRAFFIC_SECRET_0": ("client traffic", True),
    "SERVER_TRAFFIC_SECRET_0": ("server traffic", True),
    "EXPORTER_SECRET": ("exporter", False),
}


@contextmanager
def key_log(context: ssl.SSLContext) -> Iterator[BinaryIO]:
    """Yield the log of the context's secrets. It is in memory only, and ends with the block."""
    with open(os.memfd_create("key-log"), "rb", buffering=0) as log:
        context.keylog_filename = f"/proc/self/fd/{log.fileno()}"
        try:
            yield log
        finally:
            context.keylog_filename = None  # type: ignore[assignment]


def _secret(part: str, value: bytes) -> Secret:
    # Every connection has the same parts, so that a baseline knows them again.
    return Secret(SESSION_SECRET, Kind.BYTES, value, f"a TLS {part}", OWNER)


def traffic_key(secret: bytes, size: int, hash_name: str) -> bytes:
    """Return the key that TLS 1.3 derives from a traffic secret. One block of HKDF is enough."""
    label = b"tls13 key"
    info = size.to_bytes(2) + bytes([len(label)]) + label + b"\0"
    return hmac.digest(secret, info + b"\1", hash_name)[:size]


def key_block(master: bytes, randoms: bytes, size: int, hash_name: str) -> bytes:
    """Return the start of TLS 1.2's key block. `randoms` are the server's, then the client's."""
    seed = chain = b"key expansion" + randoms
    block = b""
    while len(block) < size:
        chain = hmac.digest(master, chain, hash_name)
        block += hmac.digest(master, chain + seed, hash_name)
    return block[:size]


def secrets_of_session(log: bytes, tls: ssl.SSLSocket, messages: Sequence[bytes]) -> list[Secret]:
    """Return the secrets of an open connection, from its key log and its handshake messages."""
    # Between a line's label and its secret is the client random, which is public.
    entries = (line.split() for line in log.decode().splitlines() if not line.startswith("#"))
    logged = {label: bytes.fromhex(value) for label, _, value in entries}
    name, _, bits = tls.cipher() or ("", "", 0)
    size, hash_name = bits // 8, "sha384" if name.endswith("SHA384") else "sha256"
    secrets = []
    for label, (title, has_key) in _TLS13_SECRETS.items():
        if value := logged.get(label):
            secrets.append(_secret(f"{title} secret", value))
            if has_key:
                secrets.append(_secret(f"{title} key", traffic_key(value, size, hash_name)))
    if master := logged.get(MASTER_SECRET):
        suite = next(each for each in tls.context.get_ciphers() if each["name"] == name)
        mac_size = MAC_SIZES[suite["digest"]]
        randoms = messages[1][RANDOM] + messages[0][RANDOM]
        block = key_block(master, randoms, 2 * (mac_size + size), hash_name)
        secrets.append(_secret("master secret", master))
        for title, length in (("MAC", mac_size), ("traffic", size)):
            for side in ("client", "server") if length else ():
                secrets.append(_secret(f"{side} {title} key", block[:length]))
                block = block[length:]
    return secrets
