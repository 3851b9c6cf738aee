"""Cuts a capture into overlapping blocks that can be searched apart, on any core."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from pudica.validators.capture import Chunk
from pudica.validators.findings import Exposure, Finding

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


def identity_of(finding: Finding) -> Identity:
    """Return what tells the finding's secret from every other."""
    return (finding.secret, finding.part, finding.key)


def cut_into_blocks(chunks: Iterable[Chunk], reach: int) -> Iterator[Block]:
    """Yield blocks that overlap enough for a match of `reach` bytes to lie whole in one."""
    offset, held, own_start = 0, b"", 0
    for chunk in chunks:
        if chunk.offset != offset + len(held):
            if held:
                yield Block(offset, held, own_start, len(held))
            offset, held, own_start = chunk.offset, b"", 0
        held += chunk.data
        if len(held) >= 8 * reach:
            own_end = len(held) - reach
            yield Block(offset, held, own_start, own_end)
            # A multiple of the stride, so that neighbours sample their overlap alike.
            dropped = (own_end - reach) // 8 * 8
            offset, held, own_start = offset + dropped, held[dropped:], own_end - dropped
    if held:
        yield Block(offset, held, own_start, len(held))
