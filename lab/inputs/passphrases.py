"""Passphrases come from a file, from stdin or from the terminal; never from arguments."""

import getpass
import sys
import unicodedata
from functools import cache
from pathlib import Path

from pudica.reports.text import printable
from pudica.validators.common.files import decode_text, read_small
from pudica.validators.errors import InputError

MAX_SIZE = 4096


@cache
def _first_line(path: Path) -> str:
    """Return the first line that is not blank in a file; for "-", the first line of stdin.

    It is cached, because stdin and pipes can be read only once.
    """
    if str(path) == "-":
        data = sys.stdin.buffer.readline(MAX_SIZE + 1)
        if len(data) > MAX_SIZE:
            raise InputError(f"a passphrase has {MAX_SIZE:,} bytes at most")
    else:
        data = read_small(path, MAX_SIZE, "passphrase file")
    if (text := decode_text(data)) is None:
        raise InputError(f"the passphrase in {path} is not UTF-8 text")
    return next((line for line in text.splitlines() if line.strip()), "")


def _ask(prompt: str, option: str) -> str:
    if not sys.stdin.isatty():
        raise InputError(f"there is no terminal to ask for the {prompt} on: use {option}")
    try:
        return getpass.getpass(f"{printable(prompt[0].upper() + prompt[1:])}: ")
    except EOFError:
        raise InputError(f"no {prompt} was typed") from None


def key_file_passphrase(source: Path | None, is_new: bool = False) -> bytes:
    """Read a key file's passphrase from `source`, or ask for it: twice, if the file `is_new`.

    It is stripped and normalised, so that it is the same however it was typed or saved.
    """
    option = "--passphrase-file"
    text = _first_line(source) if source else _ask("passphrase", option)
    if is_new and not source and _ask("passphrase again", option) != text:
        raise InputError("the two passphrases differ")
    if not text.strip():
        raise InputError("the passphrase is empty")
    return unicodedata.normalize("NFC", text.strip()).encode()


def key_password(source: Path | None, name: str) -> bytes:
    """Read the password of an encrypted key from `source`, or ask for it.

    Another program encrypted that key, so the password is taken exactly as given.
    """
    text = _first_line(source) if source else _ask(f"password of {name}", "--password-file")
    return text.encode()
