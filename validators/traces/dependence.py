"""Compares two runs that differ only in a secret. Whatever else differs depends on it."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from pudica.validators.errors import PudicaError
from pudica.validators.findings import Finding, Problem
from pudica.validators.traces.recording import KIND_SHIFT, REGISTERS_END, Recording, WordChange

MAX_LISTED = 20
MAX_FOLLOWED = 200_000  # changes, to learn how long the first differences stay
MIN_PRODUCTS = 1000
# Entering and checking are not blinded, and take under a tenth. One whole prime takes half.
MAX_UNBLINDED = 0.25


@dataclass(frozen=True)
class Varied:
    """The secret in which two runs differ."""

    secret: str  # as reports have it
    title: str


RSA_KEY, MASTER_KEY = Varied("key", "the RSA key"), Varied("master", "the master key")
PADDING = Varied("key", "the decrypted padding")


@dataclass
class _Difference:
    first: WordChange
    recording: Recording  # in which it was written
    words: int = 1
    ended: int | None = None


def differing_state(one: Recording, other: Recording, varied: Varied) -> list[Finding]:
    """Return findings for the visible state that differs between two recordings.

    The two must have the same trace, so that equal times mean the same instruction.
    """
    if one.change_log == other.change_log:
        return []
    findings = []
    for difference in _differences(one, other):
        first = difference.first
        findings.append(
            Finding(
                varied.secret,
                "comparison",
                first.time,
                8 * difference.words,
                part=f"visible state depends on {varied.title}",
                capture=one.title,
                problem=Problem.DEPENDENCE,
            ).at(difference.recording.place_of(first, difference.ended))
        )
    if not findings:
        raise PudicaError(f"the recordings of {one.title} differ, but at no single moment")
    return findings


def _differences(*recordings: Recording) -> list[_Difference]:
    """Return the first difference that each instruction makes, up to MAX_LISTED.

    Of what one instruction shows at once, each stretch of words is one difference.
    """
    sides = [_timeline(recording, side) for side, recording in enumerate(recordings)]
    values: dict[int, list[int]] = {}
    found: list[_Difference] = []
    showing: dict[int, _Difference] = {}
    first_times: dict[int, int] = {}
    followed = 0
    for time, moment in groupby(heapq.merge(*sides), key=lambda entry: entry[0]):
        touched: dict[int, tuple[int, WordChange]] = {}
        for _, side, change in moment:
            values.setdefault(change.address, [change.before] * 2)[side] = change.after
            touched.setdefault(change.address, (side, change))
        for address, (side, change) in sorted(touched.items(), key=_memory_first):
            # A register that gets a new secret value has lost the old one.
            if (known := showing.pop(address, None)) and known.ended is None:
                known.ended = time
            if values[address][0] == values[address][1]:
                continue
            last = found[-1] if found else None
            if first_times.setdefault(change.instruction, time) != time:
                continue
            if last and last.first.time == time and _continues(last, address):
                last.words += 1
            elif len(found) < MAX_LISTED:
                found.append(_Difference(change, recordings[side]))
                showing[address] = found[-1]
        if found:
            followed += len(touched)
        if len(found) == MAX_LISTED and (not showing or followed > MAX_FOLLOWED):
            return [each for each in found if each.ended is not None] or found
    return found


def _memory_first(item: tuple[int, object]) -> tuple[bool, int]:
    return item[0] < REGISTERS_END, item[0]


def _timeline(recording: Recording, side: int) -> Iterator[tuple[int, int, WordChange]]:
    return ((change.time, side, change) for change in recording.changes())


def _continues(difference: _Difference, address: int) -> bool:
    names, start = difference.recording.names, difference.first.address
    symbol = names.place(start).symbol
    is_same_symbol = symbol is not None and symbol == names.place(address).symbol
    return address == start + 8 * difference.words and is_same_symbol


def first_divergence(one: memoryview, other: memoryview) -> int | None:
    """Return the first position at which two traces differ, or None if they are the same."""
    if one is other:
        return None
    step, shorter = 1 << 13, min(len(one), len(other))
    for start in range(0, shorter, step):
        piece = slice(start, min(start + step, shorter))
        if one[piece].tobytes() != other[piece].tobytes():
            return next(at for at in range(start, shorter) if one[at] != other[at])
    return None if len(one) == len(other) else shorter


def differing_trace(
    one: Recording, other: Recording, varied: Varied, public_from: int | None = None
) -> list[Finding]:
    """Return a finding for the first branch or address that differs, if one does.

    From the position `public_from` on, the two may rightly differ.
    """
    at = first_divergence(one.trace, other.trace)
    if at is None or (public_from is not None and at >= public_from):
        return []
    is_access = all(at < len(r.trace) and r.trace[at] >> KIND_SHIFT for r in (one, other))
    return [
        Finding(
            varied.secret,
            "address trace" if is_access else "branch trace",
            at,
            0,
            part=f"{'an address' if is_access else 'a branch'} depends on {varied.title}",
            capture=other.title,
            problem=Problem.TIMING,
        ).at(one.names.instruction(one.instruction_before(at)))
    ]


def differing_divisions(one: Recording, other: Recording, varied: Varied) -> list[Finding]:
    """Return a finding for the first instruction of variable time whose operands differ.

    The two must have the same trace, so that their divisions pair up.
    """
    for (instruction, ours), (_, theirs) in zip(one.divisions, other.divisions, strict=False):
        if ours != theirs:
            part = f"an instruction of variable time has an operand that depends on {varied.title}"
            found = Finding(
                varied.secret,
                "operand trace",
                0,
                0,
                part=part,
                capture=other.title,
                problem=Problem.TIMING,
            )
            return [found.at(one.names.instruction(instruction))]
    return []


def repeated_products(one: Recording, other: Recording, flaw: str) -> list[Finding]:
    """Return a finding if two runs share too many of their products.

    They are runs on the same key and input, which only the blinding tells apart.
    """
    pairs = [pair for pair in zip(one.products, other.products, strict=False) if any(pair)]
    if len(pairs) < MIN_PRODUCTS:
        raise PudicaError(f"{one.title} has too few multiplications to judge its blinding")
    if (share := sum(ours == theirs for ours, theirs in pairs) / len(pairs)) < MAX_UNBLINDED:
        return []
    where = f"{share:.0%} of the products are the same"
    found = Finding("key", "products", 0, 0, where, part=flaw, problem=Problem.TIMING)
    return [replace(found, capture=one.title)]
