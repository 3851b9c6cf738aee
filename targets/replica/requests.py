"""Requests of every kind, each with the answer that a key should give."""

import hashlib
import random
from dataclasses import dataclass, field, replace
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey, RSAPrivateNumbers

from pudica.targets.model.hooks import ModelError
from pudica.targets.protocol.client import HASHES, REPLY, VERSION, Request, Status, pack_request

KEY_ID = "lab"
STAND_IN = b"\x5a"  # fills the place of a result that cannot be foreseen
_SIGNING = (Request.SIGN_PKCS1, Request.SIGN_PSS)


def _algorithm(name: str) -> hashes.HashAlgorithm:
    algorithm: hashes.HashAlgorithm = getattr(hashes, name.upper())()
    return algorithm


def reply_of(status: Status, body: bytes = b"") -> bytes:
    """Return a whole reply, as a service sends it."""
    return REPLY.pack(VERSION, status, len(body)) + body


@dataclass(frozen=True)
class Answer:
    """The result that the core should release for a request, and the reply that should follow."""

    released: bytes = field(repr=False)  # by the last transaction
    reply: bytes = field(repr=False)


@dataclass(frozen=True)
class KnownRequest:
    """A request whose right answer the lab can work out for any key."""

    title: str
    kind: Request
    data: bytes  # the block, message or ciphertext
    key_id: str = KEY_ID
    hash: str = "sha256"
    mask_hash: str = "sha256"
    salt_size: int = 0
    label: bytes = b""
    refusal: Status | None = None  # if it is malformed
    plain: bytes = field(default=b"", repr=False)  # the block that `data` encrypts, if it is known

    def packed(self) -> bytes:
        """Return the request as it is sent."""
        is_hashed = self.kind in _SIGNING and not self.refusal
        body = hashlib.new(self.hash, self.data).digest() if is_hashed else self.data + self.label
        numbers = HASHES.get(self.hash, 0), HASHES.get(self.mask_hash, 0)
        return pack_request(self.kind, self.key_id, body, numbers, self.salt_size)

    def answer(self, key: RSAPrivateKey) -> Answer:
        """Return the answer that the key should give.

        For PSS, whose salt the target draws, it is a stand-in.
        """
        public, size = key.public_key().public_numbers(), key.key_size // 8
        if self.refusal:
            return Answer(b"", reply_of(self.refusal))
        if self.kind is Request.PUBLIC_KEY:
            return Answer(b"", reply_of(Status.OK, public.e.to_bytes(8) + public.n.to_bytes(size)))
        if self.kind not in _SIGNING and int.from_bytes(self.data) >= public.n:
            return Answer(b"", reply_of(Status.BAD_INPUT))
        if self.kind is Request.SIGN_PSS:
            released = STAND_IN * size
        elif self.kind is Request.SIGN_PKCS1:
            released = key.sign(self.data, padding.PKCS1v15(), _algorithm(self.hash))
        elif self.kind is Request.DECRYPT_PKCS1:
            try:
                released = key.decrypt(self.data, padding.PKCS1v15())
            except ValueError:
                raise ModelError("`cryptography` must be built on OpenSSL 3.2 or later") from None
        else:
            released = private_power(key, self.data, self.plain)
        if self.kind is not Request.DECRYPT_OAEP:
            return Answer(released, reply_of(Status.OK, released))
        mask = padding.MGF1(_algorithm(self.mask_hash))
        try:
            scheme = padding.OAEP(mask, _algorithm(self.hash), self.label or None)
            return Answer(released, reply_of(Status.OK, key.decrypt(self.data, scheme)))
        except ValueError:
            return Answer(released, reply_of(Status.DECRYPT_FAILED))

    def accepts(self, key: RSAPrivateKey, reply: bytes) -> bool:
        """Whether every byte of the reply is right."""
        if self.kind is not Request.SIGN_PSS or self.refusal:
            return reply == self.answer(key).reply
        scheme = padding.PSS(padding.MGF1(_algorithm(self.mask_hash)), self.salt_size)
        try:
            key.public_key().verify(reply[REPLY.size :], self.data, scheme, _algorithm(self.hash))
        except InvalidSignature:
            return False
        return reply == reply_of(Status.OK, reply[REPLY.size :])


def private_power(key: RSAPrivateKey, block: bytes, guess: bytes = b"") -> bytes:
    """Return block^d mod n. A right guess saves most of the time."""
    number, public = int.from_bytes(block), key.public_key().public_numbers()
    root = int.from_bytes(guess)
    if guess and root < public.n and pow(root, public.e, public.n) == number:
        return guess
    return _crt_power(key.private_numbers(), number).to_bytes(len(block))


@lru_cache(maxsize=64)  # `tamper` asks for the same few, thousands of times
def _crt_power(k: RSAPrivateNumbers, number: int) -> int:
    mod_p, mod_q = pow(number, k.dmp1, k.p), pow(number, k.dmq1, k.q)
    return mod_q + (mod_p - mod_q) * k.iqmp % k.p * k.q


class KnownRequests:
    """A maker of known requests for a group of keys.

    Their padding is right or wrong for the first key, and their numbers suit every key. With
    `below`, the numbers also stay under that.
    """

    def __init__(
        self, randomness: random.Random, *keys: RSAPrivateKey, key_id: str = KEY_ID, below: int = 0
    ) -> None:
        self._random, self._id = randomness.randbytes, key_id
        self._public, self._size = keys[0].public_key().public_numbers(), keys[0].key_size // 8
        self._limit = below or min(key.public_key().public_numbers().n for key in keys)

    def raw(self) -> KnownRequest:
        """Return a raw operation on a random block."""
        while True:
            plain = b"\0" + self._random(self._size - 1)
            if block := self._encrypt(plain):
                return KnownRequest("a raw operation", Request.RAW, block, self._id, plain=plain)

    def extremes(self) -> list[KnownRequest]:
        """Return raw operations on blocks that a shortcut might treat apart."""
        return [
            KnownRequest(
                f"a raw operation on {name}", Request.RAW, n.to_bytes(self._size), self._id
            )
            for name, n in {"0": 0, "1": 1, "2": 2, "the largest block": self._limit - 1}.items()
        ]

    def too_large(self, first: bytes = b"\xff") -> KnownRequest:
        """Return a raw operation on a block above the modulus: `first`, and then all ones."""
        block = first.ljust(self._size, b"\xff")
        return KnownRequest("a block above the modulus", Request.RAW, block, self._id)

    def public_key(self) -> KnownRequest:
        """Return a request for the public key."""
        return KnownRequest("the public key", Request.PUBLIC_KEY, b"", self._id)

    def malformed(self) -> list[KnownRequest]:
        """Return requests to be refused for a short body, an unknown hash or an unknown key."""
        signing = (Request.SIGN_PKCS1, Request.SIGN_PSS)
        padded = (*signing, Request.DECRYPT_OAEP)
        short = [
            KnownRequest("a short body", kind, b"\1", self._id, refusal=Status.BAD_INPUT)
            for kind in (Request.RAW, Request.DECRYPT_PKCS1, *padded)
        ]
        unknown = [
            replace(each, title="an unknown hash", hash="", refusal=Status.BAD_REQUEST)
            for each in short
            if each.kind in padded
        ]
        stranger = replace(short[0], title="an unknown key", key_id="x", refusal=Status.UNKNOWN_KEY)
        return [*short, *unknown, stranger]

    def signature(self, hash: str = "sha256") -> KnownRequest:
        """Return a request for a PKCS#1 signature of a random message."""
        title = f"a PKCS#1 signature with {hash}"
        return KnownRequest(title, Request.SIGN_PKCS1, self._random(32), self._id, hash)

    def pss(self, hash: str = "sha256", mask_hash: str = "", salt_size: int = 32) -> KnownRequest:
        """Return a request for a PSS signature. Too long a salt becomes the longest that fits."""
        salt_size = min(salt_size, self._size - hashlib.new(hash).digest_size - 2)
        how = self._id, hash, mask_hash or hash, salt_size
        return KnownRequest(
            f"a PSS signature with {hash}", Request.SIGN_PSS, self._random(32), *how
        )

    def every_hash(self) -> list[KnownRequest]:
        """Return each padding with each hash that fits the key, varying masks, salts and labels."""
        names = list(HASHES)
        found = []
        for name, mask, salt_size in zip(names, names[::-1], (0, 20, 32, 999, 1), strict=True):
            found += [self.signature(name), self.pss(name, mask, salt_size)]
            if 2 * hashlib.new(name).digest_size + 10 <= self._size:
                found.append(self.oaep(f" with {name}", hash=name, mask_hash=mask, asked=b"label"))
        return found

    def pkcs1(self, flaw: str = "", head: bytes = b"\0\2", message_size: int = 32) -> KnownRequest:
        """Return a PKCS#1 decryption. With a `message_size` of -1 the padding has no end."""
        while True:
            filler = bytes(byte or 1 for byte in self._random(self._size - 3 - message_size))
            tail = b"\0" + self._random(message_size) if message_size >= 0 else b""
            if ciphertext := self._encrypt(plain := head + filler + tail):
                title = f"PKCS#1 decryption{flaw}"
                return KnownRequest(title, Request.DECRYPT_PKCS1, ciphertext, self._id, plain=plain)

    def other_pkcs1(self) -> list[KnownRequest]:
        """Return PKCS#1 decryptions of the longest message, and with four flaws in the padding."""
        return [
            self.pkcs1(" of a longer message", message_size=self._size - 11),
            self.pkcs1(" with a wrong first byte", head=b"\1\2"),
            self.pkcs1(" with a wrong block type", head=b"\0\1"),
            self.pkcs1(" with short padding", message_size=self._size - 6),
            self.pkcs1(" with endless padding", message_size=-1),
        ]

    def oaep(
        self,
        flaw: str = "",
        first: bytes = b"\0",
        label: bytes | None = None,
        tail: bytes = b"\1message",
        hash: str = "sha256",
        mask_hash: str = "sha256",
        asked: bytes = b"",
    ) -> KnownRequest:
        """Return an OAEP decryption, whose padding the arguments can spoil.

        The request has the label `asked`, and so has the padding, unless `label` is given.
        """
        label_hash = hashlib.new(hash, asked if label is None else label).digest()
        while True:
            seed = self._random(len(label_hash))
            block = label_hash + tail.rjust(self._size - 2 * len(seed) - 1, b"\0")
            block = _masked(block, seed, mask_hash)
            if ciphertext := self._encrypt(
                plain := first + _masked(seed, block, mask_hash) + block
            ):
                how = ciphertext, self._id, hash, mask_hash
                title = f"OAEP decryption{flaw}"
                return KnownRequest(title, Request.DECRYPT_OAEP, *how, label=asked, plain=plain)

    def wrong_oaep(self) -> list[KnownRequest]:
        """Return OAEP decryptions with one flaw in the padding each."""
        return [
            self.oaep(" with a wrong first byte", first=b"\1"),
            self.oaep(" with a wrong label", label=b"other"),
            self.oaep(" with a wrong separator", tail=b"\2message"),
            self.oaep(" without a separator", tail=b""),
        ]

    def _encrypt(self, block: bytes) -> bytes:
        power = pow(int.from_bytes(block), self._public.e, self._public.n)
        return power.to_bytes(self._size) if power < self._limit else b""


def _masked(data: bytes, seed: bytes, hash: str) -> bytes:
    pieces = (hashlib.new(hash, seed + i.to_bytes(4)).digest() for i in range(len(data) // 20 + 1))
    mask = b"".join(pieces)[: len(data)]
    return (int.from_bytes(data) ^ int.from_bytes(mask)).to_bytes(len(data))
