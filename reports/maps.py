"""Where in a capture the findings lie: the whole of it, and close-ups of the clusters."""

from collections import defaultdict
from string import ascii_uppercase
from typing import NamedTuple

from pudica.reports.report import Case
from pudica.reports.text import listed
from pudica.validators.findings import Finding

CLUSTER_GAP = 1024  # bytes; hits that are further apart get close-ups of their own
LETTER_ROOM = 1.6  # percent of the width
MAX_LANES, MAX_MARKS = 4, 300


class Mark(NamedTuple):
    """One finding, as a box on a strip of the capture."""

    finding: Finding
    left: float  # in percent, like the width
    width: float
    lane: int = 0


class CloseUp(NamedTuple):
    """One cluster of findings, enlarged. Its letter shows where it lies in the whole."""

    letter: str
    place: str
    start: int
    end: int
    marks: list[Mark]


class CaptureMap(NamedTuple):
    """The picture of one capture: all of it with its marks, and the close-ups."""

    name: str
    size: int
    hits: int
    marks: list[Mark]
    letters: list[tuple[float, str]]
    close_ups: list[CloseUp]


def _end(finding: Finding) -> int:
    return finding.offset + finding.length


def _mark(finding: Finding, start: int, end: int, least: float, lane: int = 0) -> Mark:
    scale = 100 / max(end - start, 1)
    width = min(max(finding.length * scale, least), 100)
    left = min((finding.offset - start) * scale, 100 - width)
    return Mark(finding, round(left, 3), round(width, 3), lane)


def _clusters(findings: list[Finding]) -> list[list[Finding]]:
    clusters: list[list[Finding]] = []
    reached = -CLUSTER_GAP - 1
    for finding in findings:
        if not clusters or finding.offset > reached + CLUSTER_GAP:
            clusters.append([])
        clusters[-1].append(finding)
        reached = max(reached, _end(finding))
    return clusters


def _place_name(finding: Finding) -> str:
    """Name the finding's place, such as "heap", "register XMM7" or "static workers (workspace)"."""
    name = " ".join(filter(None, [finding.region, finding.symbol]))
    if name and finding.usage:
        return f"{name} ({finding.usage})"
    return name or finding.usage or "unknown region"


def _close_up(letter: str, findings: list[Finding]) -> CloseUp:
    start, end = findings[0].offset, max(map(_end, findings))
    lane_ends, marks = [start] * MAX_LANES, []
    for finding in findings[:MAX_MARKS]:
        lane = next((n for n, at in enumerate(lane_ends) if at <= finding.offset), MAX_LANES - 1)
        lane_ends[lane] = _end(finding)
        marks.append(_mark(finding, start, end, 0.3, lane))
    return CloseUp(letter, listed(map(_place_name, findings), "; ", 2), start, end, marks)


def _weight(findings: list[Finding]) -> tuple[bool, int]:
    return any(not f.allowed for f in findings), sum(f.length for f in findings)


def _map(name: str, size: int, findings: list[Finding], close_ups: int) -> CaptureMap:
    findings = sorted(findings, key=lambda finding: finding.offset)
    heaviest = sorted(_clusters(findings), key=_weight, reverse=True)[:close_ups]
    heaviest.sort(key=lambda cluster: cluster[0].offset)
    shown = [_close_up(*pair) for pair in zip(ascii_uppercase, heaviest, strict=False)]
    letters: list[tuple[float, str]] = []
    for close_up in shown:
        last = 99 - LETTER_ROOM * (len(shown) - len(letters) - 1)
        first = letters[-1][0] + LETTER_ROOM if letters else 1
        letters.append(
            (round(min(max(100 * close_up.start / size, first), last), 2), close_up.letter)
        )
    # Hits that would be drawn on top of each other are drawn once, those not allowed last.
    every = sorted((_mark(f, 0, size, 0.35) for f in findings), key=lambda m: not m.finding.allowed)
    marks = {(round(mark.left, 1), mark.finding.allowed): mark for mark in every}
    return CaptureMap(name, size, len(findings), list(marks.values()), letters, shown)


def maps_of(case: Case, close_ups: int) -> list[CaptureMap]:
    """Return a map of each capture with findings, those with the most key material first.

    Captures in which the policy allows everything come last.
    """
    captures = defaultdict(list)
    for finding in case.findings:
        if 0 <= finding.offset < finding.capture_size:
            captures[finding.capture, finding.capture_size].append(finding)
    ranked = sorted(captures.items(), key=lambda item: _weight(item[1]), reverse=True)
    return [_map(name, size, findings, close_ups) for (name, size), findings in ranked]
