"""Forms that are text: base64 and PEM, hex, decimal, and a text as runtimes and files hold it."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from urllib.parse import quote

from pudica.validators.encodings.form import Form, swap_within_words
from pudica.validators.encodings.integers import NUMBERS, may_be_scalar
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.keys.weights import weights_of

_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_QUARTERS = bytes(weight * 3 // 4 for weight in range(256))
# The least that the scanner's stride cannot step over.
_SHORTEST, _SHORTEST_SPARSE = 7, 15
_XML_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_HALVES = bytes(weight // 2 for weight in range(256))
_ESCAPES: dict[str, Callable[[str], str]] = {
    "JSON escapes": lambda character: json.dumps(character)[1:-1],
    "percent escapes": lambda character: quote(character, safe=""),
    "XML escapes": lambda character: _XML_ESCAPES.get(character, character),
}


def _is_raw_key(secret: Secret) -> bool:
    return len(secret.value) <= 64 and secret.kind is Kind.BYTES


def _interleave(data: bytes, filler: bytes) -> bytes:
    spread = bytearray(b"\0" + filler) * len(data)
    spread[:: 1 + len(filler)] = data
    return bytes(spread)


def _with_utf16(form: Form) -> Iterator[Form]:
    """Yield the form and its UTF-16. Big-endian UTF-16 is the same bytes, one place later."""
    yield form
    yield Form(
        f"UTF-16 {form.name}",
        _interleave(form.data, b"\0"),
        _interleave(form.weights, b"\0"),
        sparse=True,
        name_in_lines=f"UTF-16 {form.name_in_lines}",
        thinned=form.thinned,
    )


def _base64_alignments(data: bytes, weights: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the base64 of the data, and its weights, at each of three alignments.

    Data inside a longer encoded structure can start at any of them.
    """
    for lead in range(3):
        # Leave out the characters that share bits with the neighbours.
        first, end = -(-8 * lead // 6), 8 * (lead + len(data)) // 6
        # A character has three quarters of the bits of the byte in which it starts.
        scaled = (bytes(lead) + weights + bytes(-(lead + len(weights)) % 3)).translate(_QUARTERS)
        shares = bytearray(len(scaled) // 3 * 4)
        for character, byte in enumerate((0, 0, 1, 2)):
            shares[character::4] = scaled[byte::3]
        yield base64.b64encode(bytes(lead) + data)[first:end], bytes(shares[first:end])


def base64_text(secret: Secret) -> Iterator[Form]:
    """Yield the secret in base64: plain or as PEM, in UTF-16, URL-safe, and encoded twice."""
    for lead, (data, weights) in enumerate(
        _base64_alignments(secret.value, weights_of(secret.value))
    ):
        form = Form("base64", data, weights, name_in_lines="PEM", thinned=len(data) > 64)
        if secret.lean:
            yield form
            continue
        yield from _with_utf16(form)
        if lead == 0:
            yield Form("base64url", data.translate(_URL_SAFE), weights, thinned=form.thinned)
        # As Kubernetes and environment variables carry a PEM file; each line is found apart.
        for twice in _base64_alignments(data, weights):
            yield Form("base64 of PEM", *twice, sparse=len(twice[0]) >= _SHORTEST_SPARSE)


def _digit_weights(halves: bytes, gap: int) -> bytes:
    """Return each weight twice, for a byte's two digits, with `gap` zeros between the pairs."""
    weights = bytearray((2 + gap) * len(halves))
    weights[:: 2 + gap] = weights[1 :: 2 + gap] = halves
    return bytes(weights[: len(weights) - gap])


def hex_text(secret: Secret) -> Iterator[Form]:
    """Yield the secret in hex of either case: plain, in UTF-16, and with separators."""
    halves = weights_of(secret.value).translate(_HALVES)
    for name, case in (("hex", str.lower), ("upper-case hex", str.upper)):
        data = case(secret.value.hex()).encode()
        form = Form(name, data, _digit_weights(halves, 0), sparse=True, name_in_lines=name)
        if secret.lean:
            yield form
            continue
        yield from _with_utf16(form)
        separators = {"colons": b":", "spaces": b" ", "escapes": b"\\x"}
        if _is_raw_key(secret):
            separators |= {"0x": b", 0x", "0x, unspaced": b",0x", "dashes": b"-"}
        for what, separator in separators.items():
            data = case(secret.value.hex(":")).encode().replace(b":", separator)
            weights, title = _digit_weights(halves, len(separator)), f"{name} with {what}"
            yield Form(title, data, weights, sparse=True, name_in_lines=title)


def register_text(secret: Secret) -> Iterator[Form]:
    """Yield short raw secrets as Linux and debuggers print registers: 64-bit words in hex."""
    if _is_raw_key(secret):
        data = swap_within_words(secret.value, 8).hex().encode()
        weights = swap_within_words(weights_of(secret.value), 8)
        halves = bytes(weight // 2 for weight in weights for _ in "hl")
        yield Form("hex of 64-bit words", data, halves, sparse=True)


def printed_bytes(secret: Secret) -> Iterator[Form]:
    """Yield a raw key as xxd, hexdump and Python print it."""
    if not _is_raw_key(secret):
        return
    value, weights = secret.value, weights_of(secret.value)
    for name, width in (("hex in pairs of bytes", 1), ("hex of 16-bit words", 2)):
        data, bits = swap_within_words(value, width), swap_within_words(weights, width)
        halves = bytes(weight // 2 for weight in bits for _ in "hl")
        spaced = b"\0".join(halves[at : at + 4] for at in range(0, len(halves), 4))
        yield Form(name, data.hex(" ", -2).encode(), spaced, sparse=True)
    literal = repr(value)
    pieces = [
        b"\\'" if byte == ord(literal[1]) else repr(bytes([byte]))[2:-1].encode() for byte in value
    ]
    if any(piece.startswith(b"\\x") for piece in pieces):
        yield _joined("Python's bytes literal", pieces, weights, b"")


def _joined(name: str, pieces: list[bytes], weights: bytes, separator: bytes) -> Form:
    """Return the form in which each piece stands for one byte."""
    # A byte's bits go to its last character, so that a window of the index can hold two.
    shares = [
        bytes(len(piece) - 1) + bytes([weight])
        for piece, weight in zip(pieces, weights, strict=True)
    ]
    joined = bytes(len(separator)).join(shares)
    return Form(name, separator.join(pieces), joined, sparse=True, name_in_lines=name)


def decimal_text(secret: Secret) -> Iterator[Form]:
    """Yield a number of up to 1,024 bytes in decimal digits, and a raw key as a list of bytes."""
    # Python refuses to print numbers of more than 4,300 digits.
    if (secret.kind in NUMBERS and len(secret.value) <= 1024) or may_be_scalar(secret):
        data = str(secret.number).encode()
        yield Form("decimal", data, b"\x03" * len(data), sparse=True)
    if _is_raw_key(secret):
        numbers = [b"%d" % byte for byte in secret.value]
        signed = [b"%d" % ((byte + 128) % 256 - 128) for byte in secret.value]  # Java's
        for pieces, comma in ((numbers, b","), (numbers, b", "), (numbers, b" "), (signed, b", ")):
            yield _joined("list of bytes", pieces, weights_of(secret.value), comma)


def wide_characters(secret: Secret) -> Iterator[Form]:
    """Yield a text secret as runtimes hold it, and with the escapes that it has in a file."""
    if secret.kind is not Kind.TEXT:
        return
    text = secret.value.decode()
    is_latin1 = max(text) <= "\xff"
    if is_latin1 and len(text) >= _SHORTEST and not text.isascii():
        yield Form("Latin-1", text.encode("latin-1"), weights_of(text.encode("latin-1")))
    # With one byte a character, big-endian is the same bytes a little later.
    for order, suffix in [("le", ""), ("be", ", big-endian")][: 1 if is_latin1 else 2]:
        for bits in (16, 32):
            yield _wide(f"UTF-{bits}{suffix}", text, f"utf-{bits}-{order}")
    if not (text.isascii() and text.isalnum()):
        for name, escape in _ESCAPES.items():
            yield _escaped(f"text with {name}", text, escape)


def _wide(name: str, text: str, codec: str) -> Form:
    data = text.encode(codec)
    weights = bytes(8 if byte else 0 for byte in data)
    if "32" not in codec or max(text) > "\xff":
        return Form(name, data, weights)
    # A window needs 16 bits. The wide windows hold two characters, but must be ASCII.
    if re.search(r"[\1-\x7f]{3}", text):
        return Form(name, data, weights, sparse=True)
    return Form(name, data, bytes(16 if byte > 0x7F else 8 if byte else 0 for byte in data))


def _escaped(name: str, text: str, escape: Callable[[str], str]) -> Form:
    pieces = [escape(character).encode() for character in text]
    weights = b"".join(bytes([8 if len(piece) == 1 else 4]) * len(piece) for piece in pieces)
    return Form(name, b"".join(pieces), weights)
