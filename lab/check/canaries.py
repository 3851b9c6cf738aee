"""Fresh keys and other values for the placeholders in a scenario."""

import datetime
import ipaddress
import os
import re
import shlex
import socket
from collections.abc import Callable, Iterable
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.keys.user_keys import UserKey, secrets_of

SigningKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey

_MAKERS: dict[str, Callable[[], SigningKey]] = {
    "rsa": lambda: rsa.generate_private_key(65537, 2048),
    "p256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "ed25519": ed25519.Ed25519PrivateKey.generate,
}
_FORMATS = {
    "": (Encoding.PEM, PrivateFormat.PKCS8),
    "der": (Encoding.DER, PrivateFormat.PKCS8),
    "ssh": (Encoding.PEM, PrivateFormat.OpenSSH),
}
# Other braces, such as a shell's ${name} or nginx's blocks, are left alone.
_PLACEHOLDER = re.compile(
    r"(?<!\$)\{((?:rsa|p256|ed25519)(?:\.der|\.ssh)?|cert|aes|dir|port|message|signature|output)\}"
)


def _has_usual_sizes(key: SigningKey) -> bool:
    """Whether each private number has its commonest length, in DER and in memory."""
    if isinstance(key, rsa.RSAPrivateKey):
        private = key.private_numbers()
        sizes = {private.d: 2048, private.dmp1: 1024, private.dmq1: 1024, private.iqmp: 1024}
        return all(bits - 8 < number.bit_length() < bits for number, bits in sizes.items())
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return 248 < key.private_numbers().private_value.bit_length() < 256
    return True


def _certificate(key: SigningKey) -> bytes:
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - day, now + 2 * day
    ).add_extension(x509.SubjectAlternativeName(hosts), critical=False)
    return builder.sign(key, SHA256()).public_bytes(Encoding.PEM)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Placeholders:
    """The keys, files and port that placeholders such as {rsa} stand for.

    It makes only what the given texts mention. With `same_sizes`, its keys' numbers are always
    of the same lengths, so that a program's buffers and leftovers lie alike in every run.
    """

    def __init__(self, folder: Path, texts: Iterable[str], same_sizes: bool = False) -> None:
        self._same_sizes = same_sizes
        self.message = os.urandom(16).hex().encode()
        self.keys: dict[str, UserKey] = {}
        self.key_files: dict[Path, str] = {}  # to the key's name
        self.signature, self.output = folder / "signature", folder / "output"
        self._folder = folder
        self._private: dict[str, SigningKey] = {}
        (work := folder / "dir").mkdir(0o700)
        self._values = {
            "dir": str(work),
            "signature": str(self.signature),
            "output": str(self.output),
        }
        for name in dict.fromkeys(name for text in texts for name in _PLACEHOLDER.findall(text)):
            if name not in self._values:
                self._values[name] = self._make(name)

    def fill(self, text: str) -> str:
        """Return the text with each placeholder replaced by its value."""
        return _PLACEHOLDER.sub(lambda found: self._values[found[1]], text)

    def fill_shell(self, text: str) -> str:
        """Return the command with each placeholder replaced by its value, quoted for a shell."""
        return _PLACEHOLDER.sub(lambda found: shlex.quote(self._values[found[1]]), text)

    def renew_port(self) -> None:
        """Give {port} a new value, for another run: the last one may still be in TIME_WAIT."""
        if "port" in self._values:
            self._values["port"] = self._make("port")

    def _make(self, name: str) -> str:
        if name == "port":
            return str(_free_port())
        if name == "message":
            return str(self._write("message", self.message))
        if name == "cert":
            return str(self._write("cert.pem", _certificate(self._key("rsa"))))
        kind, _, suffix = name.partition(".")
        title = f"{{{kind}}}"
        if kind == "aes":
            data, suffix = os.urandom(32), "key"
            # A program may take only as many bytes as AES-128 or AES-192 needs.
            secrets = [
                Secret("key", Kind.BYTES, data[:n], "the AES key", title) for n in (32, 24, 16)
            ]
            self.keys[title] = UserKey(title, secrets)
        else:
            key = self._key(kind)
            data = key.private_bytes(*_FORMATS[suffix], NoEncryption())
            self.keys[title] = UserKey(title, secrets_of(key, title), [key])
        path = self._write(f"{kind}.{suffix or 'pem'}", data)
        self.key_files[path] = title
        return str(path)

    def _key(self, kind: str) -> SigningKey:
        while kind not in self._private:
            if _has_usual_sizes(key := _MAKERS[kind]()) or not self._same_sizes:
                self._private[kind] = key
        return self._private[kind]

    def _write(self, name: str, data: bytes) -> Path:
        (path := self._folder / name).touch(0o600)
        path.write_bytes(data)
        return path
