"""Throwaway keys for one run."""

import base64
from dataclasses import dataclass, field
from typing import Self

from cryptography.hazmat.primitives.asymmetric import rsa

from pudica.targets.keys.keyfile import COSTS, KeyFile, Unlocked
from pudica.targets.keys.keysource import UNUSUAL, KeySource
from pudica.targets.keys.wrapping import KEY_SIZES, rejection_key
from pudica.validators.keys.secret import Kind, Secret, rsa_secrets


@dataclass(frozen=True)
class LabKeys:
    """A run's private keys, the key file that wraps them, and what unlocks it."""

    private: dict[str, rsa.RSAPrivateKey] = field(repr=False)
    passphrase: bytes = field(repr=False)
    file: KeyFile
    unlocked: Unlocked
    source: KeySource  # of these, and of any other key that an attack needs

    @classmethod
    def generate(cls, bits: int = 2048, source: KeySource | None = None) -> Self:
        """Return one key of the usual shape, with the id "lab"."""
        source = source or KeySource()
        return cls.of({"lab": source.rsa("lab", bits)}, source)

    @classmethod
    def varied(cls, bits: int, source: KeySource) -> Self:
        """Return the usual key, and one of each unusual shape. Not all have the same size."""
        small, medium = KEY_SIZES[:2]
        sizes = (bits, medium if bits == small else small, small)
        others = zip(UNUSUAL.items(), sizes, strict=True)
        keys = {name: source.rsa(name, size, shape) for (name, shape), size in others}
        return cls.of({"lab": source.rsa("lab", bits), **keys}, source)

    @classmethod
    def of(cls, private: dict[str, rsa.RSAPrivateKey], source: KeySource | None = None) -> Self:
        """Wrap the given keys in a new key file, under a random passphrase."""
        source = source or KeySource()
        passphrase = base64.urlsafe_b64encode(source.token("passphrase", 30))
        # A random passphrase needs no slow derivation.
        file, unlocked = KeyFile.create(passphrase, COSTS[0], source.token("salt", 16))
        for key_id, key in private.items():
            file = file.with_key(key_id, key.private_numbers(), unlocked)
        return cls(private, passphrase, file, unlocked, source)

    def secrets(self) -> list[Secret]:
        """Return every secret that the scanner should look for."""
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
