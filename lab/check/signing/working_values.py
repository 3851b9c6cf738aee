"""From the signatures that were seen to the values that making them left behind."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from pudica.lab.check.signing.spotting import Candidate
from pudica.validators.derived import nonces, rsa
from pudica.validators.keys.private_keys import ED25519_ORDER
from pudica.validators.keys.secret import Secret

MAX_SIGNATURES, MAX_TRIES = 64, 4000  # for each key
MAX_GUESSES = 1000  # where an RSA signature may lie in other data; to run out of them is no gap
LONGEST_FRAME = 64  # with no more bytes around it, a signature is sought at every offset
HASHES = ("sha256", "sha384", "sha512", "sha1", "sha224", "sha3_256")


def can_sign(key: PrivateKeyTypes) -> bool:
    """Whether it is a kind of key that makes signatures."""
    return hasattr(key, "sign")


def _is_pss(padded: bytes, bits: int) -> bool:
    """Whether the data has PSS's padding (RFC 8017, 9.1.2), whatever its message and salt."""
    padded = padded[-((bits + 6) // 8) :]
    for name in HASHES if padded.endswith(b"\xbc") else ():
        size = hashlib.new(name).digest_size
        masked, seed = padded[: -size - 1], padded[-size - 1 : -1]
        counters = range(len(masked) // size + 1)
        mask = b"".join(hashlib.new(name, seed + n.to_bytes(4)).digest() for n in counters)
        block = int.from_bytes(masked) ^ int.from_bytes(mask[: len(masked)])
        block %= 1 << max(bits - 1 - 8 * (size + 1), 0)
        if block.bit_length() % 8 == 1:  # zeros, and then the byte 1
            return True
    return False


def _framed(blob: bytes, size: int) -> Iterator[bytes]:
    """Yield the stretches of `size` bytes in the blob that may be an RSA signature."""
    # Its length, as DER, SSH, TLS and CBOR have it; as C writes it; and as protobuf does.
    lengths = (size.to_bytes(2), size.to_bytes(4, "little"), bytes([size % 128 + 128, size >> 7]))
    starts = [found.end() for length in lengths for found in re.finditer(re.escape(length), blob)]
    for start in range(len(blob) - size) if len(blob) <= size + LONGEST_FRAME else starts:
        data = blob[start : start + size]
        if len(data) == size and len(set(data)) > min(size // 2, 128):
            yield data


class WorkingValues:
    """The working values of one key's signatures, and what keeps that list from being whole."""

    def __init__(self, key: PrivateKeyTypes, owner: str) -> None:
        self.signatures: dict[object, list[Secret]] = {}
        self._key, self._owner, self._signer = key, owner, nonces.DsaSigner.of(key)
        self._unexplained: set[object] = set()
        self._explained: set[object] = set()
        self._tries, self._guesses, self._is_full = 0, 0, False
        self._edwards_signatures: dict[bytes, bytes] = {}  # by message
        self._digests: dict[bytes, list[bytes]] = {}

    def gaps(self, others: Iterable["WorkingValues"] = ()) -> list[str]:
        """Name the signatures that were seen, and traced neither here nor to the other keys."""
        unexplained = self._unexplained.difference(*(each._explained for each in (self, *others)))
        reasons = {
            f"the working values of more than {len(self.signatures)} signatures": self._is_full,
            "the nonce of a signature whose message is unknown": bool(unexplained),
        }
        return [f"{reason}, for {self._owner}" for reason, holds in reasons.items() if holds]

    def add(self, candidates: Iterable[Candidate], expected: bool = False) -> None:
        """Take those that the key made. One that cannot be traced is a gap if it is `expected`.

        So is one that is certainly a signature.
        """
        for candidate in candidates:
            is_owed = (expected or candidate.is_certain) and not (
                candidate.has_message or candidate.is_guess
            )
            if self._is_full:
                return
            if isinstance(self._key, RSAPrivateKey):
                self._add_rsa(self._key, candidate.signature)
            elif isinstance(self._key, nonces.EdwardsKey):
                self._add_edwards(self._key, candidate, is_owed)
            elif self._signer:
                self._add_dsa(self._signer, candidate, is_owed)

    def add_inputs(self, inputs: Sequence[bytes]) -> None:
        """Take what the key may have been applied to, where that alone decides the values."""
        key = self._key
        for data in inputs:
            if isinstance(key, nonces.EdwardsKey) and self._is_new(data):
                self.signatures[data] = nonces.of_edwards(key, self._owner, data)
            elif isinstance(key, RSAPrivateKey) and len(data) == (key.key_size + 7) // 8:
                numbers = key.private_numbers()
                result = pow(int.from_bytes(data), numbers.d, numbers.public_numbers.n)
                if self._is_new(result):
                    values = rsa.of_operation(numbers, self._owner, result, "a decryption")
                    self.signatures[result] = values

    def _is_new(self, identity: object) -> bool:
        if identity in self.signatures:
            return False
        self._is_full |= len(self.signatures) >= MAX_SIGNATURES
        return not self._is_full

    def _may_try(self) -> bool:
        self._tries += 1
        self._is_full |= self._tries > MAX_TRIES
        return not self._is_full

    def _add_rsa(self, key: RSAPrivateKey, blob: bytes) -> None:
        size = (key.key_size + 7) // 8
        # A protocol puts its header before the signature, and `echo` a line end after it.
        # As a number, it may have lost its leading zeros.
        for data in {blob[:size], blob[-size:]} if size - 4 <= len(blob) <= 16 * size else ():
            if int.from_bytes(data) not in self.signatures and self._may_try():
                self._add_rsa_number(key, data, is_alone=len(blob) == size)
        for data in _framed(blob, size) if len(blob) > size else ():
            if self._guesses == MAX_GUESSES:
                return
            self._guesses += 1
            self._add_rsa_number(key, data, is_alone=False)

    def _add_rsa_number(self, key: RSAPrivateKey, data: bytes, is_alone: bool) -> None:
        numbers, result = key.private_numbers(), int.from_bytes(data)
        e, n = numbers.public_numbers.e, numbers.public_numbers.n
        if result >= n:
            return
        padded = pow(result, e, n).to_bytes((key.key_size + 7) // 8)
        # Its padding is PKCS#1 v1.5's or PSS's; or, if it stands alone, anything.
        fits = padded.startswith(b"\0\1\xff\xff") or _is_pss(padded, key.key_size)
        if (fits or is_alone) and self._is_new(result):
            self.signatures[result] = rsa.of_operation(numbers, self._owner, result, "a signature")

    def _add_edwards(self, key: nonces.EdwardsKey, candidate: Candidate, is_owed: bool) -> None:
        signature, size = candidate.signature, 2 * len(key.private_bytes_raw())
        order = ED25519_ORDER if size == 64 else nonces.ED448_ORDER
        s = int.from_bytes(signature[size // 2 : size], "little")
        if len(signature) < size or not order >> 64 < s < order:
            return
        signature, rest = signature[:size], signature[size:]
        if is_owed and not rest and self._may_be_raw_signature(candidate):
            self._unexplained.add(signature)
        # NaCl puts the message after its signature.
        for message in (rest,) if rest else candidate.messages:
            if message not in self._edwards_signatures and (rest or self._may_try()):
                self._edwards_signatures[message] = key.sign(message)
            if self._edwards_signatures.get(message) == signature:
                self._explained.add(signature)
                self.add_inputs([message])

    def _add_dsa(self, signer: nonces.DsaSigner, candidate: Candidate, is_owed: bool) -> None:
        signature, size = candidate.signature, (signer.order.bit_length() + 7) // 8
        pairs: dict[tuple[int, int], object] = {}  # with what another key would know it by
        with suppress(ValueError):
            pair = decode_dss_signature(signature)
            pairs[pair] = pair
        is_owed = is_owed and (
            bool(pairs) or (len(signature) == 2 * size and self._may_be_raw_signature(candidate))
        )
        # As JWTs and WebCrypto have it, or with a wallet's recovery byte before or after.
        for raw in (signature[: 2 * size], signature[-2 * size :]):
            if len(signature) in (2 * size, 2 * size + 1):
                pairs[int.from_bytes(raw[:size]), int.from_bytes(raw[size:])] = raw
        for pair, identity in pairs.items():
            if not signer.order >> 64 < min(pair) <= max(pair) < signer.order:
                continue
            if is_owed:
                self._unexplained.add(identity)
            for digest in self._digests_of(candidate.messages):
                if pair in self.signatures or not self._may_try():
                    break
                if (nonce := signer.nonce(*pair, digest)) and self._is_new(pair):
                    self.signatures[pair] = signer.working_values(self._owner, *pair, nonce)
            if pair in self.signatures:
                self._explained.update((pair, identity))

    def _may_be_raw_signature(self, candidate: Candidate) -> bool:
        """Whether bytes of a signature's length are no text, digest, public key or part of DER."""
        data = candidate.signature
        public = self._key.public_key().public_bytes(
            Encoding.DER, PublicFormat.SubjectPublicKeyInfo
        )
        is_known = data in public or data in self._digests_of(candidate.messages)
        is_der = data[0] == 0x30 and 2 in data[2:4]
        return not (is_known or is_der or data.isascii())

    def _digests_of(self, messages: Sequence[bytes]) -> Iterator[bytes]:
        for message in messages:
            if message not in self._digests:
                digests = [hashlib.new(name, message).digest() for name in HASHES]
                # Bitcoin hashes twice, and `openssl pkeyutl` takes its input as the digest.
                digests += [hashlib.sha256(digests[0]).digest(), message[:64]]
                self._digests[message] = digests
            yield from self._digests[message]
