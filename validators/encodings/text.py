"""Forms that are text: base64 and PEM, hex, decimal, UTF-16."""

import base64
from collections.abc import Iterator
from dataclasses import replace

from pudica.validators.encodings.form import Form, swap_within_words
from pudica.validators.encodings.integers import NUMBERS
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.keys.weights import weights_of

_URL_SAFE = bytes.maketrans(b"+/", b"-_")


def _interleave(data: bytes, filler: bytes) -> bytes:
    return b"".join(data[at : at + 1] + filler for at in range(len(data)))


def _with_utf16(form: Form) -> Iterator[Form]:
    """Yield the form and its UTF-16. Big-endian UTF-16 is the same bytes, one place later."""
    yield form
    yield replace(
        form,
        name=f"UTF-16 {form.name}",
        name_in_lines=f"UTF-16 {form.name_in_lines}",
        data=_interleave(form.data, b"\0"),
        weights=_interleave(form.weights, b"\0"),
        sparse=True,
    )


def _base64_alignments(data: bytes, weights: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the base64 of the data, and its weights, at each of three alignments.

    Data inside a longer encoded structure can start at any of them.
    """
    for lead in range(3):
        # Leave out the characters that share bits with the neighbours.
        first, end = -(-8 * lead // 6), 8 * (lead + len(data)) // 6
        shares = bytes(weights[6 * at // 8 - lead] * 6 // 8 for at in range(first, end))
        yield base64.b64encode(bytes(lead) + data)[first:end], shares


def base64_text(secret: Secret) -> Iterator[Form]:
    """Yield the secret in base64: plain or as PEM, in UTF-16, URL-safe, and encoded twice."""
    for lead, (data, weights) in enumerate(
        _base64_alignments(secret.value, weights_of(secret.value))
    ):
        form = Form("base64", data, weights, name_in_lines="PEM", thinned=len(data) > 64)
        yield from _with_utf16(form)
        if lead == 0:
            yield replace(form, name="base64url", name_in_lines="", data=data.translate(_URL_SAFE))
        # As Kubernetes and environment variables carry a PEM file; each line is found apart.
        for twice in _base64_alignments(data, weights):
            yield Form("base64 of PEM", *twice, sparse=True)


def hex_text(secret: Secret) -> Iterator[Form]:
    """Yield the secret in hex of either case: plain, in UTF-16, and with separators."""
    halves = [bytes([weight // 2] * 2) for weight in weights_of(secret.value)]
    for name, case in (("hex", str.lower), ("upper-case hex", str.upper)):
        data = case(secret.value.hex()).encode()
        yield from _with_utf16(Form(name, data, b"".join(halves), sparse=True, name_in_lines=name))
        for what, separator in (("colons", b":"), ("spaces", b" "), ("escapes", b"\\x")):
            data = case(secret.value.hex(":")).encode().replace(b":", separator)
            weights, title = bytes(len(separator)).join(halves), f"{name} with {what}"
            yield Form(title, data, weights, sparse=True, name_in_lines=title)


def register_text(secret: Secret) -> Iterator[Form]:
    """Yield short raw secrets as Linux and debuggers print registers: 64-bit words in hex."""
    if len(secret.value) <= 64 and secret.kind is Kind.BYTES:
        data = swap_within_words(secret.value, 8).hex().encode()
        weights = swap_within_words(weights_of(secret.value), 8)
        halves = bytes(weight // 2 for weight in weights for _ in "hl")
        yield Form("hex of 64-bit words", data, halves, sparse=True)


def decimal_text(secret: Secret) -> Iterator[Form]:
    """Yield a number of up to 1,024 bytes in decimal digits."""
    # Python refuses to print numbers of more than 4,300 digits.
    if secret.kind in NUMBERS and len(secret.value) <= 1024:
        data = str(secret.number).encode()
        yield Form("decimal", data, b"\x03" * len(data), sparse=True)


def wide_characters(secret: Secret) -> Iterator[Form]:
    """Yield a text secret in UTF-16 and UTF-32."""
    if secret.kind is Kind.TEXT:
        for name, codec in (("UTF-16", "utf-16-le"), ("UTF-32", "utf-32-le")):
            data = secret.value.decode().encode(codec)
            weights = bytes(8 if byte else 0 for byte in data)
            yield Form(name, data, weights, sparse=name == "UTF-32" and data.isascii())
