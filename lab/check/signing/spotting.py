"""Picks out of a program's output whatever may be a signature, with what it may sign."""

import base64
import codecs
import hashlib
import html
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import unquote

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

MAX_BLOCKS, MAX_BLOB = 100, 1 << 16
MAX_GUESSED_PAIRS = 16
_WORD = re.compile(rb"[\w+/-]{54,}")
_JWT = re.compile(rb"(?<![\w-])(eyJ[\w-]+\.[\w-]*)\.([\w-]{54,})")
_DER_PAIR = re.compile(rb"\x30(?:\x81([\x80-\x8b])|([\x2a-\x7f]))\x02[\x12-\x43]")
_SSH_ECDSA = re.compile(rb"\0\0\0\x13ecdsa-sha2-nistp\d{3}(?=\0\0\0.\0\0\0)", re.S)
_WRAPPED = re.compile(rb"(?<![\w+/-])(?>(?:[\w+/-]{32,}+[ \r]*+\n[ \t]*+)+)[\w+/-]*+=*")
_ROWS = {  # by the base of their numbers
    10: re.compile(rb"(?<![\w-])(?>(?:-?\d{1,3}+\b[,\s]*+){40,})"),
    16: re.compile(rb"(?<!\w)(?>(?:(?:0x)?[0-9a-f]{1,2}+\b[,:\s-]*+){40,})", re.I),
}
# A line of xxd, hexdump -C, od -tx1 or OpenSSL's BIO_dump: an offset, and up to 16 bytes.
_LISTING = re.compile(
    rb"^ *+([0-9a-f]{4,8})(?::| -)? ++((?:[0-9a-f]{2}(?:-|  ?)?){1,16})(?<![^ ](?=\S))", re.I | re.M
)
_BYTES_LITERAL = re.compile(
    rb"""\bb(['"])((?>(?:\\[\\'tnr]|\\x[0-9a-f]{2}|(?!\1)[ -\[\]-~]){40,}))\1"""
)
_JSON_ESCAPE = re.compile(r"\\(?:u00([2-7][0-9a-fA-F])|(/)|[nr])")
_NUMBER = re.compile(rb"(?<!\w)(?:0x)?([0-9a-f]{36,160}+)n?\b", re.I)
_R_LABEL, _S_LABEL = (re.compile(rb"(?i)(?<![a-z])%b\W{1,9}\Z" % name) for name in (b"r", b"s"))
# What stands before the signature of a certificate, and of a log's timestamp in one.
_IN_CERTIFICATE = re.compile(rb"(?:\x03\x81?.\0|\0\0\x04\x03\0.)\Z", re.S)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Candidate(NamedTuple):
    """What may be a signature, and the messages of which it may sign one."""

    signature: bytes
    messages: tuple[bytes, ...]
    has_message: bool = False  # it came with its message, so no other can explain it
    is_certain: bool = False  # it is framed as a signature, and not as a certificate's
    is_guess: bool = False  # it is more likely something else


def _from_base64(word: bytes) -> bytes:
    return base64.b64decode(word.translate(_URL_SAFE) + b"==")


def _unescaped(text: bytes) -> bytes:
    """Undo what JSON, a URL or XML does to base64's signs and line ends."""
    plain = _JSON_ESCAPE.sub(
        lambda escape: chr(int(escape[1], 16)) if escape[1] else escape[2] or "\n",
        text.decode("latin-1"),
    )
    plain = re.sub(r"&#x?[0-9a-fA-F]{1,2};", lambda entity: html.unescape(entity[0]), plain)
    return re.sub(r"%(?:2[bfBF]|3[dD])", lambda escape: unquote(escape[0]), plain).encode(
        "latin-1", "replace"
    )


def _unwrapped(text: bytes) -> Iterator[bytes]:
    """Yield each word that was wrapped into lines, whatever stands before and after it."""
    for run in _WRAPPED.finditer(text):
        lines: list[bytes] = []
        for line in run[0].split():
            if lines and len(line) < len(lines[-1]):
                # The short line ends the word, or is the next thing that was printed.
                yield b"".join([*lines, line])
                if re.fullmatch(rb"[A-Z]?[a-z_-]++\d*|[A-Z_-]+", line):
                    yield b"".join(lines)
                lines = []
            else:
                lines.append(line)
        yield b"".join(lines)


def _spelled(word: bytes) -> Iterator[bytes]:
    """Yield what the word spells in decimal, hex or base64."""
    if word.isdigit():
        with suppress(ValueError):  # Python reads no more than 4,300 digits
            yield (number := int(word)).to_bytes((number.bit_length() + 7) // 8)
    if digits := re.fullmatch(rb"(?:0x)?([0-9a-fA-F]+)n?", word):
        yield bytes.fromhex("0" * (len(digits[1]) % 2) + digits[1].decode())
    else:
        with suppress(ValueError):
            yield _from_base64(word)


def _listed_bytes(text: bytes) -> Iterator[bytes]:
    """Yield the bytes that are printed one by one: as a list, a hex listing or Python's literal."""
    for base, pattern in _ROWS.items():
        for row in (each for each in pattern.findall(text) if len(each) < MAX_BLOB):
            # Java's bytes have a sign, and .NET puts dashes between hex digits.
            items = re.findall(rb"-?\d+" if base == 10 else rb"\w+", row)
            yield bytes(int(item, base) % 256 for item in items)
    listing = bytearray()
    for offset, digits in _LISTING.findall(text):
        if not int(offset, 16):
            yield bytes(listing)
            listing.clear()
        listing += bytes.fromhex(digits.decode().replace("-", ""))
    yield bytes(listing)
    for _, literal in _BYTES_LITERAL.findall(text):
        yield codecs.decode(literal, "unicode_escape").encode("latin-1")


def blobs(text: bytes) -> Iterator[bytes]:
    """Yield the text itself, and all the bytes that its blocks, words and lists spell."""
    yield text
    blocks = re.sub(rb"-----[A-Z ]+-----", b"\0", text).split(b"\0", MAX_BLOCKS)[:MAX_BLOCKS]
    words = [b"".join(block.split()).replace(b":", b"") for block in blocks]
    for each in dict.fromkeys((text, _unescaped(text))):
        words += [*_unwrapped(each), *_WORD.findall(each)]
    for word in dict.fromkeys(words):
        yield from _spelled(word) if len(word) < MAX_BLOB else ()
    yield from filter(None, _listed_bytes(text))


def _printed_pairs(text: bytes, messages: Sequence[bytes]) -> list[Candidate]:
    """Return the signatures whose r and s are printed as two numbers, with their names or not."""
    named: list[Candidate] = []
    guessed: list[Candidate] = []
    for r, s in pairwise(_NUMBER.finditer(text)):
        if s.start() - r.end() > 32:
            continue
        is_named = all(
            label.search(text, max(number.start() - 12, 0), number.start())
            for label, number in ((_R_LABEL, r), (_S_LABEL, s))
        )
        base = 10 if (r[1] + s[1]).isdigit() else 16
        signature = encode_dss_signature(int(r[1], base), int(s[1], base))
        found = Candidate(signature, tuple(messages), is_certain=is_named, is_guess=not is_named)
        (named if is_named else guessed).append(found)
    return guessed[-MAX_GUESSED_PAIRS:] + named


def _ssh_strings(data: bytes) -> list[bytes]:
    strings: list[bytes] = []
    while len(data) >= 4 and len(strings) < 5:
        end = 4 + int.from_bytes(data[:4])
        strings.append(data[4:end])
        data = data[end:]
    return strings


def _from_ssh(wrapped: bytes) -> bytes:
    kind, signature = _ssh_strings(wrapped)[:2]
    if kind.startswith(b"ecdsa"):
        return encode_dss_signature(*map(int.from_bytes, _ssh_strings(signature)[:2]))
    return signature


def _from_sshsig(blob: bytes, messages: Sequence[bytes]) -> Candidate:
    """Read the output of `ssh-keygen -Y sign`, as OpenSSH's PROTOCOL.sshsig has it."""
    _, namespace, reserved, hash_name, wrapped = _ssh_strings(blob[10:])

    def covered(message: bytes) -> bytes:
        fields = (namespace, reserved, hash_name, hashlib.new(hash_name.decode(), message).digest())
        return b"SSHSIG" + b"".join(len(each).to_bytes(4) + each for each in fields)

    return Candidate(_from_ssh(wrapped), tuple(map(covered, messages)), is_certain=True)


def detached(blob: bytes, messages: Sequence[bytes]) -> Candidate:
    """Take the blob as a signature alone, of one of the messages."""
    if blob.startswith(b"SSHSIG"):
        with suppress(ValueError, TypeError):
            return _from_sshsig(blob, messages)
    return Candidate(blob, tuple(messages))


def _enclosing(blob: bytes) -> Candidate | None:
    """Return the signature of a certificate, a request or a revocation list."""
    if blob[:2] in (b"\x30\x81", b"\x30\x82"):
        with suppress(ValueError, x509.InvalidVersion):
            certificate = x509.load_der_x509_certificate(blob)
            return Candidate(certificate.signature, (certificate.tbs_certificate_bytes,), True)
        with suppress(ValueError, x509.InvalidVersion):
            request = x509.load_der_x509_csr(blob)
            return Candidate(request.signature, (request.tbs_certrequest_bytes,), True)
        with suppress(ValueError, x509.InvalidVersion):
            revoked = x509.load_der_x509_crl(blob)
            return Candidate(revoked.signature, (revoked.tbs_certlist_bytes,), True)
    return None


def candidates(text: bytes, messages: Sequence[bytes]) -> Iterator[Candidate]:
    """Yield all that may be a signature in the text: alone, in a JWT or certificate, or framed."""
    for token in _JWT.finditer(text):
        with suppress(ValueError):
            yield Candidate(_from_base64(token[2]), (token[1],), True)
    yield from _printed_pairs(text, messages)
    for blob in blobs(text):
        if enclosing := _enclosing(blob):
            yield enclosing
            continue
        yield detached(blob, messages)
        for pair in _DER_PAIR.finditer(blob):
            end = pair.end() - 2 + (pair[1] or pair[2])[0]
            # Programs pass on certificates that others have signed.
            is_certain = not _IN_CERTIFICATE.search(blob, max(pair.start() - 6, 0), pair.start())
            yield Candidate(blob[pair.start() : end], tuple(messages), is_certain=is_certain)
        for name in () if blob.startswith(b"SSHSIG") else _SSH_ECDSA.finditer(blob):
            with suppress(ValueError, TypeError):
                signature = _from_ssh(blob[name.start() : name.end() + 256])
                yield Candidate(signature, tuple(messages), is_certain=True)
