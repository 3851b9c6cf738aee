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
    """A match belongs to the block in whose own range it starts; the rest is context."""

    offset: int
    data: bytes
    own_start: int
    own_end: int


@dataclass
class Hits:
    findings: Iterable[Finding] = ()  # may be lazy, as most are dropped once the list is full
    counts: Counter[Identity] = field(default_factory=Counter)

    @classmethod
    def of(cls, findings: list[Finding]) -> "Hits":
        return cls(findings, Counter(map(identity_of, findings)))


class Detector(Protocol):
    """One search of one capture. `search` is called from several threads at once."""

    reach: int  # the most bytes that a match can span

    def search(self, block: Block) -> Hits: ...

    def exposure(self, identity: Identity, copies: int) -> Exposure: ...


def identity_of(finding: Finding) -> Identity:
    return (finding.secret, finding.part, finding.key)


def cut_into_blocks(chunks: Iterable[Chunk], reach: int) -> Iterator[Block]:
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
