"""What the search of a range of a capture yields, and the sum of such pieces."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from pudica.validators.capture import Capture, Seam
from pudica.validators.findings import Finding
from pudica.validators.search.blocks import (
    BLOCK_SIZE,
    LISTED_PER_SECRET,
    Block,
    Detector,
    Hits,
    Identity,
    identity_of,
)
from pudica.validators.search.patterns import Coverage


def _overlaps(finding: Finding, offset: int, length: int) -> bool:
    return -finding.length < finding.offset - offset < length


@dataclass
class Tally:
    """A true count of everything, and a list of the first few of each secret."""

    findings: list[Finding] = field(default_factory=list)
    counts: Counter[Identity] = field(default_factory=Counter)
    finders: dict[Identity, int] = field(default_factory=dict)  # the detector's number

    def add(self, finder: int, hits: Hits) -> None:
        """Add what a detector found in the next block."""
        self._list(hits)
        self.finders.update(dict.fromkeys(hits.counts, finder))

    def extend(self, parts: Sequence["Tally"]) -> None:
        """Add the tallies of the next range, of which no two have searched a block alike."""
        findings = [finding for part in parts for finding in part.findings]
        findings.sort(key=lambda finding: finding.offset // BLOCK_SIZE)
        self._list(Hits(findings, sum((part.counts for part in parts), Counter())))
        for part in parts:
            self.finders.update(part.finders)

    def _list(self, hits: Hits) -> None:
        room = {who: LISTED_PER_SECRET - self.counts[who] for who in hits.counts}
        if any(left > 0 for left in room.values()):
            for finding in hits.findings:
                room[identity_of(finding)] -= 1
                if room[identity_of(finding)] >= 0:
                    self.findings.append(finding)
        self.counts.update(hits.counts)

    def add_across(self, finder: int, detector: Detector, seam: Seam) -> None:
        """Add what spans the seam, in place of its two halves."""
        left, right = seam
        edge = left.offset + len(left.data)
        joined = Block(left.offset, left.data + right.data, 0, len(left.data))
        for whole in detector.search(joined).findings:
            beyond = whole.offset + whole.length - edge
            if beyond <= 0:
                continue
            halves = [
                half
                for half in self.findings
                if identity_of(half) == identity_of(whole)
                and (
                    _overlaps(half, whole.offset, edge - whole.offset)
                    or _overlaps(half, right.offset, beyond)
                )
            ]
            self._remove(halves)
            self.add(finder, Hits.of([whole]))

    def drop_repeats(self) -> None:
        """Drop other detectors' findings where the first has already named the secret."""
        named = sorted(
            (f.offset, f.offset + f.length) for f in self.findings if not self._finder(f)
        )
        furthest = [0, *accumulate((end for _, end in named), max)]
        self._remove(
            [
                other
                for other in filter(self._finder, self.findings)
                if furthest[bisect_left(named, (other.offset + other.length, 0))] > other.offset
            ]
        )

    def drop_aliases(self, capture: Capture) -> None:
        """Count a copy once for its address: a vmcore holds the kernel's own memory twice."""
        first: dict[tuple[Identity, int | None, int], Finding] = {}
        aliases = []
        for finding in self.findings if capture.may_repeat_addresses else ():
            address = capture.place(finding.offset).address
            place = (identity_of(finding), address, finding.length)
            if address is not None and first.setdefault(place, finding) is not finding:
                aliases.append(finding)
        self._remove(aliases)

    def in_order(self) -> list[Finding]:
        """Return the findings by their offsets."""
        return sorted(self.findings, key=lambda finding: (finding.offset, self._finder(finding)))

    def _finder(self, finding: Finding) -> int:
        return self.finders[identity_of(finding)]

    def _remove(self, findings: list[Finding]) -> None:
        unwanted = set(map(id, findings))
        self.findings = [finding for finding in self.findings if id(finding) not in unwanted]
        self.counts -= Counter(map(identity_of, findings))


@dataclass
class Piece:
    """What the search of one range of a capture found. It holds no key bytes."""

    start: int
    end: int
    tally: Tally = field(default_factory=Tally)
    seen: Coverage = field(default_factory=dict)
    marker_found: bool = False
    scanned: int = 0  # bytes in the range
    content_end: int = 0  # the offset after the last of them
    # Bulk data that the costly searches did not take: its size, and its first blocks' own ranges.
    passed_over: int = 0
    deferred: list[range] = field(default_factory=list)
    bulk_taken: int = 0
