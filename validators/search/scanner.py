"""Searches a capture on all cores, in bounded memory."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from pudica.validators.capture import Capture, Chunk, Gap, Seam
from pudica.validators.findings import Finding, ScanResult, combine
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.search.blocks import (
    LISTED_PER_SECRET,
    Block,
    Detector,
    Hits,
    Identity,
    cut_into_blocks,
    identity_of,
)
from pudica.validators.search.effort import BulkAllowance
from pudica.validators.search.patterns import PatternDetector, PatternIndex

MAX_THREADS = 16  # more than one reader can feed
MARKER: Identity = ("marker", "", "")


class Scanner:
    """A search that is prepared once for some secrets, and then used on any number of captures."""

    def __init__(
        self,
        secrets: Sequence[Secret],
        detectors: Sequence[Detector] = (),
        costly: Sequence[Detector] = (),
        share: float = 1,
    ) -> None:
        """Prepare a search that may use this `share` of the budget of false alarms.

        The `costly` detectors pass over most bulk data, unless `is_thorough` is set.
        """
        self.marker = os.urandom(20)
        self.is_thorough = False
        self.gaps: list[Gap] = []  # what it leaves out of every capture
        self._index = PatternIndex([*secrets, Secret(MARKER[0], Kind.BYTES, self.marker)], share)
        self._detectors, self._costly = list(detectors), list(costly)

    def scan(
        self,
        capture: Capture,
        planted: bool = False,
        copy_to: Callable[[bytes], None] | None = None,
    ) -> ScanResult:
        """Search a capture for the secrets, and for the marker that shows that the search works.

        The marker is added to the stream, unless the caller has `planted` it in the memory.
        `copy_to` gets the capture's bytes as they pass.
        """
        cheap: list[Detector] = [PatternDetector(self._index, capture.size), *self._detectors]
        detectors = cheap + self._costly
        allowance, tally = BulkAllowance(len(self._costly), self.is_thorough), _Tally()
        scanned = end = 0

        def chunks_then_marker() -> Iterator[Chunk]:
            nonlocal scanned, end
            for chunk in capture.chunks():
                scanned, end = scanned + len(chunk.data), chunk.offset + len(chunk.data)
                if copy_to:
                    copy_to(chunk.data)
                yield chunk
            if planted:
                return
            # Apart from the content, so that no finding reaches into it, and in two pieces.
            yield Chunk(end + 1, self.marker[:6])
            yield Chunk(end + 7, self.marker[6:])

        reach = max(detector.reach for detector in detectors)
        blocks = cut_into_blocks(chunks_then_marker(), reach)
        work = ((detectors if allowance.admits(block) else cheap, block) for block in blocks)
        for detector, hits in _search(work):
            tally.add(detector, hits)
        for seam in capture.seams():
            for detector in detectors:
                tally.add_across(detector, seam)

        tally.drop_repeats(detectors[0])
        tally.drop_aliases(capture)
        marker_found = tally.counts.pop(MARKER, 0) > 0
        listed = (finding for finding in tally.findings if identity_of(finding) != MARKER)
        size = max(end, capture.size or 0)
        return ScanResult(
            capture.name,
            capture.format,
            scanned + capture.skipped_zeros,
            marker_found,
            capture.damage,
            capture.gaps + allowance.gaps() + self.gaps,
            [_locate(capture, size, finding) for finding in sorted(listed, key=lambda f: f.offset)],
            combine([tally.finders[who].exposure(who, n) for who, n in tally.counts.items()]),
        )


def _overlaps(finding: Finding, offset: int, length: int) -> bool:
    return -finding.length < finding.offset - offset < length


def _locate(capture: Capture, size: int, finding: Finding) -> Finding:
    return replace(
        finding.at(capture.locate(finding.offset)), capture=capture.name, capture_size=size
    )


def _search(work: Iterable[tuple[list[Detector], Block]]) -> Iterator[tuple[Detector, Hits]]:
    """Yield each detector's hits in the order of the blocks, with only a few blocks in memory."""
    threads = min(len(os.sched_getaffinity(0)), MAX_THREADS)
    waiting: deque[Future[list[tuple[Detector, Hits]]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for detectors, block in work:
            waiting.append(pool.submit(_search_block, detectors, block))
            if len(waiting) > 2 * threads:
                yield from waiting.popleft().result()
        for future in waiting:
            yield from future.result()


def _search_block(detectors: list[Detector], block: Block) -> list[tuple[Detector, Hits]]:
    return [(detector, detector.search(block)) for detector in detectors]


class _Tally:
    """A true count of everything, and a list of the first few of each secret."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.counts: Counter[Identity] = Counter()
        self.finders: dict[Identity, Detector] = {}

    def add(self, detector: Detector, hits: Hits) -> None:
        room = {who: LISTED_PER_SECRET - self.counts[who] for who in hits.counts}
        if any(left > 0 for left in room.values()):
            for finding in hits.findings:
                room[identity_of(finding)] -= 1
                if room[identity_of(finding)] >= 0:
                    self.findings.append(finding)
        self.counts.update(hits.counts)
        self.finders.update(dict.fromkeys(hits.counts, detector))

    def add_across(self, detector: Detector, seam: Seam) -> None:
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
            self.add(detector, Hits.of([whole]))

    def drop_repeats(self, first: Detector) -> None:
        """Drop other detectors' findings where the first has already named the secret."""
        named = [f for f in self.findings if self.finders[identity_of(f)] is first]
        self._remove(
            [
                other
                for other in self.findings
                if self.finders[identity_of(other)] is not first
                and any(_overlaps(finding, other.offset, other.length) for finding in named)
            ]
        )

    def drop_aliases(self, capture: Capture) -> None:
        """Count a copy once for its address: a vmcore holds the kernel's own memory twice."""
        first: dict[tuple[Identity, int | None, int], Finding] = {}
        for finding in self.findings.copy() if capture.may_repeat_addresses else ():
            address = capture.place(finding.offset).address
            place = (identity_of(finding), address, finding.length)
            if address is not None and first.setdefault(place, finding) is not finding:
                self._remove([finding])

    def _remove(self, findings: list[Finding]) -> None:
        for finding in findings:
            self.findings.remove(finding)
        self.counts -= Counter(map(identity_of, findings))
