"""Tells what kind of file a user gave as a key, and reads it, or refuses it with the cause."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pudica.validators.errors import InputError
from pudica.validators.keys.config.choice import FieldChoice, choose
from pudica.validators.keys.config.document import read_document, text_of
from pudica.validators.keys.config.field import Secrecy
from pudica.validators.keys.formats.key_log import read_key_log
from pudica.validators.keys.material import KeyMaterial, PasswordSource
from pudica.validators.keys.readings import (
    LONGEST_RAW_KEY,
    binary_readings,
    container_of,
    decodings,
    keys_in,
)
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.keys.tokens import is_wordy
from pudica.validators.keys.weights import MIN_SECRET_SIZE, is_searchable

MAX_BARE_SIZE = 4096
_NEEDS = f"it needs {MIN_SECRET_SIZE} varied bytes in a row"


def read_secret_file(
    data: bytes, path: Path, password: PasswordSource, wanted: Sequence[str]
) -> FieldChoice:
    """Return all that there is to search for in a file, which is at least one secret."""
    name, text = str(path), text_of(data, path.name)
    _refuse_container(data if text is None else text.encode(errors="replace"), name)
    if text is None:
        choice = FieldChoice(_binary(data, name, password))
    elif material := read_key_log(text) or _encoded_keys(text, name, password):
        choice = FieldChoice(material)
    else:
        choice = _text(text, path, password, wanted)
        if not choice.names and not choice.material.gaps:
            choice.material.secrets += _with_white_space(data, choice.material.secrets)
    if not choice.material.has_secrets:
        why = f"; it has {choice.material.gaps[0]}" if choice.material.gaps else ""
        raise InputError(f"{name} holds no private key{why}; for an RSA certificate, use --cert")
    return choice


def _with_white_space(data: bytes, secrets: list[Secret]) -> list[Secret]:
    """Return the whole file if it may be a raw AES key that starts or ends with white space."""
    is_key = len(data) in (16, 24, 32) and data.isascii() and is_searchable(data)
    stripped = [secret for secret in secrets if secret.value == data.strip() != data]
    return [replace(secret, value=data) for secret in stripped if is_key]


def _refuse_container(data: bytes, name: str) -> None:
    if what := container_of(data):
        raise InputError(f"{name} is {what}: give the key as PEM, DER, PKCS#12 or OpenSSH")


def _too_long(name: str) -> InputError:
    return InputError(
        f"{name} is no known key format, and over {MAX_BARE_SIZE:,} bytes long; "
        "a configuration file needs the suffix of its format"
    )


def _too_short(name: str) -> InputError:
    return InputError(
        f"the secret in {name} is too short or too regular to tell from other data: {_NEEDS}"
    )


def _binary(data: bytes, name: str, password: PasswordSource) -> KeyMaterial:
    for value in dict.fromkeys((data, data.removesuffix(b"\n").removesuffix(b"\r"))):
        if material := keys_in(value, name, password):
            return material
    if len(data) > MAX_BARE_SIZE:
        raise _too_long(name)
    secrets = binary_readings(data)
    if (text := data.decode("latin-1").strip()).isprintable() and is_wordy(text):
        secrets.append(Secret("key", Kind.TEXT, text.encode(), "the secret"))
    if not (secrets := [secret for secret in secrets if is_searchable(secret.value)]):
        raise _too_short(name)
    return KeyMaterial(secrets=secrets)


def _encoded_keys(text: str, name: str, password: PasswordSource) -> KeyMaterial | None:
    """Return the keys in a file that is all hex or base64 of a binary key."""
    for value in decodings(text.strip()) if len(text) > LONGEST_RAW_KEY else ():
        if len(value) > 40:
            _refuse_container(value, name)
        if not value.isascii() and (material := keys_in(value, name, password)):
            return material
    return None


def _text(text: str, path: Path, password: PasswordSource, wanted: Sequence[str]) -> FieldChoice:
    name = str(path)
    document = read_document(text, path.name, name)
    bare = [each for each in document.fields if not each.path and each.secrecy is Secrecy.GIVEN]
    # Prose or a log is no list of secrets.
    if len(text) > MAX_BARE_SIZE and sum(is_wordy(each.text) for each in bare) > len(bare) / 4:
        raise _too_long(name)
    choice = choose(document.fields, wanted, name, password)
    material = choice.material
    is_one_secret = len(bare) == len(document.fields) == 1 and not material.private
    if len(text) > MAX_BARE_SIZE and is_one_secret:
        raise _too_long(name)
    if material.has_secrets:
        if document.flaw:
            material.gaps.append(f"what a parser might find, as it {document.flaw}")
        return choice
    has_names = any(each.path for each in document.fields)
    if not has_names and not document.flaw and (material.gaps or not text.strip()):
        raise _too_short(name)
    if (material.public or "-----BEGIN" in text) and not has_names and not document.flaw:
        return choice  # only public keys, which the caller refuses
    causes = [f"it {document.flaw}"] if document.flaw else []
    causes += [f"it has {gap}" for gap in material.gaps[:1]]
    causes += ["for an RSA certificate, use --cert"] if material.public else []
    cause = f" ({'; '.join(causes)})" if causes else ""
    raise InputError(f"{name} holds no secret to search for{cause}: name one with --field NAME")
