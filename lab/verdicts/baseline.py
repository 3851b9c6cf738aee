"""A baseline: today's copies of a key, which are accepted so that only a new one fails."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Self

from pudica.lab.verdicts.rule import Grounds, Waived
from pudica.reports.report import Case
from pudica.reports.text import byte_count, counted
from pudica.reports.verdict import Verdict
from pudica.validators.findings import Finding
from pudica.validators.places import Usage
from pudica.validators.search.blocks import identity_of

# Up to this length a match is as much in one word order as in another, and one byte beside it that
# matches by chance decides the form, or whether it is seen at all.
CRUMB = 11
CHANCE_BYTES = 3
# These gather events, so an address that comes twice there is a block that was used twice.
CUMULATIVE_MOMENTS = ("exit", "frees")


@dataclass(frozen=True, order=True)
class KnownCopy:
    """One kind of copy, by what stays the same in another run and after an unrelated edit."""

    when: str
    key: str
    secret: str
    part: str
    region: str
    usage: str
    writer: str  # the user's own function, if --explain has named one
    length: int
    form: str

    @classmethod
    def of(cls, finding: Finding, moment: str) -> Self:
        """Return the kind of a finding."""
        writer = finding.own_frame.function if finding.own_frame else None
        return cls(
            moment,
            PurePath(finding.key).name,
            finding.secret,
            finding.part,
            str(finding.region or ""),
            # Whether a frame is still in use depends on the very moment.
            "" if finding.usage is Usage.RETURNED else str(finding.usage or ""),
            writer or "",
            finding.length,
            finding.encoding,
        )

    def covers(self, other: "KnownCopy") -> bool:
        """Whether the other is this copy again, or a part of it."""
        return (
            (self.when, self.key, self.secret, self.part, self.region, self.usage)
            == (other.when, other.key, other.secret, other.part, other.region, other.usage)
            and other.length <= self.length + CHANCE_BYTES
            and (self.form == other.form or max(self.length, other.length) <= CRUMB)
            and (self.writer == other.writer or not (self.writer and other.writer))
        )

    def __str__(self) -> str:
        writer = f", written by {self.writer}" if self.writer else ""
        place = " ".join(filter(None, (self.usage, self.region))) or "memory"
        size = counted(self.length, "byte")
        return f"{self.when}: {self.part or self.secret}, {size}, {self.form}, in {place}{writer}"


KnownCopies = Counter[KnownCopy]  # how many of each kind any one capture may hold


def _pair_up(copies: Sequence[KnownCopy], slots: Sequence[KnownCopy]) -> dict[int, int]:
    """Give as many copies as possible a slot of their own. Return each taken slot's copy.

    Those that fit a slot exactly go first, so that what is left over is the new copy.
    """
    fits = [
        sorted(
            (s for s, slot in enumerate(slots) if slot.covers(copy)), key=lambda s: slots[s].length
        )
        for copy in copies
    ]
    taken: dict[int, int] = {}

    def place(copy: int, tried: set[int]) -> bool:
        if (free := next((slot for slot in fits[copy] if slot not in taken), None)) is not None:
            taken[free] = copy
            return True
        for slot in fits[copy]:
            if slot not in tried:
                tried.add(slot)
                if place(taken[slot], tried):
                    taken[slot] = copy
                    return True
        return False

    exact = set(slots)
    for copy in sorted(
        range(len(copies)), key=lambda c: (copies[c] not in exact, copies[c].length)
    ):
        place(copy, set())
    return taken


def _spot(finding: Finding, moment: str) -> object:
    """Tell one case's copies apart: a moment may capture one process several times."""
    if moment in CUMULATIVE_MOMENTS:
        return id(finding)
    at = (finding.offset,) if finding.address is None else finding.address
    return finding.capture, at, finding.secret, finding.part, finding.key


@dataclass(frozen=True)
class BaselineMatch:
    """One case's copies, held against a baseline."""

    new: list[Finding]
    missing: KnownCopies  # what the baseline would need, to cover them
    used: KnownCopies


def compare_case(case: Case, known: KnownCopies) -> BaselineMatch:
    """Match the copies that no policy allows with the baseline's, in each capture."""
    captures: dict[str, dict[object, Finding]] = defaultdict(dict)
    for finding in sorted(case.findings, key=lambda each: each.length):
        if not finding.allowed:
            captures[finding.capture][_spot(finding, case.attack)] = finding
    slots = [kind for kind in known.elements() if kind.when == case.attack]
    new: list[Finding] = []
    missing: KnownCopies = Counter()
    used: KnownCopies = Counter()
    for findings in ([*each.values()] for each in captures.values()):
        copies = [KnownCopy.of(finding, case.attack) for finding in findings]
        taken = _pair_up(copies, slots)
        left = sorted(set(range(len(copies))) - set(taken.values()))
        new += [findings[number] for number in left]
        missing |= Counter(copies[number] for number in left)
        used |= Counter(slots[number] for number in taken)
    return BaselineMatch(new, missing, used)


def is_crumb(finding: Finding, case: Case) -> bool:
    """Whether chance may have made the copy a finding: it is short, and not a whole secret."""
    secret = identity_of(finding)
    is_whole = any((e.secret, e.part, e.key) == secret and e.fraction >= 1 for e in case.exposures)
    longest = max(each.length for each in case.findings if identity_of(each) == secret)
    return finding.length <= CRUMB and not (is_whole and finding.length == longest)


def unlisted_copies(case: Case) -> int:
    """Return how many copies of a failed case are only counted, which no baseline can match."""
    return case.finding_count - len(case.findings) if case.verdict is Verdict.FAIL else 0


def doubts_of(case: Case) -> list[str]:
    """Return what would keep the case from passing, even if it had found nothing."""
    doubts = case.details.get("doubts")
    return [*map(str, doubts)] if isinstance(doubts, list) else []


def with_baseline(case: Case, new: Iterable[Finding]) -> Case:
    """Judge a failed case again: of its copies, only the `new` ones count."""
    if case.verdict is not Verdict.FAIL:
        return case
    spots = {_spot(finding, case.attack): finding for finding in new}
    findings = [
        replace(f, allowed=f.allowed or _spot(f, case.attack) not in spots) for f in case.findings
    ]
    failure = ""
    if spots:
        longest = max(spots.values(), key=lambda finding: finding.length)
        failure = (
            f"{counted(len(spots), 'new copy', 'new copies')} beyond the baseline; the longest is "
            f"{counted(longest.length, 'byte')} of {longest.part or longest.secret}"
        )
    elif unlisted := unlisted_copies(case):
        failure = f"{unlisted:,} copies are past those that are listed, and no baseline covers them"
    copies = counted(case.finding_count, "copy", "copies")
    among_doubts = Waived("what is missing of it is among the doubts")
    verdict, reason = Grounds(
        success=f"{copies}, none beyond the baseline, in {byte_count(case.bytes_scanned)}",
        failure=failure,
        gaps=doubts_of(case),
        work=among_doubts,
        controls=among_doubts,
    ).judge()
    findings.sort(key=lambda finding: finding.allowed)
    return replace(case, verdict=verdict, reason=reason, findings=findings)
