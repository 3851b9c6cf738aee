"""The requests and replies of the socket protocol, and a client that speaks it."""

import hashlib
import os
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, Self

from cryptography.hazmat.primitives.asymmetric import rsa

from pudica.targets.keys.wrapping import check_key_id
from pudica.targets.protocol.transports import Transport, open_transport
from pudica.validators.errors import InputError, PudicaError

VERSION, MAX_BODY, ID_SIZE = 1, 2048, 32
REQUEST = struct.Struct("<BBBBII4x32s")
REPLY = struct.Struct("<BB2xI")
HASHES = {"sha1": 1, "sha224": 2, "sha256": 3, "sha384": 4, "sha512": 5}


class Request(IntEnum):
    """The kinds of request, by their numbers in the protocol."""

    LIST_KEYS = 1
    PUBLIC_KEY = 2
    RAW = 3
    SIGN_PKCS1 = 4
    SIGN_PSS = 5
    DECRYPT_OAEP = 6
    DECRYPT_PKCS1 = 7
    STATISTICS = 8


class Status(IntEnum):
    """The outcomes of a request, by their numbers in the protocol."""

    OK = 0
    BAD_REQUEST = 1
    UNKNOWN_KEY = 2
    BAD_INPUT = 3
    DECRYPT_FAILED = 4
    TAMPERED = 5
    FAULT = 6
    ABORTED = 7
    INTERNAL = 8
    KEY_LOST = 9


class ServiceError(PudicaError):
    """The service answered with a status other than OK."""

    def __init__(self, status: int) -> None:
        known = {int(member): member for member in Status}
        self.status: int = known.get(status, status)
        name = known[status].name if status in known else f"status {status}"
        super().__init__(f"the service answered {name}")


@dataclass(frozen=True)
class Statistics:
    """A service's own counts of its operations and transactions."""

    operations: int
    commits: int
    conflict_aborts: int
    capacity_aborts: int
    other_aborts: int
    given_up: int

    @classmethod
    def from_reply(cls, body: bytes) -> Self:
        return cls(*struct.unpack_from("<6Q", body))


def _hash_number(name: str) -> int:
    if name not in HASHES:
        raise InputError(f"unknown hash {name!r}: use one of {', '.join(HASHES)}")
    return HASHES[name]


def pack_request(
    request: int,
    key_id: str = "",
    body: bytes = b"",
    hashes: tuple[int, int] = (0, 0),
    salt_size: int = 0,
) -> bytes:
    """Return a request as it is sent. `hashes` are the numbers of the hash and the mask's hash."""
    if key_id:
        check_key_id(key_id)
    if len(body) > MAX_BODY or not 0 <= salt_size <= MAX_BODY:
        raise InputError(f"a request's body and salt each hold 0 to {MAX_BODY} bytes")
    return REQUEST.pack(VERSION, request, *hashes, len(body), salt_size, key_id.encode()) + body


class Client:
    """One connection, for one thread at a time. A lost connection raises OSError."""

    def __init__(
        self, path: str | os.PathLike[str] | Transport, timeout: float | None = 30
    ) -> None:
        """Connect to the service's socket or the module's device, or take an open transport."""
        if isinstance(path, str | os.PathLike):
            path = open_transport(os.fspath(path), timeout)
        self._transport = path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def key_ids(self) -> list[str]:
        ids = self.exchange(pack_request(Request.LIST_KEYS))
        return [ids[at : at + ID_SIZE].rstrip(b"\0").decode() for at in range(0, len(ids), ID_SIZE)]

    def public_key(self, key_id: str) -> rsa.RSAPublicKey:
        body = self.exchange(pack_request(Request.PUBLIC_KEY, key_id))
        return rsa.RSAPublicNumbers(int.from_bytes(body[:8]), int.from_bytes(body[8:])).public_key()

    def sign(
        self,
        key_id: str,
        message: bytes,
        *,
        padding: Literal["pkcs1", "pss"] = "pkcs1",
        hash: str = "sha256",
        mask_hash: str | None = None,
        salt_size: int | None = None,
        prehashed: bool = False,
    ) -> bytes:
        """Return the signature of a message, or with `prehashed` of a digest.

        For PSS, the mask's hash defaults to `hash`, and the salt to the length of its digest.
        """
        if padding not in ("pkcs1", "pss"):
            raise InputError(f"unknown padding {padding!r}: use pkcs1 or pss")
        hashes = _hash_number(hash), _hash_number(mask_hash or hash)
        digest = message if prehashed else hashlib.new(hash, message).digest()
        request = Request.SIGN_PSS if padding == "pss" else Request.SIGN_PKCS1
        salt_size = len(digest) if salt_size is None else salt_size
        return self.exchange(pack_request(request, key_id, digest, hashes, salt_size))

    def decrypt(
        self,
        key_id: str,
        ciphertext: bytes,
        *,
        padding: Literal["oaep", "pkcs1"] = "oaep",
        hash: str = "sha256",
        mask_hash: str | None = None,
        label: bytes = b"",
    ) -> bytes:
        """Return the plaintext. With `pkcs1`, bad padding gives a false one, not an error."""
        if padding == "pkcs1":
            return self.exchange(pack_request(Request.DECRYPT_PKCS1, key_id, ciphertext))
        if padding != "oaep":
            raise InputError(f"unknown padding {padding!r}: use oaep or pkcs1")
        hashes = _hash_number(hash), _hash_number(mask_hash or hash)
        return self.exchange(pack_request(Request.DECRYPT_OAEP, key_id, ciphertext + label, hashes))

    def private_operation(self, key_id: str, block: bytes) -> bytes:
        """Return block^d mod n. Both are big-endian and as long as the modulus."""
        return self.exchange(pack_request(Request.RAW, key_id, block))

    def statistics(self) -> Statistics:
        return Statistics.from_reply(self.exchange(pack_request(Request.STATISTICS)))

    def exchange(self, request: bytes) -> bytes:
        """Send a packed request, and return the body of its reply.

        Any failure other than a ServiceError closes the connection.
        """
        try:
            self.send(request)
            return self.receive()
        except ServiceError:
            raise
        except BaseException:
            # A late reply would otherwise be taken for the answer to the next request.
            self.close()
            raise

    def send(self, requests: bytes) -> None:
        """Send packed requests, whose replies `receive` then reads."""
        self._transport.sendall(requests)

    def receive(self) -> bytes:
        """Return the body of the next reply. Raises ServiceError unless its status is OK."""
        _, status, size = REPLY.unpack(self._read(REPLY.size))
        body = self._read(size)
        if status != Status.OK:
            raise ServiceError(status)
        return body

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._transport.recv(size - len(data))):
                raise ConnectionResetError("the service closed the connection")
            data += more
        return data
