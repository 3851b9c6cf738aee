"""From the signatures that were seen to the values that making them left behind."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

from pudica.lab.check.spotting import Candidate
from pudica.validators.derived import nonces, rsa
from pudica.validators.keys.secret import Secret

MAX_SIGNATURES, MAX_TRIES = 64, 4000  # for each key
HASHES = ("sha256", "sha384", "sha512", "sha1", "sha224", "sha3_256")


def can_sign(key: PrivateKeyTypes) -> bool:
    """Whether it is a kind of key that makes signatures."""
    return hasattr(key, "sign")


class WorkingValues:
    """The working values of one key's signatures, and what keeps that list from being whole."""

    def __init__(self, key: PrivateKeyTypes, owner: str) -> None:
        self.signatures: dict[object, list[Secret]] = {}
        self._key, self._owner, self._signer = key, owner, nonces.DsaSigner.of(key)
        self._unexplained: set[object] = set()
        self._tries, self._is_full = 0, False
        self._digests: dict[bytes, list[bytes]] = {}

    def gaps(self, others: Iterable["WorkingValues"] = ()) -> list[str]:
        """Name the signatures that were seen, and traced neither here nor to the other keys."""
        unexplained = self._unexplained.difference(*(each.signatures for each in (self, *others)))
        reasons = {
            f"the working values of more than {len(self.signatures)} signatures": self._is_full,
            "the nonce of a signature whose message is unknown": bool(unexplained),
        }
        return [f"{reason}, for {self._owner}" for reason, holds in reasons.items() if holds]

    def add(self, candidates: Iterable[Candidate], expected: bool = False) -> None:
        """Take those that the key made. One that is `expected` and cannot be traced is a gap."""
        for candidate in candidates:
            if self._is_full:
                return
            if isinstance(self._key, RSAPrivateKey):
                self._add_rsa(self._key, candidate.signature)
            elif isinstance(self._key, nonces.EdwardsKey):
                self._add_edwards(self._key, candidate)
            elif self._signer:
                self._add_dsa(self._signer, candidate, expected and not candidate.has_message)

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
        size, numbers = (key.key_size + 7) // 8, key.private_numbers()
        e, n = numbers.public_numbers.e, numbers.public_numbers.n
        # A protocol puts its header before the signature, and `echo` a line end after it.
        for data in {blob[:size], blob[-size:]} if size <= len(blob) <= 16 * size else ():
            result = int.from_bytes(data)
            if result < n and result not in self.signatures and self._may_try():
                padded = pow(result, e, n).to_bytes(size)
                # Its padding is PKCS#1 v1.5's or PSS's; or, if it stands alone, anything.
                fits = padded.startswith(b"\0\1\xff\xff") or padded.endswith(b"\xbc")
                if (fits or len(blob) == size) and self._is_new(result):
                    values = rsa.of_operation(numbers, self._owner, result, "a signature")
                    self.signatures[result] = values

    def _add_edwards(self, key: nonces.EdwardsKey, candidate: Candidate) -> None:
        for message in candidate.messages if len(candidate.signature) in (64, 114) else ():
            is_open = message not in self.signatures and self._may_try()
            if is_open and key.sign(message) == candidate.signature:
                self.add_inputs([message])

    def _add_dsa(self, signer: nonces.DsaSigner, candidate: Candidate, expected: bool) -> None:
        signature, size = candidate.signature, (signer.order.bit_length() + 7) // 8
        pairs = []
        with suppress(ValueError):
            pairs.append(pair := decode_dss_signature(signature))
            if expected and signer.order >> 64 < min(pair) <= max(pair) < signer.order:
                self._unexplained.add(pair)
        # As JWTs and WebCrypto have it, or with a wallet's recovery byte.
        if len(signature) in (2 * size, 2 * size + 1):
            pairs.append(
                (int.from_bytes(signature[:size]), int.from_bytes(signature[size:][:size]))
            )
        for pair in pairs:
            for digest in self._digests_of(candidate.messages):
                if pair in self.signatures or not self._may_try():
                    break
                if (nonce := signer.nonce(*pair, digest)) and self._is_new(pair):
                    self.signatures[pair] = signer.working_values(self._owner, *pair, nonce)

    def _digests_of(self, messages: Sequence[bytes]) -> Iterator[bytes]:
        for message in messages:
            if message not in self._digests:
                digests = [hashlib.new(name, message).digest() for name in HASHES]
                # Bitcoin hashes twice, and `openssl pkeyutl` takes its input as the digest.
                digests += [hashlib.sha256(digests[0]).digest(), message[:64]]
                self._digests[message] = digests
            yield from self._digests[message]
