"""From the text of a file to all its fields, with a parser where there is one."""

import json
import re
from dataclasses import dataclass, field, replace

from pudica.validators.common.files import decode_text
from pudica.validators.errors import InputError
from pudica.validators.keys.config import parsers
from pudica.validators.keys.config.field import (
    ConfigField,
    DocumentSyntaxError,
    Secrecy,
    TooComplexError,
)
from pudica.validators.keys.config.inner import unfold
from pudica.validators.keys.config.lines import line_fields
from pudica.validators.keys.config.walk import FieldWalker
from pudica.validators.keys.keyfiles import PEM_BEGIN
from pudica.validators.keys.readings import LONGEST_RAW_KEY
from pudica.validators.keys.tokens import is_wordy

_LONGEST_RAW_TEXT = 64  # shorter random bytes can happen to be Latin-1 text

# One word or phrase, or one wrapped token: a bare secret, whatever the file is called.
_BARE = re.compile(r"\s*+(?:(?![{\[<#])(?>(?:[^\n=:]|:(?![ \t]))*)|[\w+/\n-]*+)=*\s*")
# The marks of joined files, a terminal's colours, and what DOS or C leaves at the end.
_DEBRIS = re.compile(r"\ufeff|\x1b\[[\d;]*m|[\0\x1a](?=\n?\Z)")
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1f\x7f]")
_VARIABLE = re.compile(r"\$\{([\w.]{1,64})(?::?[-=]?([^{}]*))?\}|\$\(([A-Z_]{1,64})\)")
# As a shell, Compose and configparser keep a sign from starting a variable.
_ESCAPED_SIGN = re.compile(r"[\\$]\$|%%")


@dataclass
class ConfigDocument:
    """The fields of a text file."""

    fields: list[ConfigField] = field(repr=False)
    flaw: str = ""  # why the parser that its name chose could not be used


def text_of(data: bytes, file_name: str) -> str | None:
    """Return a file's text with plain line ends; None if it is binary."""
    is_named = parsers.format_by_name(file_name) is not None
    is_long = len(data) > LONGEST_RAW_KEY
    if b"\0" in data[:4] and (is_named or is_long):  # UTF-16 or UTF-32, even without a mark
        wide = data.decode(json.detect_encoding(data), errors="replace")
        data = wide.encode() if wide.isascii() or (is_named and "\ufffd" not in wide) else data
    text = decode_text(data)
    if text is not None and data[:2] in (b"\xff\xfe", b"\xfe\xff") and not is_named:
        # One raw key in 32,768 starts like UTF-16, and nearly any bytes are valid in it.
        text = text if b"\0" in data or "".join(text.split()).isprintable() else None
    elif text is None and (len(data) > _LONGEST_RAW_TEXT or (is_named and b"=" in data)):
        text = data.decode("latin-1")
        is_prose = len(data.decode("ascii", errors="ignore")) > 0.8 * len(data)
        text = text if is_prose or (is_named and is_long) else None
    if text is None:
        return None
    text = re.sub(r"\r+\n?", "\n", text)
    text = _DEBRIS.sub("", text) if is_long or is_named else text
    # A raw key can be valid UTF-8, but then hardly without a control character.
    return (
        None if _CONTROL.search(text) and not (PEM_BEGIN.search(text) and data[0] != 0x30) else text
    )


def read_document(text: str, file_name: str, name: str) -> ConfigDocument:
    """Return the fields of a text. `file_name` chooses the parser, and `name` is for errors."""
    walker = FieldWalker()
    try:
        document = _outer_fields(text, file_name, name, walker)
        fields = _with_variables(document.fields, walker)
        document.fields = [each for field in fields for each in unfold(field, walker)]
    except TooComplexError as error:
        raise InputError(f"{name} {error}") from None
    return document


def _is_bare(text: str) -> bool:
    text = re.sub(r"(?m)^[ \t]*+# .*", "", text).strip()
    is_empty_setting = text.endswith("=") and is_wordy(text)
    return bool(text and _BARE.fullmatch(text)) and not is_empty_setting


def _outer_fields(text: str, file_name: str, name: str, walker: FieldWalker) -> ConfigDocument:
    named = None if _is_bare(text) else parsers.format_by_name(file_name)
    seen = parsers.format_by_content(text)
    # The parsers of lines take almost any text, and a .conf file can be anything.
    if named in ("INI", ".env", "properties") and seen in ("JSON", "XML"):
        named = seen
    flaw = ""
    if form := named or seen:
        try:
            return ConfigDocument(list(walker.walk(parsers.parse(text, form))))
        except DocumentSyntaxError as error:
            flaw = f"is not valid {form}" + (f" (line {error.line})" if error.line else "")
        if form == "JSON" and re.search(r'"kty"\s*:', text):
            raise InputError(f"the JSON Web Key in {name} is damaged: it {flaw}")
    is_config = bool(named) or bool(seen and len(text) > _LONGEST_RAW_TEXT)
    fields = line_fields(text, is_config)
    for each in fields:
        walker.count(each.text)
    return ConfigDocument(fields, flaw if is_config else "")


def _with_variables(fields: list[ConfigField], walker: FieldWalker) -> list[ConfigField]:
    """Add each value as it is once ${NAME} and ${NAME:-default} are filled in from the file."""
    known = {each.path[-1]: each.text for each in fields if each.path}

    def value_of(variable: re.Match[str]) -> str:
        value = known.get(variable[1] or variable[3], "$")
        if "$" in value[:1] or _VARIABLE.search(value):
            is_default = variable[2] and not variable[2].startswith("?")
            value = variable[2] if is_default else variable[0]
        walker.count(value)
        return value

    found = []
    for each in fields:
        filled = _VARIABLE.sub(value_of, each.text)
        if filled != each.text:
            found.append(replace(each, text=filled))
        # Not every program fills them in, and a password may only look like this.
        if filled == each.text or (each.secrecy is not Secrecy.UNKNOWN and each.text[0] != "$"):
            found.append(each)
        unescaped = _ESCAPED_SIGN.sub(lambda sign: sign[0][1], each.text)
        if unescaped != each.text:
            found.append(replace(each, text=unescaped))
    return found
