"""Reads keys and certificates as people have them."""

import base64
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from cryptography.exceptions import InternalError, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

from pudica.validators.common.files import decode_text, read_small
from pudica.validators.errors import InputError
from pudica.validators.keys.formats import lattice, openpgp
from pudica.validators.keys.material import KeyMaterial, PasswordSource, no_password

MAX_FILE_SIZE = 1 << 20

Given = TypeVar("Given")
Decoded = TypeVar("Decoded")

PEM_BEGIN = re.compile(r"-{4,5} ?BEGIN ([A-Z0-9 .]{1,40}?) ?-{4,5}")
_PEM_HEADER = re.compile(r"(?:Proc-Type|DEK-Info): *\S+")
# A DER SEQUENCE that starts with a small version number or another SEQUENCE, or BER's like.
_ASN1 = re.compile(
    rb"\x30(?:[\x20-\x80]|\x81.|\x82..|\x83...)(?:\x02\x01[\0\1\3]|\x30(?:\x81.|\x82..|[\0-\x7f])[\2\6\x30\xa0])",
    re.S,
)
_PKCS12 = re.compile(rb"\x30(?:\x80|\x81.|\x82..|\x83...)\x02\x01\x03", re.S)
SSH_PUBLIC = re.compile(r"^[ \t]*(?:ssh-(?:rsa|dss|ed25519)|ecdsa-sha2-\S+) AAAA\S+", re.M)
_NO_SECRETS = ("PARAMETERS", "REQUEST", "CRL", "PUBLIC KEY BLOCK", "SIGNATURE", "SSH2 PUBLIC KEY")
_DAMAGED = "it is damaged, or of a kind that Pudica cannot read"
_UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm, InternalError, NotImplementedError)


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
        elif openpgp.KEY_PACKET.match(data):
            return openpgp.read_packets(data, name, password)
        elif expanded := lattice.from_expanded(data):
            return expanded
        elif PEM_BEGIN.search(text):
            for label, body in _pem_blocks(text, name):
                reader.add_pem(label, body)
        elif line := SSH_PUBLIC.search(text):
            reader.add_public(serialization.load_ssh_public_key, line[0].strip().encode())
        else:
            return None
    return reader.material


def _pem_blocks(text: str, name: str) -> Iterator[tuple[str, str]]:
    """Yield the label and the body of each PEM block, without the escapes of JSON or .env files."""
    text = re.sub(r"(?<!\\)\\+[rn]", "\n", text).replace("\\/", "/")
    end = 0
    while begin := PEM_BEGIN.search(text, end):
        label = begin[1]
        if (end := text.find(f"END {label}", begin.end())) < 0:
            raise InputError(f"{name} is cut: its {label} has no END line")
        yield label, text[begin.end() : end]


def _tidy_pem(label: str, body: str) -> bytes:
    """Rebuild a PEM block, which undoes indentation and odd line ends."""
    headers = _PEM_HEADER.findall(body)
    body = re.sub(r"\s+", "", _PEM_HEADER.sub("", body)).rstrip("-")
    lines = [*headers, *([""] if headers else []), *re.findall(".{1,64}", body)]
    pem = "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----\n"])
    return pem.encode(errors="replace")


def _der_of(body: str) -> bytes:
    return base64.b64decode(body + "==")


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

    def add_pem(self, label: str, body: str) -> None:
        pem = _tidy_pem(label, body)
        if label in ("PGP PRIVATE KEY BLOCK", "PGP SECRET KEY BLOCK"):
            packets = self._decoded(openpgp.dearmour, body)
            self.material.extend(openpgp.read_packets(packets, self._name, self._password))
        elif label == "PRIVATE KEY" and self._add_lattice(self._decoded(_der_of, body)):
            return
        elif label == "OPENSSH PRIVATE KEY":
            self._add_private(serialization.load_ssh_private_key, pem)
        elif label.endswith("PRIVATE KEY") and not label.startswith("SSH2"):
            self._add_private(serialization.load_pem_private_key, pem)
        elif label.endswith("CERTIFICATE"):
            self.add_public(_certificate_key, pem)
        elif label in ("PUBLIC KEY", "RSA PUBLIC KEY"):
            self.add_public(serialization.load_pem_public_key, pem)
        elif not label.endswith(_NO_SECRETS):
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
        if not self._add_lattice(der):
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

    def _decoded(self, decode: Callable[[Given], Decoded], data: Given) -> Decoded:
        try:
            return decode(data)
        except ValueError:
            raise InputError(f"cannot read the private key in {self._name}: {_DAMAGED}") from None

    def _add_lattice(self, der: bytes) -> bool:
        """Add an ML-KEM or ML-DSA key. cryptography reads only some sizes, and only as seeds."""
        if found := self._decoded(lattice.from_pkcs8, der):
            self.material.extend(found)
        return bool(found)

    def _add_private(self, load: Callable[..., Any], data: bytes) -> None:
        cause = _DAMAGED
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
