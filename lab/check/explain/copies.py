"""The copies that a run has found, in the form in which a rerun looks for them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property

from pudica.lab.check.explain import reasons
from pudica.lab.check.searches import FoundBytes
from pudica.reports.report import Case
from pudica.targets.tracing.supervisor import Lineage
from pudica.validators.findings import Finding
from pudica.validators.places import Region, Usage

SHORTEST_TRIMMED = 6

FindingId = tuple[int, int]  # the number of its case, and its number in that case


class Occasion(Enum):
    """When a copy was captured, and so when a rerun must show it again."""

    MOMENT = auto()
    RELEASE = auto()  # of its pages, to the kernel
    FREE = auto()
    SEND = auto()  # to a file, a channel or the kernel


@dataclass(eq=False)
class Copy:
    """Bytes in one place, and all the findings of them, in the order in which they arose."""

    moment: str
    occasion: Occasion
    finding: Finding  # the first
    lineage: Lineage | None  # of its process, if that is known
    content: bytes = field(repr=False)
    ids: list[FindingId] = field(default_factory=list)
    # What the first rerun has shown:
    varies: bool = False  # its bytes were not there, as a nonce's would not be
    freers: set[str] = field(default_factory=set)  # which of free and realloc gave it up

    @property
    def margin(self) -> int:
        """How many bytes at each end are disregarded: a match can be longer by chance."""
        return int(len(self.content) >= SHORTEST_TRIMMED)

    @cached_property
    def data(self) -> bytes:
        """The bytes by which it is known."""
        return self.content[self.margin : len(self.content) - self.margin]

    @cached_property
    def span(self) -> range:
        """The addresses of `data`."""
        start = (self.finding.address or 0) + self.margin
        return range(start, start + len(self.data))

    @property
    def middle(self) -> int:
        return self.span[len(self.span) // 2]

    def bytes_at(self, address: int, size: int) -> bytes:
        """Return what it has at these addresses; nothing, unless they are all its own."""
        at = address - self.span.start
        return self.data[at : at + size] if 0 <= at <= len(self.data) - size else b""

    def is_part_of(self, other: "Copy") -> bool:
        """Whether the other is a longer copy of the same secret, which includes this one."""
        return (
            len(other.data) > len(self.data)
            and other.finding.secret == self.finding.secret
            and other.bytes_at(self.span.start, len(self.data)) == self.data
        )


def _occasion(finding: Finding) -> Occasion:
    if finding.region in (Region.OUTPUT, Region.FILE, Region.KERNEL):
        return Occasion.SEND
    if finding.usage is Usage.FREED:
        return Occasion.FREE
    return Occasion.RELEASE if finding.usage is Usage.RELEASED else Occasion.MOMENT


def why_unwatchable(finding: Finding) -> str:
    """Return why no rerun could name the finding's writer, or nothing."""
    if finding.region is Region.REGISTER:
        return reasons.IN_REGISTER
    if finding.address is None and _occasion(finding) is not Occasion.SEND:
        return reasons.NO_ADDRESS
    return reasons.IN_ENVIRONMENT if finding.region is Region.ENVIRONMENT else ""


def copies_of(cases: Iterable[Case], found: Mapping[tuple[str, Finding], FoundBytes]) -> list[Copy]:
    """Return the copies that can be looked for, those that matter most first."""
    copies: dict[object, Copy] = {}
    for case_number, case in enumerate(cases):
        for number, finding in enumerate(case.findings):
            sample = found.get((case.attack, replace(finding, allowed=False)))
            if not sample or not sample.data or why_unwatchable(finding):
                continue
            occasion, lineage = (
                _occasion(finding),
                sample.process.lineage if sample.process else None,
            )
            place = finding.site if occasion is Occasion.SEND else finding.address
            form = (finding.key, finding.secret, finding.part, finding.encoding)
            identity = (case.attack, occasion, lineage, place, form, sample.data)
            new = Copy(case.attack, occasion, finding, lineage, sample.data)
            copies.setdefault(identity, new).ids.append((case_number, number))
    return sorted(copies.values(), key=lambda copy: (copy.finding.allowed, -len(copy.data)))
