"""Requests for a replica, each with the answer that a key should give."""

import hashlib
import random
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.hashes import SHA256

from pudica.targets.client import HASHES, REPLY, VERSION, Request, Status, pack_request
from pudica.targets.model.hooks import ModelError

KEY_ID = "lab"
_OAEP = padding.OAEP(padding.MGF1(SHA256()), SHA256(), None)
_SHA256 = HASHES["sha256"], HASHES["sha256"]


def reply_of(status: Status, body: bytes = b"") -> bytes:
    return REPLY.pack(VERSION, status, len(body)) + body


@dataclass(frozen=True)
class Answer:
    released: bytes = field(repr=False)  # by the last transaction
    reply: bytes = field(repr=False)


@dataclass(frozen=True)
class Question:
    title: str
    kind: Request
    data: bytes  # the block, message or ciphertext

    def request(self) -> bytes:
        is_signed = self.kind is Request.SIGN_PKCS1
        body = hashlib.sha256(self.data).digest() if is_signed else self.data
        return pack_request(self.kind, KEY_ID, body, _SHA256)

    def answer(self, key: RSAPrivateKey) -> Answer:
        if (
            self.kind is Request.RAW
            and int.from_bytes(self.data) >= key.public_key().public_numbers().n
        ):
            return Answer(b"", reply_of(Status.BAD_INPUT))
        if self.kind is Request.SIGN_PKCS1:
            released = key.sign(self.data, padding.PKCS1v15(), SHA256())
        elif self.kind is Request.DECRYPT_PKCS1:
            try:
                released = key.decrypt(self.data, padding.PKCS1v15())
            except ValueError:
                raise ModelError("`cryptography` must be built on OpenSSL 3.2 or later") from None
        else:
            block, k = int.from_bytes(self.data), key.private_numbers()
            mod_p, mod_q = pow(block, k.dmp1, k.p), pow(block, k.dmq1, k.q)
            released = (mod_q + (mod_p - mod_q) * k.iqmp % k.p * k.q).to_bytes(len(self.data))
        if self.kind is not Request.DECRYPT_OAEP:
            return Answer(released, reply_of(Status.OK, released))
        try:
            return Answer(released, reply_of(Status.OK, key.decrypt(self.data, _OAEP)))
        except ValueError:
            return Answer(released, reply_of(Status.DECRYPT_FAILED))


class Questions:
    """Their padding is right or wrong for the first key, and their numbers suit every key."""

    def __init__(self, randomness: random.Random, *keys: RSAPrivateKey) -> None:
        self._random = randomness.randbytes
        self._public, self._size = keys[0].public_key().public_numbers(), keys[0].key_size // 8
        self._limit = min(key.public_key().public_numbers().n for key in keys)

    def raw(self) -> Question:
        return Question("a raw operation", Request.RAW, b"\0" + self._random(self._size - 1))

    def too_large(self) -> Question:
        return Question("a block above the modulus", Request.RAW, b"\xff" * self._size)

    def signature(self) -> Question:
        return Question("a signature", Request.SIGN_PKCS1, self._random(32))

    def pkcs1(self, flaw: str = "", head: bytes = b"\0\2", message_size: int = 32) -> Question:
        """With a `message_size` of -1 the padding has no end."""
        while True:
            filler = bytes(byte or 1 for byte in self._random(self._size - 3 - message_size))
            tail = b"\0" + self._random(message_size) if message_size >= 0 else b""
            if ciphertext := self._encrypt(head + filler + tail):
                return Question(f"PKCS#1 decryption{flaw}", Request.DECRYPT_PKCS1, ciphertext)

    def other_pkcs1(self) -> list[Question]:
        return [
            self.pkcs1(" of a longer message", message_size=self._size - 11),
            self.pkcs1(" with a wrong first byte", head=b"\1\2"),
            self.pkcs1(" with a wrong block type", head=b"\0\1"),
            self.pkcs1(" with short padding", message_size=self._size - 6),
            self.pkcs1(" with endless padding", message_size=-1),
        ]

    def oaep(
        self, flaw: str = "", first: bytes = b"\0", label: bytes = b"", tail: bytes = b"\1message"
    ) -> Question:
        while True:
            seed = self._random(32)
            block = hashlib.sha256(label).digest() + tail.rjust(self._size - 65, b"\0")
            block = _masked(block, seed)
            if ciphertext := self._encrypt(first + _masked(seed, block) + block):
                return Question(f"OAEP decryption{flaw}", Request.DECRYPT_OAEP, ciphertext)

    def wrong_oaep(self) -> list[Question]:
        return [
            self.oaep(" with a wrong first byte", first=b"\1"),
            self.oaep(" with a wrong label", label=b"other"),
            self.oaep(" with a wrong separator", tail=b"\2message"),
            self.oaep(" without a separator", tail=b""),
        ]

    def _encrypt(self, block: bytes) -> bytes:
        power = pow(int.from_bytes(block), self._public.e, self._public.n)
        return power.to_bytes(self._size) if power < self._limit else b""


def _masked(data: bytes, seed: bytes) -> bytes:
    pieces = (hashlib.sha256(seed + i.to_bytes(4)).digest() for i in range(len(data) // 32 + 1))
    return bytes(a ^ b for a, b in zip(data, b"".join(pieces), strict=False))
