"""Reads keys and certificates as people have them."""

import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cryptography.exceptions import InternalError, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes

from pudica.validators.common.files import decode_text, read_small
from pudica.validators.errors import InputError

MAX_FILE_SIZE = 1 << 20

# Called with the file's name when a key turns out to be encrypted.
PasswordSource = Callable[[str], bytes]

_BEGIN = re.compile(r"-{4,5} ?BEGIN ([A-Z0-9 ]+?) ?-{4,5}")
_PEM_HEADER = re.compile(r"(?:Proc-Type|DEK-Info): *\S+")
# A DER SEQUENCE that starts with a small version number or another SEQUENCE, or BER's like.
_ASN1 = re.compile(
    rb"\x30(?:[\x20-\x80]|\x81.|\x82..|\x83...)(?:\x02\x01[\0\1\3]|\x30(?:\x81.|\x82..|[\0-\x7f])[\2\6\x30\xa0])",
    re.S,
)
_PKCS12 = re.compile(rb"\x30(?:\x80|\x81.|\x82..|\x83...)\x02\x01\x03", re.S)
_SSH_PUBLIC = re.compile(r"^\s*(?:ssh-(?:rsa|dss|ed25519)|ecdsa-sha2-\S+) AAAA\S+", re.M)
_UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm, InternalError, NotImplementedError)


@dataclass
class KeyMaterial:
    """The private and public keys in one file. A certificate counts as its public key."""

    private: list[PrivateKeyTypes] = field(default_factory=list, repr=False)
    public: list[PublicKeyTypes] = field(default_factory=list)


def no_password(name: str) -> bytes:
    """Refuse an encrypted key: the password source for callers that have none."""
    raise InputError(f"{name} is encrypted, and no password was given")


def read_keys(path: Path, password: PasswordSource | None = no_password) -> KeyMaterial:
    """Return the keys in a file, which must be in PEM, DER, PKCS#12 or OpenSSH form."""
    material = parse_keys(read_small(path, MAX_FILE_SIZE, "key file"), str(path), password)
    if material is None:
        raise InputError(f"{path} is no key or certificate in PEM, DER, PKCS#12 or OpenSSH form")
    return material


def parse_keys(data: bytes, name: str, password: PasswordSource | None) -> KeyMaterial | None:
    """Return the keys in the data, or None if it has the structure of no known format.

    Without `password`, it skips encrypted keys, but refuses an encrypted PKCS#12 file.
    """
    text = decode_text(data) or data.decode("latin-1")
    # Small keys and old ciphers draw warnings, but they are what the user has to check.
    with warnings.catch_warnings(action="ignore"):
        reader = _Reader(name, password)
        if _PKCS12.match(data):
            reader.add_pkcs12(data)
        elif _ASN1.match(data):
            reader.add_der(data)
        elif _BEGIN.search(text):
            for label, pem in _pem_blocks(text, name):
                reader.add_pem(label, pem)
        elif line := _SSH_PUBLIC.search(text):
            reader.add_public(serialization.load_ssh_public_key, line[0].strip().encode())
        else:
            return None
    return reader.material


def _pem_blocks(text: str, name: str) -> Iterator[tuple[str, bytes]]:
    """Yield the label and the rebuilt text of each PEM block.

    Rebuilding undoes indentation, odd line ends and the escapes of JSON or .env files.
    """
    text = re.sub(r"\\+[rn]", "\n", text).replace("\\/", "/")
    for begin in _BEGIN.finditer(text):
        label = begin[1]
        body, found, _ = text[begin.end() :].partition(f"END {label}")
        if not found:
            raise InputError(f"{name} is cut: its {label} has no END line")
        headers = _PEM_HEADER.findall(body)
        body = re.sub(r"\s+", "", _PEM_HEADER.sub("", body)).rstrip("-")
        lines = [*headers, *([""] if headers else []), *re.findall(".{1,64}", body)]
        pem = "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----\n"])
        yield label, pem.encode(errors="replace")


def _certificate_key(data: bytes) -> PublicKeyTypes:
    from cryptography import x509  # slow to load

    load = x509.load_pem_x509_certificate if data[:1] == b"-" else x509.load_der_x509_certificate
    try:
        return load(data).public_key()
    except x509.InvalidVersion as error:
        raise ValueError from error


def _is_consistent(key: rsa.RSAPrivateNumbers) -> bool:
    """Whether the key's numbers fit together.

    OpenSSL's own check also tests primality, which takes longer than a large scan.
    """
    p, q, e = key.p, key.q, key.public_numbers.e
    if min(p, q) < 1 << 64 or p * q != key.public_numbers.n or key.iqmp * q % p != 1:
        return False
    pairs = ((p, key.dmp1), (q, key.dmq1))
    return all(key.d % (prime - 1) == d and d * e % (prime - 1) == 1 for prime, d in pairs)


class _Reader:
    def __init__(self, name: str, password: PasswordSource | None) -> None:
        self.material = KeyMaterial()
        self._name, self._password = name, password

    def add_pem(self, label: str, pem: bytes) -> None:
        if label == "OPENSSH PRIVATE KEY":
            self._add_private(serialization.load_ssh_private_key, pem)
        elif label.endswith("PRIVATE KEY") and not label.startswith("SSH2"):
            self._add_private(serialization.load_pem_private_key, pem)
        elif label.endswith("CERTIFICATE"):
            self.add_public(_certificate_key, pem)
        elif label in ("PUBLIC KEY", "RSA PUBLIC KEY"):
            self.add_public(serialization.load_pem_public_key, pem)
        elif not label.endswith(("PARAMETERS", "REQUEST", "CRL")):
            raise InputError(f"{self._name} holds a {label}, which Pudica cannot read")

    def add_der(self, der: bytes) -> None:
        if 0x81 <= der[1] <= 0x83:  # drop a line end that an editor added
            der = der[: der[1] - 0x7E + int.from_bytes(der[2 : der[1] - 0x7E])]
        elif der[1] < 0x80:
            der = der[: 2 + der[1]]
        for load in (_certificate_key, serialization.load_der_public_key):
            try:
                self.material.public.append(load(der))
            except _UNREADABLE:
                continue
            return
        self._add_private(serialization.load_der_private_key, der)

    def add_public(self, load: Callable[[bytes], Any], data: bytes) -> None:
        try:
            self.material.public.append(load(data))
        except _UNREADABLE:
            raise InputError(f"a certificate or public key in {self._name} is damaged") from None

    def add_pkcs12(self, data: bytes) -> None:
        from cryptography.hazmat.primitives.serialization import pkcs12  # slow to load

        try:
            try:
                key, certificate, _ = pkcs12.load_key_and_certificates(data, None)
            except ValueError as error:
                if "password" not in str(error).lower():
                    raise
                password = (self._password or no_password)(self._name)
                key, certificate, _ = pkcs12.load_key_and_certificates(data, password)
            self.material.public += [certificate.public_key()] if certificate else []
        except _UNREADABLE:
            raise InputError(f"cannot open {self._name}: wrong password, or damaged") from None
        self.material.private += [key] if key else []

    def _add_private(self, load: Callable[..., Any], data: bytes) -> None:
        cause = "it is damaged, or of a kind that Pudica cannot read"
        try:
            try:
                key = load(data, None, unsafe_skip_rsa_key_validation=True)
            except TypeError:
                if self._password is None:
                    return
                cause = "wrong password, or damaged"
                key = load(data, self._password(self._name), unsafe_skip_rsa_key_validation=True)
            if isinstance(key, rsa.RSAPrivateKey) and not _is_consistent(key.private_numbers()):
                raise ValueError
        except _UNREADABLE:
            raise InputError(f"cannot read the private key in {self._name}: {cause}") from None
        self.material.private.append(key)
