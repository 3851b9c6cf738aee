"""`pudica keys`: manages wrapped key files, and hands their keys to OpenSSL or the module."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pudica.lab.commands.common import Json, PassphraseFile, tell
from pudica.lab.inputs.passphrases import key_file_passphrase, key_password
from pudica.validators.common.files import read_small, write_atomically
from pudica.validators.errors import InputError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

    from pudica.targets.keys.wrapping import WrappedKey

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Manage wrapped key files.")

PUBLIC_PEM = rb"\s*-----BEGIN (PUBLIC KEY|PUDICA KEY REFERENCE)-----[^-]*-----END \1-----\s*"

File = Annotated[Path, typer.Argument(metavar="FILE", help="The wrapped key file.")]
NewId = Annotated[str, typer.Option("--id", help="The name by which clients ask for the key.")]
ChosenId = Annotated[str | None, typer.Option("--id", help="Needed with several keys.")]
OutFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Instead of stdout.")]


def _add(
    path: Path, key_id: str, passphrase_file: Path | None, make: Callable[[], "RSAPrivateKey"]
) -> None:
    from pudica.targets.keys.keyfile import KeyFile, exclusive_edit
    from pudica.targets.keys.wrapping import check_key_id

    check_key_id(key_id)
    if path.exists():
        KeyFile.load(path)  # say that it is damaged before asking for anything
    key = make()
    passphrase = key_file_passphrase(passphrase_file, is_new=not path.exists())
    with exclusive_edit(path):
        if path.exists():
            file = KeyFile.load(path)
            unlocked = file.unlock(passphrase)
        else:
            file, unlocked = KeyFile.create(passphrase)
        file.with_key(key_id, key.private_numbers(), unlocked).save(path)
    tell(f"added the {key.key_size}-bit key {key_id} to {path}")


@app.command()
def generate(
    file: File,
    key_id: NewId = "default",
    bits: Annotated[int, typer.Option(help="1024, 2048, 3072 or 4096.")] = 2048,
    passphrase_file: PassphraseFile = None,
) -> None:
    """Add a new RSA key to FILE, which is created if need be."""
    from cryptography.hazmat.primitives.asymmetric import rsa

    from pudica.targets.keys.wrapping import check_key_size

    check_key_size(bits)
    _add(file, key_id, passphrase_file, lambda: rsa.generate_private_key(65537, bits))


@app.command("import")
def import_key(
    file: File,
    key: Annotated[Path, typer.Argument(metavar="KEY", help="PEM, DER, PKCS#12 or OpenSSH.")],
    key_id: NewId = "default",
    passphrase_file: PassphraseFile = None,
    password_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Read the password of encrypted keys from FILE."),
    ] = None,
) -> None:
    """Add the RSA private key in KEY to FILE, which is created if need be."""
    from cryptography.hazmat.primitives.asymmetric import rsa

    from pudica.validators.keys.keyfiles import read_keys

    def read() -> rsa.RSAPrivateKey:
        found = read_keys(key, lambda name: key_password(password_file, name)).private
        if len(found) != 1 or not isinstance(found[0], rsa.RSAPrivateKey):
            raise InputError(f"{key} must hold exactly one private key, and that one RSA")
        try:
            return found[0].private_numbers().private_key()  # the full check, with primality
        except ValueError:
            raise InputError(f"{key} is not a valid RSA key") from None

    _add(file, key_id, passphrase_file, read)


@app.command("list")
def list_keys(file: File, as_json: Json = False) -> None:
    """List the keys in FILE. Needs no passphrase."""
    from pudica.targets.keys.keyfile import KeyFile

    keys = KeyFile.load(file).keys
    if as_json:
        rows = [{"id": k.id, "bits": k.bits, "e": k.e, "sha256": k.fingerprint()} for k in keys]
        print(json.dumps(rows, indent=2))
        return
    width = max((len(key.id) for key in keys), default=0)
    for key in keys:
        print(f"{key.id:{width}}  RSA-{key.bits}  e={key.e}  sha256:{key.fingerprint()}")


def _choose(file: Path, key_id: str | None) -> "WrappedKey":
    from pudica.targets.keys.keyfile import KeyFile

    keys = KeyFile.load(file).keys
    chosen = [key for key in keys if key_id in (None, key.id)]
    if len(chosen) != 1:
        raise InputError(f"give --id one of the ids in {file}: {', '.join(k.id for k in keys)}")
    return chosen[0]


def _is_public_key(data: bytes) -> bool:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_der_public_key

    try:
        load_der_public_key(data)
    except (ValueError, UnsupportedAlgorithm):
        return re.fullmatch(PUBLIC_PEM, data) is not None
    return True


def _output(data: bytes, out: Path | None) -> None:
    """Write to stdout, or to `out` unless that holds more than a public key or reference.

    Private keys come in too many forms to list, so it replaces only what it could have made.
    """
    if out is None:
        sys.stdout.buffer.write(data)
        return
    old = read_small(out, 1 << 20, "file to replace") if out.is_file() else b""
    if old and not _is_public_key(old):
        raise InputError(
            f"--out would overwrite {out}, which is not just a public key or reference"
        )
    write_atomically(out, data)


@app.command()
def export(
    file: File,
    key_id: ChosenId = None,
    der: Annotated[bool, typer.Option("--der", help="DER rather than PEM.")] = False,
    out: OutFile = None,
) -> None:
    """Print a public key. Needs no passphrase."""
    _output(_choose(file, key_id).public_bytes(der), out)


@app.command()
def reference(
    file: File,
    service: Annotated[
        Path, typer.Option(metavar="PATH", help="The service's socket, or /dev/mimosa.")
    ],
    key_id: ChosenId = None,
    out: OutFile = None,
) -> None:
    """Print the PEM that stands for a key, for the OpenSSL provider. Needs no passphrase."""
    from pudica.targets.keys.provider import key_reference

    if service.is_dir() or service.is_file():
        raise InputError(f"{service} is neither a socket nor a device")
    _output(key_reference(_choose(file, key_id), service), out)


@app.command()
def provider(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if need be.")],
) -> None:
    """Build the OpenSSL 3 provider: DIR/pudica.so, and DIR/openssl.cnf, which loads it."""
    from pudica.targets.keys.provider import install_provider

    tell(f"give programs OPENSSL_CONF={shlex.quote(str(install_provider(folder, tell)))}")


Device = Annotated[Path, typer.Option(metavar="PATH", help="The kernel module's device.")]


def _check_device(device: Path) -> None:
    if not device.is_char_device():
        raise InputError(f"{device} is not a device: is the mimosa module loaded?")


@app.command()
def unlock(
    file: File, device: Device = Path("/dev/mimosa"), passphrase_file: PassphraseFile = None
) -> None:
    """Give the kernel module the keys in FILE, and their master key."""
    from pudica.targets.keys.keyfile import KeyFile
    from pudica.targets.keys.unlocking import unlock_bundle
    from pudica.targets.protocol.launch import descriptor_holding
    from pudica.validators.common.native import native_file

    bundle = descriptor_holding(unlock_bundle(KeyFile.load(file)))
    _check_device(device)
    os.set_inheritable(bundle, True)
    # Python never sees the passphrase here, since it could not erase it.
    program, source = native_file("pudica-unlock"), passphrase_file or "/dev/tty"
    os.execve(program, [str(each) for each in (program, device, f"/dev/fd/{bundle}", source)], {})


@app.command()
def lock(device: Device = Path("/dev/mimosa")) -> None:
    """Make the kernel module forget its keys."""
    from pudica.targets.protocol import transports

    _check_device(device)
    with closing(transports.Device(str(device))) as module:
        module.lock()
