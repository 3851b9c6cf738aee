"""Throwaway keys for one run."""

import secrets
from dataclasses import dataclass, field
from typing import Self

from cryptography.hazmat.primitives.asymmetric import rsa

from pudica.targets.keyfile import COSTS, KeyFile, Unlocked
from pudica.targets.wrapping import rejection_key
from pudica.validators.secret import Kind, Secret, rsa_secrets


@dataclass(frozen=True)
class LabKeys:
    private: dict[str, rsa.RSAPrivateKey] = field(repr=False)
    passphrase: bytes = field(repr=False)
    file: KeyFile
    unlocked: Unlocked

    @classmethod
    def generate(cls, bits: int = 2048) -> Self:
        return cls.of({"lab": rsa.generate_private_key(65537, bits)})

    @classmethod
    def of(cls, private: dict[str, rsa.RSAPrivateKey]) -> Self:
        passphrase = secrets.token_urlsafe(30).encode()
        # A random passphrase needs no slow derivation.
        file, unlocked = KeyFile.create(passphrase, COSTS[0])
        for key_id, key in private.items():
            file = file.with_key(key_id, key.private_numbers(), unlocked)
        return cls(private, passphrase, file, unlocked)

    def secrets(self) -> list[Secret]:
        found = [
            Secret("master", Kind.BYTES, self.unlocked.master),
            Secret("key", Kind.TEXT, self.passphrase, "the passphrase"),
            Secret("key", Kind.BYTES, self.unlocked.file_key, "the KDF's output"),
        ]
        for key_id, key in self.private.items():
            numbers = key.private_numbers()
            found += rsa_secrets(numbers, key_id)
            found.append(Secret("key", Kind.BYTES, rejection_key(numbers), "SHA-256(d)", key_id))
        return found
