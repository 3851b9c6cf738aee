"""Every way to read a secret file that is not a key in a known format.

A missed reading would give a false pass and a wrong one a false alarm, so this leans to more.
"""

import base64
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress

from pudica.validators.common.files import decode_text
from pudica.validators.keys.secret import Kind

Reading = tuple[Kind, bytes]

# NAME=value, name: value and "name": "value", as .env, YAML, properties and JSON have them.
_ASSIGNMENT = re.compile(
    r"""([\w.-]+)["']?\s*(?:=(?!=|$)|:(?=[\s"']))\s*(?:"([^"]*)"|'([^']*)'|(.+?)(?:\s+#.*)?$)"""
)
_TOKEN = re.compile(r"[A-Za-z0-9+/_-]{20,}={0,2}")
_SECRET_NAME = re.compile(r"pass|pw|secret|key|token|credential|auth|seed|^k$", re.I)
_JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.([\w-]+)")


def _decodings(text: str) -> list[bytes]:
    """Return the bytes that the text may spell, as a byte array, hex or base64."""
    found = []
    if len(array := re.findall(r"(?:0x|\\x)([0-9a-f]{1,2})\b", text, re.I)) >= 8:
        found.append(bytes(int(byte, 16) for byte in array))
    if re.fullmatch(r"[0-9a-fA-F]+", digits := re.sub(r"^0[xX]|[\s:,-]", "", text)):
        found.append(bytes.fromhex("0" * (len(digits) % 2) + digits))
    letters = re.sub(r"\s", "", text).rstrip("=").replace("-", "+").replace("_", "/")
    with suppress(ValueError):
        found.append(base64.b64decode(letters + "=" * (-len(letters) % 4), validate=True))
    return found


def _lines(data: bytes) -> dict[int, str] | None:
    """Return the lines by number, or None if the data is not text.

    Blank lines are left out, and so are comments unless there is nothing else.
    """
    text = decode_text(data)
    if text is None or not re.sub(r"\s", "", text).isprintable():
        return None
    numbered = enumerate(re.split(r"\r\n?|\n", text), 1)
    lines = {number: line.strip() for number, line in numbered if line.strip()}
    return {number: line for number, line in lines.items() if not line.startswith("# ")} or lines


def _values(line: str) -> Iterator[str]:
    assignments = list(_ASSIGNMENT.finditer(line))
    for assignment in assignments:
        value = next(group for group in assignment.groups()[1:] if group is not None)
        # A host name or a path beside the secret is all over any dump.
        if _SECRET_NAME.search(assignment[1]):
            yield value
    if not assignments:
        yield line.strip("\"',")
    yield from (token for token in _TOKEN.findall(line) if re.search(r"\d", token))


def _texts(lines: dict[int, str]) -> Iterator[tuple[str, str]]:
    """Yield each text that may be a secret, after its title.

    The lines may be one wrapped secret, or hold a secret each.
    """
    texts = [("the secret", "\n".join(lines.values()))]
    for number, line in lines.items():
        title = f"the secret on line {number}" if len(lines) > 1 else "the secret"
        texts += [(title, value) for value in _values(line)]
    # Tokens share their header and most of their claims; only the signature is theirs alone.
    public = " ".join(found[0][: -len(found[1])] for found in _JWT.finditer(texts[0][1]))
    for title, text in texts:
        if text := _JWT.sub(r"\1", text) if text not in public else "":
            yield title, text
            # Pasting can bring no-break spaces and other look-alikes.
            yield title, unicodedata.normalize("NFKC", text)


def encoded_values(data: bytes) -> list[list[bytes]]:
    """Return what the whole file spells in hex or base64, and then what each long word does."""
    text = "\n".join((_lines(data) or {}).values())
    return [_decodings(each) for each in (text, *_TOKEN.findall(text))]


def readings(data: bytes) -> dict[Reading, str]:
    """Return every value that the file may stand for, each with a title for findings."""
    found: dict[Reading, str] = {}
    if (lines := _lines(data)) is None:
        # An editor or `echo` may have added a line end, which would hide an AES key's length.
        values = (data, re.sub(rb"\r?\n\Z", b"", data))
        return {(Kind.BYTES, value): "the secret" for value in values}
    for title, text in _texts(lines):
        for value in _decodings(text):
            found.setdefault((Kind.BYTES, value), title)
        found.setdefault((Kind.TEXT, text.encode()), title)
    # A raw key can happen to be text that starts or ends with white space.
    if len(data) in (16, 24, 32) and data.isascii():
        found.setdefault((Kind.TEXT, data), "the secret")
    return found
