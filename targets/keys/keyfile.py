"""The wrapped key file, described in docs/keys.md."""

import fcntl
import hashlib
import hmac
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from pudica.targets.keys.wrapping import WrappedKey, wrap_key
from pudica.validators.common.files import decode_text, read_small, write_atomically
from pudica.validators.errors import InputError

FORMAT, VERSION = "pudica-keys", 1
MAX_KEYS, MAX_FILE_SIZE = 64, 1 << 20
DEFAULT_COST = 17  # scrypt's N is 2^cost, and it needs 2^cost KiB
COSTS = range(10, 21)


@dataclass(frozen=True)
class Unlocked:
    """The 64 bytes that scrypt derives from the passphrase."""

    output: bytes = field(repr=False)

    @property
    def master(self) -> bytes:
        """The master key, under which the RSA keys are wrapped."""
        return self.output[:16]

    @property
    def file_key(self) -> bytes:
        """The key of the file's MAC and of its verifier."""
        return self.output[16:]

    @property
    def verifier(self) -> bytes:
        """The value that the file stores to recognise the right passphrase."""
        return hmac.digest(self.file_key, b"passphrase", "sha256")[:16]


def _derive(passphrase: bytes, salt: bytes, cost: int) -> Unlocked:
    return Unlocked(Scrypt(salt, 64, 1 << cost, 8, 1).derive(passphrase))


def _canonical(document: dict[str, Any]) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


@dataclass(frozen=True)
class KeyFile:
    """The content of a key file: wrapped keys, and what is needed to check a passphrase."""

    salt: bytes
    cost: int
    verifier: bytes
    keys: tuple[WrappedKey, ...] = ()
    mac: bytes = b""

    @classmethod
    def create(
        cls, passphrase: bytes, cost: int = DEFAULT_COST, salt: bytes = b""
    ) -> tuple[Self, Unlocked]:
        """Return a file without keys, and the secrets that its passphrase gives.

        Only the lab, with throwaway keys, chooses the salt.
        """
        salt = salt or os.urandom(16)
        unlocked = _derive(passphrase, salt, cost)
        return cls(salt, cost, unlocked.verifier)._signed(unlocked), unlocked

    def unlock(self, passphrase: bytes) -> Unlocked:
        """Derive the file's secrets. Raises InputError for a wrong passphrase or MAC."""
        unlocked = _derive(passphrase, self.salt, self.cost)
        if not hmac.compare_digest(unlocked.verifier, self.verifier):
            raise InputError("wrong passphrase")
        if not hmac.compare_digest(self._signed(unlocked).mac, self.mac):
            raise InputError("the key file was altered by someone without its passphrase")
        return unlocked

    def with_key(self, key_id: str, key: rsa.RSAPrivateNumbers, unlocked: Unlocked) -> Self:
        """Return a copy that also holds this key, wrapped."""
        if any(known.id == key_id for known in self.keys):
            raise InputError(f"the key file already has a key with the id {key_id}")
        if len(self.keys) == MAX_KEYS:
            raise InputError(f"a key file holds {MAX_KEYS} keys at most")
        wrapped = wrap_key(key_id, key, unlocked.master)
        return replace(self, keys=(*self.keys, wrapped))._signed(unlocked)

    def _signed(self, unlocked: Unlocked) -> Self:
        return replace(self, mac=hmac.digest(unlocked.file_key, self.signed_text(), "sha256"))

    def signed_text(self) -> bytes:
        """Return the canonical JSON that the MAC covers."""
        return _canonical(self._content())

    def _content(self) -> dict[str, Any]:
        kdf = {"name": "scrypt", "log2_n": self.cost, "r": 8, "p": 1, "salt": self.salt.hex()}
        keys = [
            {
                "id": key.id,
                "n": f"{key.n:x}",
                "e": f"{key.e:x}",
                "nonce": key.nonce.hex(),
                "sealed": key.sealed.hex(),
            }
            for key in self.keys
        ]
        head = {"format": FORMAT, "version": VERSION}
        return head | {"kdf": kdf, "verifier": self.verifier.hex(), "keys": keys}

    def _document(self) -> dict[str, Any]:
        # The checksum tells damage from a wrong passphrase, and needs no passphrase itself.
        document = self._content() | {"mac": self.mac.hex()}
        return document | {"checksum": hashlib.sha256(_canonical(document)).hexdigest()}

    def save(self, path: Path) -> None:
        """Write the file atomically, for its owner's eyes only."""
        write_atomically(path, json.dumps(self._document(), indent=2).encode(), private=True)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a key file, and check its form and checksum. Only `unlock` checks the MAC."""
        text = decode_text(read_small(path, MAX_FILE_SIZE, "key file")) or ""
        damaged = InputError(f"the key file {path} is cut or altered")
        try:
            document = json.loads(text)
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            foreign = InputError(f"{path} is not a Pudica key file, or is cut or altered")
            raise damaged if FORMAT in text else foreign
        if isinstance(version := document.get("version"), int) and version > VERSION:
            raise InputError(f"{path} has format version {version}; this Pudica reads {VERSION}")
        try:
            loaded = cls._parse(document)
        except (KeyError, TypeError, ValueError, InputError):
            raise damaged from None
        if loaded._document() != document:
            raise damaged
        return loaded

    @classmethod
    def _parse(cls, document: dict[str, Any]) -> Self:
        unhex, kdf = bytes.fromhex, document["kdf"]
        if type(kdf["log2_n"]) is not int or kdf["log2_n"] not in COSTS:
            raise ValueError
        keys = tuple(
            WrappedKey(
                k["id"], int(k["n"], 16), int(k["e"], 16), unhex(k["nonce"]), unhex(k["sealed"])
            )
            for k in document["keys"]
        )
        verifier, mac = unhex(document["verifier"]), unhex(document["mac"])
        return cls(unhex(kdf["salt"]), kdf["log2_n"], verifier, keys, mac)


@contextmanager
def exclusive_edit(path: Path) -> Iterator[None]:
    """Hold a lock that keeps two editors from losing each other's key.

    The file is replaced, so the lock is on its folder.
    """
    try:
        fd = os.open(path.resolve().parent, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
        os.fsync(fd)
    finally:
        os.close(fd)


def keyring_records(file: KeyFile) -> bytes:
    """Return the file's wrapped keys as a service or the module takes them."""
    return b"".join(key.record() for key in file.keys)
