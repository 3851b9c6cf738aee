"""Every way to read one value that is a secret.

A missed reading would give a false pass, so this leans to more. A doubtful reading is given less
worth instead, so that only a long part of it is a finding.
"""

import base64
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pudica.validators.keys.formats import bip39
from pudica.validators.keys.formats.checksummed import read_checksummed
from pudica.validators.keys.keyfiles import PEM_BEGIN, parse_keys
from pudica.validators.keys.material import KeyMaterial, PasswordSource
from pudica.validators.keys.secret import TEXT_DENSITY, Kind, Secret, number_bytes
from pudica.validators.keys.tokens import JWT, is_wordy, prefix_size

ONLY_WHOLE = 0.001  # a worth that no fragment reaches
# No structured key is this short, but one raw key in a million starts like DER.
LONGEST_RAW_KEY = 34
_FINDING_BITS = 50  # about what a finding needs
_ARRAY = re.compile(r"(?:0x|\\x)([0-9a-f]{1,2})\b", re.I)
_LEAST_ARRAY = 8
_BASE32 = re.compile(r"[A-Z2-7]{16,}+=*")  # as one-time passwords have their seeds
_SEPARATED = re.compile(r"(?>(?:[0-9a-f]{2}[: ]\s*+){8,})[0-9a-f]{0,2}", re.I)

# Searching for the text of these would miss the key inside, and pass.
_CONTAINERS = {
    "a PuTTY key": rb"PuTTY-User-Key-File",
    "a Java key store": rb"\xfe\xed\xfe\xed|\xce\xce\xce\xce",
    "a wrapped Pudica key file": rb'(?s)[^\w{]*+\{.*"pudica-keys"',
    "an OpenSSH key without its BEGIN line": rb"openssh-key-v1\0",
    "a key of gpg-agent's": rb"(?>(?:(?:Created|Label|Token|Use-for-ssh): .*\n)*)(?:Key: )?"
    rb"\((?:\d\d:)?(?:protected-|shadowed-)?private-key",
    "a Microsoft key blob": rb"\x1e\xf1\xb5\xb0\0{4}|\x07\x02\0\0.{4}(?:RSA|DSS)2",
    "a minisign or signify key": rb"untrusted comment: .*secret key",
    "an encrypted wallet": rb'(?is)\s*+\{(?=.*?"crypto"\s*+:)(?=.*?"kdf"\s*+:)'
    rb'.*?"(?:ciphertext|checksum)"',
    "compressed or encrypted": rb"\x1f\x8b\x08|PK\x03\x04|\xfd7zXZ|\x28\xb5\x2f\xfd|Salted__"
    rb"|age-encryption\.org/v1|\$ANSIBLE_VAULT;",
}


def container_of(data: bytes) -> str | None:
    """Return what the data is, if it is a format that hides a key from the search."""
    if re.search(rb"-----END [A-Z ]+-----", data) and not PEM_BEGIN.search(data.decode("latin-1")):
        return "a PEM file without its BEGIN line"
    if (
        re.match(rb"(?:\w+ )?Private-Key:(?: \(\d+ bit|\npriv:)", data)
        and b"-----BEGIN" not in data
    ):
        return "a listing of a key's numbers"
    return next((what for what, pattern in _CONTAINERS.items() if re.match(pattern, data)), None)


def from_base64(text: str) -> bytes | None:
    """Return what the text spells in either alphabet of base64, padded or not."""
    letters = re.sub(r"\s", "", text).rstrip("=").replace("-", "+").replace("_", "/")
    with suppress(ValueError):
        return base64.b64decode(letters + "=" * (-len(letters) % 4), validate=True)
    return None


def decodings(text: str) -> list[bytes]:
    """Return the bytes that the text may spell, as a byte array, hex or base64."""
    found = []
    if len(array := _ARRAY.findall(text)) >= _LEAST_ARRAY:
        found.append(bytes(int(byte, 16) for byte in array))
    if re.fullmatch(r"[0-9a-fA-F]+", digits := re.sub(r"^0[xX]|[\s:,-]", "", text)):
        found.append(bytes.fromhex("0" * (len(digits) % 2) + digits))
    return [*found, value] if (value := from_base64(text)) else found


def keys_in(data: bytes, name: str, password: PasswordSource) -> KeyMaterial | None:
    """Return the keys in binary data; None if it is in no key format."""
    if len(data) <= LONGEST_RAW_KEY:
        return None
    if len(data) == 64:
        # NaCl and its heirs keep the public key after the seed.
        key = Ed25519PrivateKey.from_private_bytes(data[:32])
        if key.public_key().public_bytes_raw() == data[32:]:
            return KeyMaterial(private=[key])
    return parse_keys(data, name, password)


def binary_readings(data: bytes) -> list[Secret]:
    """Return the readings of a file that is not text."""
    # An editor or `echo` may have added a line end, which would hide an AES key's length.
    bare = re.sub(rb"\r?\n\Z", b"", data)
    return [Secret("key", Kind.BYTES, value, "the secret") for value in (data, bare)]


def readings(text: str, title: str, worth: float | None = None) -> list[Secret]:
    """Return all that a text may stand for. None of it is worth more than `worth`."""
    if phrases := bip39.find_phrases(text):
        made = [secret for phrase in phrases for secret in bip39.phrase_secrets(phrase, title)]
        return [*made, bip39.as_text(text, title)]
    if (secrets := read_checksummed(text, title)) is not None:
        return secrets
    # Tokens share their header and most of their claims; only the signature is theirs alone.
    text = JWT.sub(r"\1", text)
    # Pasting can bring no-break spaces and other look-alikes.
    spellings = dict.fromkeys((text, unicodedata.normalize("NFKC", text)))
    return [secret for each in spellings for secret in _spelling(each, title, worth)]


def _spelling(text: str, title: str, worth: float | None) -> Iterator[Secret]:
    prefix = max(prefix_size(line) for line in text.split("\n"))
    if prefix and "\n" not in text:
        yield from _spelling(text[prefix:], title, worth)

    def worth_of(density: float) -> float | None:
        """The whole token may be a MAC's key. A fragment of it needs the prefix's bits on top."""
        lowered = _FINDING_BITS / (_FINDING_BITS / density + 8 * prefix)
        return worth or (lowered if prefix or density not in (1, TEXT_DENSITY) else None)

    # Words happen to be base64 too, and the base64 of what they spell is those words again.
    is_chosen = is_wordy(text) and not text.endswith("=") and not _ARRAY.search(text)
    for value in decodings(text):
        yield Secret("key", Kind.BYTES, value, title, worth=worth_of(0.3 if is_chosen else 1))
    if _BASE32.fullmatch(text):
        with suppress(ValueError):
            digits = text.rstrip("=")
            value = base64.b32decode(digits + "=" * (-len(digits) % 8))
            yield Secret("key", Kind.BYTES, value, title, worth=worth)
    if is_number := re.fullmatch(r"[1-9][0-9]{23,4000}", text):
        yield Secret("key", Kind.NUMBER, number_bytes(int(text)), title, worth=worth)
    if number := re.fullmatch(r"0x([0-9a-fA-F]{7,16})|0o?([0-7]{9,22})", text):
        # YAML makes a number of it, which the program then spells in decimal.
        decimal = str(int(number[1], 16) if number[1] else int(number[2], 8))
        yield Secret("key", Kind.TEXT, decimal.encode(), title, worth=worth)
    # One row of numbers is much like another. Its parts are found as forms of what it spells.
    is_row = is_number or _SEPARATED.fullmatch(text) or len(_ARRAY.findall(text)) >= _LEAST_ARRAY
    density = ONLY_WHOLE if is_row else TEXT_DENSITY
    yield Secret("key", Kind.TEXT, text.encode(errors="ignore"), title, worth=worth_of(density))
