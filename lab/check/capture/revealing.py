"""Keeps keys out of what is shown of a program: a name, a path or a line may hold one."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence

from pudica.validators.capture import MemoryCapture
from pudica.validators.search.scanner import Scanner

WINDOW = 8  # characters: four bytes in hex, and six in base64
_SPACING = 1 << 32  # of the made-up addresses by which a finding leads back to its text
_NOT_ALPHANUMERIC = re.compile(rb"[^0-9A-Za-z]")
_BYTE = re.compile(rb"(?:0x|\\x)([0-9a-f]{1,2})(?![0-9a-f])|\\([0-7]{1,3})|(-?\b\d{1,3})(?!\d)")


def _windows(text: bytes) -> Iterator[bytes]:
    return (text[at : at + WINDOW] for at in range(max(len(text) - WINDOW + 1, 1)))


def _spellings(value: bytes) -> Iterator[bytes]:
    """Yield the value as source code may have it, less the punctuation."""
    yield value
    yield from (each.hex().encode() for each in (value, value[::-1]))
    in_base64 = (base64.b64encode(value[shift:]) for shift in range(3))
    yield from (_NOT_ALPHANUMERIC.sub(b"", each) for each in (value, *in_base64))
    if len(value) <= 1024:  # Python refuses to print much longer numbers
        yield str(int.from_bytes(value)).encode()


def _readings(text: bytes) -> Iterator[bytes]:
    """Yield what the text may spell: as it is, less the punctuation, and as a list of bytes."""
    yield text
    yield (bare := _NOT_ALPHANUMERIC.sub(b"", text))
    yield bare.lower()
    numbers = (
        int(hexadecimal, 16) if hexadecimal else int(octal, 8) if octal else int(decimal)
        for hexadecimal, octal, decimal in _BYTE.findall(text.lower())
    )
    yield bytes(number % 256 for number in numbers).hex().encode()


def revealing(texts: Iterable[str], values: Iterable[bytes], scanner: Scanner) -> set[str]:
    """Return the texts that show a piece of one of the values, or in which the search finds a key.

    A false alarm costs only a name, so far shorter pieces count than in a search.
    """
    listed: Sequence[str] = [*{*texts}]
    spellings = {each for value in {*values} for each in _spellings(value)}
    pieces = {piece for each in spellings if len(each) >= WINDOW for piece in _windows(each)}
    short = {value for value in spellings if WINDOW // 2 <= len(value) < WINDOW}
    capture, found = MemoryCapture("names"), set()
    for number, text in enumerate(listed):
        raw = text.encode(errors="replace")
        capture.add(raw + bytes(16), "", number * _SPACING)
        if any(not pieces.isdisjoint(_windows(each)) for each in _readings(raw)) or any(
            value in raw for value in short
        ):
            found.add(text)
    result = scanner.scan(capture)
    if result.count > len(result.findings):
        return {*listed}  # there are more than the search lists
    for finding in result.findings:
        # A match may begin by chance in the zeros before its text.
        first = (finding.address or 0) // _SPACING
        reaches_on = (finding.address or 0) % _SPACING >= len(
            listed[first].encode(errors="replace")
        )
        found |= {*listed[first + reaches_on :][:1]}
    return found
