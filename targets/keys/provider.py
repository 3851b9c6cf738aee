"""The OpenSSL provider's three files: the module, its configuration, and a key reference."""

import base64
import ctypes
import os
import re
from pathlib import Path

from pudica.targets.host.cache import Progress
from pudica.targets.host.compiling import compile_cached, shipped_sources
from pudica.targets.keys.wrapping import WrappedKey
from pudica.validators.common.files import write_atomically
from pudica.validators.errors import InputError

# See native/provider/reference.c.
LABEL, FORMAT, VERSION, MAX_PATH = "PUDICA KEY REFERENCE", b"pudica-key-reference", 1, 107
INTEGER, OCTETS, TEXT, SEQUENCE = 0x02, 0x04, 0x0C, 0x30

MODULE_FLAGS = ["-shared", "-fPIC", "-fvisibility=hidden", "-lcrypto"]
OPENSSL_INFO_CONFIG_DIR = 1001
CONFIGURATION = """\
# The system's settings, and Pudica's provider. Name this file in OPENSSL_CONF.
{include}
[default]
openssl_conf = openssl_init
config_diagnostics = 1

[openssl_init]
providers = pudica_providers

[pudica_providers]
default = pudica_default
pudica = pudica_module

[pudica_default]
activate = 1

[pudica_module]
module = "{module}"
activate = 1
"""


def _der(tag: int, content: bytes) -> bytes:
    length = len(content).to_bytes(2).lstrip(b"\0")
    long_form = bytes([0x80 | len(length)]) if len(content) >= 0x80 else b""
    return bytes([tag]) + long_form + length + content


def _integer(value: int) -> bytes:
    return _der(INTEGER, value.to_bytes(value.bit_length() // 8 + 1))


def key_reference(key: WrappedKey, service: Path) -> bytes:
    """Return PEM that stands for the key in the service at that socket or device.

    It holds no secret.
    """
    path = os.fsencode(service.absolute())
    if len(path) > MAX_PATH:
        raise InputError(f"{service.absolute()} is longer than a socket's {MAX_PATH} bytes")
    fields = [_der(TEXT, FORMAT), _integer(VERSION), _der(OCTETS, path)]
    fields += [_der(TEXT, key.id.encode()), _integer(key.n), _integer(key.e)]
    text = base64.b64encode(_der(SEQUENCE, b"".join(fields))).decode()
    lines = [f"-----BEGIN {LABEL}-----", *re.findall(".{1,64}", text), f"-----END {LABEL}-----\n"]
    return "\n".join(lines).encode()


def _system_configuration() -> Path:
    info = ctypes.CDLL("libcrypto.so.3").OPENSSL_info
    info.restype = ctypes.c_char_p
    return Path(os.fsdecode(info(OPENSSL_INFO_CONFIG_DIR)), "openssl.cnf")


def install_provider(folder: Path, progress: Progress) -> Path:
    """Write pudica.so and openssl.cnf into the folder, and return the latter's path."""
    module, configuration = folder.absolute() / "pudica.so", folder.absolute() / "openssl.cnf"
    if re.search("[\r\n]", str(module)):
        raise InputError("OpenSSL's configuration cannot name a path with a line break")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    heading = CONFIGURATION.partition("\n")[0].encode()
    if configuration.exists() and not configuration.read_bytes().startswith(heading):
        raise InputError(f"{configuration} exists, and is not Pudica's: name another folder")
    sources = sorted((shipped_sources() / "provider").glob("*.c"))
    needs = "openssl/opensslv.h", "libssl-dev"
    built = compile_cached(module.name, sources, MODULE_FLAGS, needs, progress)
    write_atomically(module, built.read_bytes())
    system = _system_configuration()
    text = CONFIGURATION.format(
        include=f".include {system}\n" if system.exists() else "",
        module=re.sub(r'(["\\])', r"\\\1", str(module)),
    )
    write_atomically(configuration, os.fsencode(text))
    return configuration
