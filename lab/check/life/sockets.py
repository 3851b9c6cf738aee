"""The sockets on which the checked program listens. The lab connects to no others."""

import os
import socket
import ssl
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

from pudica.lab.check.life.session_secrets import key_log, secrets_of_session
from pudica.lab.check.signing.spotting import Candidate
from pudica.lab.check.signing.tls_signature import server_signature
from pudica.validators.keys.secret import Secret

HANDSHAKE_RECORD, HANDSHAKES, PATIENCE_SECONDS = 22, 20, 5
TCP_LISTEN, UNIX_ACCEPTS = "0A", "00010000"
# As /proc/net spells them: the wildcard and loopback addresses.
_LOCAL = {
    "0" * 8: "127.0.0.1",
    "0100007F": "127.0.0.1",
    "0" * 32: "::1",
    "0" * 24 + "01000000": "::1",
    "0" * 16 + "FFFF00000100007F": "127.0.0.1",
}


@dataclass(frozen=True)
class Handshake:
    """A TLS handshake, with the key that the server proved to hold."""

    key: PublicKeyTypes
    signature: Candidate | None
    secrets: Sequence[Secret] = ()  # of its session, if they were asked for
    lingers: bool = False  # the server kept its end open, after the lab had closed its own


def _inodes(pids: Iterable[int]) -> set[str]:
    found = set()
    for pid in pids:
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    if (target := os.readlink(descriptor)).startswith("socket:["):
                        found.add(target[8:-1])
    return found


def _rows(*tables: str) -> list[list[str]]:
    rows = []
    for table in tables:
        with suppress(OSError):
            text = Path("/proc/net", table).read_text(errors="replace")
            rows += [line.split() for line in text.splitlines()[1:]]
    return rows


def _tcp_listeners(inodes: set[str]) -> list[str]:
    return [row[1] for row in _rows("tcp", "tcp6") if row[3] == TCP_LISTEN and row[9] in inodes]


def is_listening(pids: Iterable[int]) -> bool:
    """Whether any of the processes listens on a TCP or unix socket."""
    inodes = _inodes(pids)
    unix = (row for row in _rows("unix") if len(row) > 6 and row[3] == UNIX_ACCEPTS)
    return bool(_tcp_listeners(inodes)) or any(row[6] in inodes for row in unix)


def loopback_listeners(pids: Iterable[int]) -> list[tuple[str, int]]:
    """Return the host and port of each TCP listener of theirs that loopback reaches."""
    pairs = (listener.split(":") for listener in _tcp_listeners(_inodes(pids)))
    return sorted({(_LOCAL[host], int(port, 16)) for host, port in pairs if host in _LOCAL})


def _hang_up(tls: ssl.SSLSocket) -> bool:
    """Close the connection, and return whether the server has then closed its end.

    It is done in good order, as a server drops a session from its cache after an error.
    """
    try:
        with suppress(ssl.SSLError):  # it need not answer in kind
            tls.unwrap()
        tls.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while tls.recv(1 << 16):
            if time.monotonic() > deadline:
                return False
    except OSError as error:
        return not isinstance(error, TimeoutError)
    return True


def handshake(address: tuple[str, int], with_secrets: bool = False) -> Handshake | None:
    """Make a TLS handshake, and return the key that the server proved to hold, or None.

    Who vouches for the key does not matter here.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    messages: list[bytes] = []

    def note(_tls: object, _way: str, _version: int, record: int, _kind: int, data: bytes) -> None:
        if record == HANDSHAKE_RECORD:
            messages.append(data)

    # The ssl module has no other way to the messages, which TLS 1.3 encrypts.
    context._msg_callback = note  # type: ignore[attr-defined]
    with (
        suppress(OSError, ValueError),
        key_log(context) if with_secrets else nullcontext() as log,
        socket.create_connection(address, timeout=PATIENCE_SECONDS) as connection,
        context.wrap_socket(connection, server_hostname="localhost") as tls,
    ):
        key = x509.load_der_x509_certificate(tls.getpeercert(True) or b"").public_key()
        if log is None:
            return Handshake(key, server_signature(messages))
        secrets = secrets_of_session(log.read(), tls, messages)
        return Handshake(key, server_signature(messages), secrets, lingers=not _hang_up(tls))
    return None


def handshakes(pids: Iterable[int], with_secrets: bool) -> Iterator[Handshake]:
    """Yield the handshakes that succeed with each loopback port of the processes."""
    for address in loopback_listeners(pids):
        for _ in range(HANDSHAKES):
            if (made := handshake(address, with_secrets)) is None:
                break
            yield made
            if made.lingers:  # each further one would take as long
                break
