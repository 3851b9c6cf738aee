"""Reads a JSON Web Key (RFC 7517). A set is only a document with several."""

import base64
import warnings
from typing import Any

from pudica.validators.errors import InputError
from pudica.validators.keys.formats import lattice
from pudica.validators.keys.material import KeyMaterial
from pudica.validators.keys.secret import Kind, Secret

_NUMBERS = ("kty", "crv", "x", "y", "n", "e", "d", "p", "q", "dp", "dq", "qi")
_SECRET_MEMBERS = ("k", "priv", "d", "p", "q", "dp", "dq", "qi")


def read_jwk(members: dict[str, str], name: str) -> KeyMaterial:
    """Return the key with these members; nothing for a public key."""
    if not any(member in members for member in _SECRET_MEMBERS):
        return KeyMaterial()
    from joserfc import jwk
    from joserfc.errors import JoseError

    try:
        if members["kty"] == "oct":
            key = base64.urlsafe_b64decode(members["k"] + "==")
            kind = Kind.TEXT if key.isascii() and key.decode().isprintable() else Kind.BYTES
            return KeyMaterial(secrets=[Secret("key", kind, key, "the symmetric key")])
        if members["kty"] == "AKP":
            seed = base64.urlsafe_b64decode(members["priv"] + "==")
            if material := lattice.from_seed(seed, members["alg"]):
                return material
        # Members on the key's use do not matter here, and the library is strict about them.
        numbers: Any = {member: members[member] for member in _NUMBERS if member in members}
        with warnings.catch_warnings(action="ignore"):
            if private := jwk.import_key(numbers).private_key:
                return KeyMaterial(private=[private])  # type: ignore[list-item]
    except (JoseError, ValueError, TypeError, LookupError, AssertionError):
        pass
    raise InputError(f"the JSON Web Key in {name} is damaged, or of a kind that Pudica cannot read")
