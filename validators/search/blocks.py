"""Cuts a capture into overlapping blocks that can be searched apart, on any core."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from pudica.validators.capture import Chunk
from pudica.validators.findings import Exposure, Finding

BLOCK_SIZE = 1 << 20
LISTED_PER_SECRET = 200

Identity = tuple[str, str, str]  # secret, part, key


class Block(NamedTuple):
    """A piece of a capture that is searched on its own.

    A match belongs to the block in whose own range it starts; the rest is context.
    """

    offset: int
    data: bytes
    own_start: int
    own_end: int

    @property
    def own(self) -> range:
        """Its own range, as offsets in the capture."""
        return range(self.offset + self.own_start, self.offset + self.own_end)


@dataclass
class Hits:
    """What one detector found in one block: the findings, and a true count for each secret."""

    findings: Iterable[Finding] = ()  # may be lazy, as most are dropped once the list is full
    counts: Counter[Identity] = field(default_factory=Counter)

    @classmethod
    def of(cls, findings: list[Finding]) -> "Hits":
        """Return the hits for a complete list of findings."""
        return cls(findings, Counter(map(identity_of, findings)))


class Detector(Protocol):
    """One search of one capture. `search` is called from several threads at once."""

    reach: int  # the most bytes that a match can span

    def search(self, block: Block) -> Hits:
        """Return the matches that start in the block's own range."""

    def exposure(self, identity: Identity, copies: int) -> Exposure:
        """Return how much of a secret was found, once all blocks have been searched."""


class CostlyDetector(Detector, Protocol):
    """A detector that computes on every byte that looks random."""

    searches: int  # how many times it does so


class StoredContent(Protocol):
    """A capture's bytes where they can be read in any order."""

    def runs(self, start: int, end: int) -> Iterable[range]:
        """Return the parts of this range that lie between holes, in rising order."""

    def read(self, start: int, end: int) -> bytes:
        """Return these bytes, or fewer if the content has been cut."""


def identity_of(finding: Finding) -> Identity:
    """Return what tells the finding's secret from every other."""
    return (finding.secret, finding.part, finding.key)


def cut_into_blocks(chunks: Iterable[Chunk], reach: int) -> Iterator[Block]:
    """Yield blocks that overlap enough for a match of `reach` bytes to lie whole in one.

    Own ranges end at multiples of BLOCK_SIZE and at holes, however the bytes came in chunks.
    """
    run = _Run(0, reach)
    for chunk in chunks:
        if chunk.offset != run.end:
            yield from run.blocks(is_over=True)
            run = _Run(chunk.offset, reach)
        run.add(chunk)
        yield from run.blocks(is_over=False)
    yield from run.blocks(is_over=True)


def read_blocks(content: StoredContent, own: range, reach: int) -> Iterator[Block]:
    """Yield the blocks of a range as `cut_into_blocks` would, each from one read and no copy."""
    for run in content.runs(own.start - margin_for(reach), own.stop + reach):
        own_start = max(run.start, own.start)
        while own_start < min(run.stop, own.stop):
            start, edge = _bounds(run.start, own_start, reach)
            data = content.read(start, min(edge + reach, run.stop))
            if (own_end := min(edge, start + len(data))) <= own_start:
                return
            yield Block(start, data, own_start - start, own_end - start)
            own_start = own_end


def margin_for(reach: int) -> int:
    """Return the context that a range needs on each side."""
    return reach // 8 * 8 + 16


def _bounds(run_start: int, own_start: int, reach: int) -> tuple[int, int]:
    """Return where a block's context starts, and where its own range ends at the latest."""
    # A multiple of the stride, so that neighbours sample their overlap alike.
    start = run_start + max(own_start - reach - run_start, 0) // 8 * 8
    return start, (own_start // BLOCK_SIZE + 1) * BLOCK_SIZE


class _Run:
    """Chunks that follow each other without a hole. It holds those that a block still needs."""

    def __init__(self, start: int, reach: int) -> None:
        self._start = self._own_start = self.end = start
        self._reach = reach
        self._held: deque[Chunk] = deque()

    def add(self, chunk: Chunk) -> None:
        self._held.append(chunk)
        self.end += len(chunk.data)

    def blocks(self, is_over: bool) -> Iterator[Block]:
        """Yield the blocks whose context has all come."""
        while self._own_start < self.end:
            start, edge = _bounds(self._start, self._own_start, self._reach)
            if self.end < edge + self._reach and not is_over:
                return
            data, own_end = self._bytes(start, edge + self._reach), min(edge, self.end)
            yield Block(start, data, self._own_start - start, own_end - start)
            self._own_start = own_end

    def _bytes(self, start: int, end: int) -> bytes:
        """Return these bytes, and forget the chunks before them."""
        while self._held[0].offset + len(self._held[0].data) <= start:
            self._held.popleft()
        return b"".join(
            memoryview(data)[max(start - offset, 0) : end - offset]
            for offset, data in self._held
            if offset < end
        )
