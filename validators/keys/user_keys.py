"""From a user's key, configuration or secret file to the secrets to search for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from pudica.validators.common.files import read_small
from pudica.validators.errors import InputError
from pudica.validators.keys.keyfiles import MAX_FILE_SIZE, read_keys
from pudica.validators.keys.material import KeyMaterial, PasswordSource
from pudica.validators.keys.private_keys import secrets_of
from pudica.validators.keys.secret import Secret

__all__ = ["UserKey", "load_moduli", "load_user_key", "secrets_of"]

MAX_KEYS, MAX_CERTIFICATES = 64, 8
# In bytes of secrets, in all their readings. Past the first, only the commonest forms are sought.
MAX_IN_EVERY_FORM, MAX_IN_ALL = 16 << 10, 256 << 10
MAX_GAPS = 20


@dataclass(frozen=True)
class UserKey:
    """A user's key file: the secrets to search for, and its private keys if it holds any."""

    name: str
    secrets: list[Secret]
    private: list[PrivateKeyTypes] = field(default_factory=list, repr=False)
    fields: list[str] = field(default_factory=list)  # the names of the fields taken, never values
    gaps: list[str] = field(default_factory=list)  # what is not searched, to follow "left out:"
    matched: frozenset[str] = field(default=frozenset(), repr=False)  # of the names asked for


def load_user_key(path: Path, password: PasswordSource, fields: Sequence[str] = ()) -> UserKey:
    """Read the keys and secrets in a file. `fields` are names to select or add, if it has them."""
    from pudica.validators.keys.secret_files import read_secret_file  # slow to load

    name = str(path)
    data = read_small(path, MAX_FILE_SIZE, "key file")
    choice = read_secret_file(data, path, cache(password), fields)
    private = choice.material.private
    if len(private) > MAX_KEYS:
        raise InputError(f"{name} holds more than {MAX_KEYS} keys")
    owners = [f"{name} #{n}" for n in range(1, len(private) + 1)] if private[1:] else [name]
    secrets = [s for pair in zip(private, owners, strict=False) for s in secrets_of(*pair)]
    secrets += _other_secrets(choice.material, name)
    gaps = list(dict.fromkeys(choice.material.gaps))
    if len(gaps) > MAX_GAPS:
        gaps[MAX_GAPS - 1 :] = [f"{len(gaps) - MAX_GAPS + 1} more fields"]
    sentences = [f"in {name}, {gap}" for gap in gaps]
    return UserKey(name, secrets, private, choice.names, sentences, frozenset(choice.matched))


def _other_secrets(material: KeyMaterial, name: str) -> list[Secret]:
    """Return each distinct secret that is no part of a private key. It may add a gap."""
    distinct: dict[object, Secret] = {}
    for secret in material.secrets:
        known = distinct.setdefault((secret.kind, secret.value), secret)
        if secret.density > known.density:
            distinct[secret.kind, secret.value] = secret
    if sum(len(secret.value) for secret in distinct.values()) > MAX_IN_ALL:
        raise InputError(
            f"{name} holds more than {MAX_IN_ALL >> 10} KiB of secrets: "
            "give a part of it, or choose with --field"
        )
    are_many = sum(len(s.value) for s in distinct.values() if not s.lean) > MAX_IN_EVERY_FORM
    if are_many:
        material.gaps[:0] = [
            "key schedules, HMAC pads and rare encodings of its secrets, "
            f"as it has more than {MAX_IN_EVERY_FORM >> 10} KiB of them"
        ]
    return [replace(s, owner=name, lean=s.lean or are_many) for s in distinct.values()]


def load_moduli(path: Path) -> list[int]:
    """Return the RSA modulus of every certificate and key in the file.

    All are taken, as nothing says which is the holder's.
    """
    material = read_keys(path, password=None)
    keys = [*material.public, *(key.public_key() for key in material.private)]
    moduli = [key.public_numbers().n for key in keys if isinstance(key, rsa.RSAPublicKey)]
    if not moduli:
        raise InputError(f"{path} has no RSA certificate; for other kinds of key, use --key")
    if len(moduli) < len(keys) or len(set(moduli)) > MAX_CERTIFICATES:
        raise InputError(
            f"{path} mixes RSA with other keys, or has more than {MAX_CERTIFICATES}: "
            "give the server's own certificate alone"
        )
    return list(dict.fromkeys(moduli))
