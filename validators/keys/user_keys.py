"""From a user's key, configuration or secret file to the secrets to search for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from pudica.validators.common.files import read_small
from pudica.validators.errors import InputError
from pudica.validators.keys.keyfiles import MAX_FILE_SIZE, parse_keys, read_keys
from pudica.validators.keys.material import KeyMaterial, PasswordSource
from pudica.validators.keys.private_keys import secrets_of
from pudica.validators.keys.secret import Secret

__all__ = ["UserKey", "load_moduli", "load_user_key", "secrets_of"]

MAX_KEYS, MAX_CERTIFICATES = 64, 8
# Each reading of a value is a secret. Past the first limits, only the commonest forms are sought.
MAX_IN_EVERY_FORM, MAX_BYTES_IN_EVERY_FORM = 200, 16 << 10
MAX_SECRETS, MAX_BYTES = 2500, 256 << 10
MAX_GAPS = 20

_KEY_NAME = re.compile(r"[^.]+(?:\.pem|\.key)?")  # any other suffix may name a format
_LONE_PEM = re.compile(
    rb"-----BEGIN ((?:RSA |EC )?PRIVATE KEY)-----\n(?:[A-Za-z0-9+/=]+\n)+-----END \1-----\n?"
)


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
    name = str(path)
    data = read_small(path, MAX_FILE_SIZE, "key file")
    names: list[str] = []
    matched: set[str] = set()
    if fields or (material := _lone_key(data, path)) is None:
        from pudica.validators.keys.secret_files import read_secret_file  # slow to load

        choice = read_secret_file(data, path, cache(password), fields)
        material, names, matched = choice.material, choice.names, choice.matched
    private = material.private
    if len(private) > MAX_KEYS:
        raise InputError(f"{name} holds more than {MAX_KEYS} keys")
    owners = [f"{name} #{n}" for n in range(1, len(private) + 1)] if private[1:] else [name]
    secrets = [s for pair in zip(private, owners, strict=False) for s in secrets_of(*pair)]
    secrets += _other_secrets(material, name)
    gaps = list(dict.fromkeys(material.gaps))
    if len(gaps) > MAX_GAPS:
        gaps[MAX_GAPS - 1 :] = [f"{len(gaps) - MAX_GAPS + 1} more fields"]
    sentences = [f"in {name}, {gap}" for gap in gaps]
    return UserKey(name, secrets, private, names, sentences, frozenset(matched))


def _lone_key(data: bytes, path: Path) -> KeyMaterial | None:
    """Return a file's key if it has one in plain PEM and nothing else, so no fields to look for."""
    if not (_KEY_NAME.fullmatch(path.name) and _LONE_PEM.fullmatch(data)):
        return None
    material = parse_keys(data, str(path), None)
    return material if material and material.private and not material.secrets else None


def _other_secrets(material: KeyMaterial, name: str) -> list[Secret]:
    """Return each distinct secret that is no part of a private key. It may add a gap."""
    distinct: dict[object, Secret] = {}
    for secret in material.secrets:
        known = distinct.setdefault((secret.kind, secret.value), secret)
        if secret.density > known.density:
            distinct[secret.kind, secret.value] = secret
    sizes = [len(secret.value) for secret in distinct.values()]
    if len(sizes) > MAX_SECRETS or sum(sizes) > MAX_BYTES:
        raise InputError(
            f"{name} holds more than {MAX_SECRETS:,} secrets, or {MAX_BYTES >> 10} KiB of them: "
            "give a part of it, or choose with --field"
        )
    sizes = [len(secret.value) for secret in distinct.values() if not secret.lean]
    if are_many := len(sizes) > MAX_IN_EVERY_FORM or sum(sizes) > MAX_BYTES_IN_EVERY_FORM:
        what = "key schedules, HMAC pads and rare encodings of its secrets, as there are so many"
        material.gaps.insert(0, what)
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
