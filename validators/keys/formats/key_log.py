"""Reads TLS key logs, as SSLKEYLOGFILE makes them (RFC 9850)."""

import re

from pudica.validators.keys.material import KeyMaterial
from pudica.validators.keys.secret import Kind, Secret

# A label, the client random or the like, which is public, and the secret.
_ENTRY = re.compile(r"([A-Z][A-Z0-9_]{2,40})\s+[0-9A-F]{16,64}\s+((?:[0-9A-F]{2})+)", re.I)
_LABEL = re.compile(
    r"^[ \t]*(?:CLIENT_RANDOM|PMS_CLIENT_RANDOM|\w{1,30}_SECRET(?:_\w{1,3})?|ECH_CONFIG)"
    r"[ \t]+[0-9A-F]{64}[ \t]+[0-9A-F]{8}|^RSA (?:[0-9A-F]{16} |Session-ID:)",
    re.I | re.M,
)
_OLD_OPENSSL = re.compile(r"(RSA) Session-ID:[0-9A-F]* Master-Key:([0-9A-F]{96})", re.I)
_SHORTEST = 32


def read_key_log(text: str) -> KeyMaterial | None:
    """Return the secrets of every connection; None if the text is no key log."""
    if not _LABEL.search(text):
        return None
    material, unread = KeyMaterial(), []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith(("#", "ECH_CONFIG")):
            continue
        entry = _ENTRY.fullmatch(line) or _OLD_OPENSSL.fullmatch(line)
        if entry and len(value := bytes.fromhex(entry[2])) >= _SHORTEST:
            part = f"the secret on line {number} ({entry[1].upper()})"
            material.secrets.append(Secret("key", Kind.BYTES, value, part))
        else:
            unread.append(number)
    if unread:
        more = f" and {len(unread) - 1} more" if unread[1:] else ""
        material.gaps.append(f"line {unread[0]}{more}, cut or no entry of a key log")
    return material
