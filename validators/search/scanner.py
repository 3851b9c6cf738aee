"""Searches a capture in bounded memory: whole and on all cores, or range by range."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pudica.validators.capture import Capture, Chunk, Gap
from pudica.validators.findings import Finding, ScanResult, combine
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.search.blocks import (
    BLOCK_SIZE,
    Block,
    CostlyDetector,
    Detector,
    Identity,
    StoredContent,
    cut_into_blocks,
    identity_of,
    margin_for,
    read_blocks,
)
from pudica.validators.search.effort import BulkAllowance, gaps_for, is_bulk
from pudica.validators.search.patterns import PatternDetector, PatternIndex
from pudica.validators.search.pieces import Piece, Tally
from pudica.validators.search.threads import search_blocks

MARKER: Identity = ("marker", "", "")
NOT_TILED = "a part of the capture was not searched exactly once"

Reread = Callable[[int, int], Iterable[Chunk]]


class Scanner:
    """A search that is prepared once for some secrets, and then used on any number of captures.

    Any number of threads may use it at once. Its pickle holds the secrets.
    """

    def __init__(
        self,
        secrets: Sequence[Secret],
        detectors: Sequence[Detector] = (),
        costly: Sequence[CostlyDetector] = (),
        share: float = 1,
    ) -> None:
        """Prepare a search that may use this `share` of the budget of false alarms.

        The `costly` detectors pass over most bulk data, unless `is_thorough` is set.
        """
        self.marker = os.urandom(20)
        # A shorter block would be left to the portable code, which is not what searches a dump.
        self._around_marker = os.urandom(45), os.urandom(63)
        self.is_thorough = False
        self.gaps: list[Gap] = []  # what it leaves out of every capture
        self._index = PatternIndex([*secrets, Secret(MARKER[0], Kind.BYTES, self.marker)], share)
        self._detectors, self._costly = list(detectors), list(costly)
        self._reach = max([self._index.reach, *(each.reach for each in (*detectors, *costly))])
        self.margin = margin_for(self._reach)  # the context that a range needs on each side

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_index": (self._index.secrets, self._index.share)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _index=PatternIndex(*state["_index"]))

    def fingerprint(self) -> bytes:
        """Return a hash that is the same for two copies of a scanner if they search alike."""
        kinds = [type(each).__name__ for each in (*self._detectors, *self._costly)]
        settings = (kinds, self.is_thorough, BLOCK_SIZE, self._allowance().left)
        return hashlib.sha256(self._index.digest() + repr(settings).encode()).digest()

    def scan(
        self,
        capture: Capture,
        planted: bool = False,
        copy_to: Callable[[bytes], None] | None = None,
        threads: int | None = None,
    ) -> ScanResult:
        """Search a capture for the secrets, and for the marker that shows that the search works.

        The marker is added to the stream, unless the caller has `planted` it in the memory.
        `copy_to` gets the capture's bytes as they pass. By default, each core has a thread.
        """

        def chunks() -> Iterator[Chunk]:
            for chunk in capture.chunks():
                if copy_to:
                    copy_to(chunk.data)
                yield chunk

        whole = Piece(0, sys.maxsize)
        self._search(whole, cut_into_blocks(chunks(), self._reach), capture.size, planted, threads)
        return self.merge(capture, [whole], lambda _start, _end: ())

    def search_range(
        self, content: Iterable[Chunk] | StoredContent, start: int, end: int, size: int | None
    ) -> Piece:
        """Search a range of a capture of `size` bytes, in this thread.

        The range starts at a multiple of BLOCK_SIZE, and ends at one or past the capture's end.
        Chunks must cover what the capture has of it, and `margin` more on each side.
        """
        piece = Piece(start, end)
        if isinstance(content, Iterable):
            blocks = cut_into_blocks(content, self._reach)
        else:
            blocks = read_blocks(content, range(start, end), self._reach)
        self._search(piece, blocks, size, planted=False, threads=1)
        return piece

    def merge(self, capture: Capture, pieces: Iterable[Piece], reread: Reread) -> ScanResult:
        """Return what one pass over the capture would, from its pieces in rising order.

        Only the first piece knows what is left of the allowance for bulk data. If it leaves some,
        `reread` is asked for a few blocks of a later piece, with their margins, before the next
        piece is taken. The capture must be final once the pieces have ended.
        """
        patterns = PatternDetector(self._index, capture.size)
        allowance, whole, markers, is_tiled = self._allowance(), Piece(0, 0), set(), True
        for piece in pieces:
            is_tiled = is_tiled and piece.start == whole.end and not piece.start % BLOCK_SIZE
            allowance.left -= piece.bulk_taken
            late = Tally()
            for own in filter(allowance.admits, piece.deferred):
                whole.passed_over -= self._search_late(own, reread(own.start, own.stop), late)
            whole.tally.extend([piece.tally, late])
            patterns.add_seen(piece.seen)
            markers.add(piece.marker_found)
            whole.end, whole.content_end = piece.end, max(whole.content_end, piece.content_end)
            whole.scanned += piece.scanned
            whole.passed_over += piece.passed_over

        tally, detectors = whole.tally, [patterns, *self._detectors, *self._costly]
        for seam in capture.seams():
            for number, detector in enumerate(detectors):
                tally.add_across(number, detector, seam)
        tally.drop_repeats()
        tally.drop_aliases(capture)
        # A marker that was planted in the memory may lie across a seam.
        marker_found = tally.counts.pop(MARKER, 0) > 0 and markers != {True, False}
        listed = (finding for finding in tally.in_order() if identity_of(finding) != MARKER)
        size = max(whole.content_end, capture.size or 0)
        return ScanResult(
            capture.name,
            capture.format,
            whole.scanned + capture.skipped_zeros,
            marker_found,
            capture.damage or ("" if is_tiled and whole.end >= size else NOT_TILED),
            capture.gaps + gaps_for(whole.passed_over) + self.gaps,
            [_locate(capture, size, finding) for finding in listed],
            combine([detectors[tally.finders[s]].exposure(s, n) for s, n in tally.counts.items()]),
        )

    def _allowance(self) -> BulkAllowance:
        return BulkAllowance(sum(detector.searches for detector in self._costly))

    def _search(
        self,
        piece: Piece,
        content: Iterable[Block],
        size: int | None,
        planted: bool,
        threads: int | None,
    ) -> None:
        """Fill in the piece."""
        patterns, allowance = PatternDetector(self._index, size), self._allowance()
        cheap: list[Detector] = [patterns, *self._detectors]
        is_limited = bool(self._costly) and not self.is_thorough

        def detectors_for(block: Block) -> list[Detector]:
            if is_limited and is_bulk(block):
                is_admitted = allowance.admits(block.own)
                if piece.start or not is_admitted:
                    piece.passed_over += len(block.own)
                    piece.deferred += [block.own] if is_admitted else []
                    return cheap
                piece.bulk_taken += len(block.own)
            return [*cheap, *self._costly]

        def blocks() -> Iterator[Block]:
            for block in content:
                if block.own.start >= piece.end:
                    break
                if block.own.start >= piece.start:
                    piece.scanned += len(block.own)
                    piece.content_end = block.own.stop
                    yield block
            if not planted:
                # Apart from the content, so that no finding reaches into it, and in two pieces.
                at, marked = piece.content_end + 1, self.marker.join(self._around_marker)
                cut = len(self._around_marker[0]) + 6
                halves = [Chunk(at, marked[:cut]), Chunk(at + cut, marked[cut:])]
                yield from cut_into_blocks(halves, self._reach)

        for number, hits in search_blocks(((detectors_for(b), b) for b in blocks()), threads):
            piece.tally.add(number, hits)
        piece.seen, piece.marker_found = patterns.seen(), MARKER in piece.tally.counts
        if not planted:
            # Its offset is made up, and may be that of a real finding in the next range.
            piece.tally.findings = [f for f in piece.tally.findings if identity_of(f) != MARKER]

    def _search_late(self, own: range, chunks: Iterable[Chunk], tally: Tally) -> int:
        """Give one block to the costly detectors. Return its size, or 0 if the chunks lack it."""
        for block in cut_into_blocks(chunks, self._reach):
            if block.own == own:
                for number, detector in enumerate(self._costly, 1 + len(self._detectors)):
                    tally.add(number, detector.search(block))
                return len(own)
        return 0


def _locate(capture: Capture, size: int, finding: Finding) -> Finding:
    return replace(
        finding.at(capture.locate(finding.offset)), capture=capture.name, capture_size=size
    )
