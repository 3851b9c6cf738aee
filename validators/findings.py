"""What a search yields. None of it holds key bytes."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from pudica.validators.capture import Gap
from pudica.validators.places import Frame, Place, Region, Usage, without_numbers

EMPTY_CAPTURE, MISSED_MARKER = "the capture is empty", "the search missed its planted marker"


class Problem(StrEnum):
    """The kind of flaw that a finding shows."""

    COPY = "copy"  # bytes of a secret
    DEPENDENCE = "dependence"  # visible state that changes with a secret
    CIPHERTEXT = "ciphertext"  # declared ciphertext that is none, or a repeated nonce
    TIMING = "timing"  # a branch, address or division that changes with a secret, or no blinding
    ABORT = "abort"  # a transaction that can never commit
    FALLBACK = "fallback"  # work that was done outside a transaction
    FORGERY = "forgery"  # tampering that was accepted, or went unnoticed
    ACCESS = "access"  # a way into secret memory that was left open


@dataclass(frozen=True)
class Finding:
    """One copy of a secret, or one other problem. docs/reports.md describes the fields."""

    secret: str
    encoding: str
    offset: int
    length: int
    where: str = ""  # for people and for policies' patterns; code reads the fields below
    address: int | None = None
    part: str = ""
    key: str = ""  # the key's id or file
    capture: str = ""
    flipped_bits: int = 0
    allowed: bool = False  # by the user's policy
    problem: Problem = Problem.COPY  # for the others, `part` says what happened
    capture_size: int = 0  # where the offsets of its capture end; 0 if it is not in one
    region: Region | None = None
    symbol: str | None = None
    usage: Usage | None = None
    written_by: tuple[Frame, ...] = ()  # for other problems than a copy, the code at fault
    site: str = ""  # opaque, and the same for the same place in another run
    freed_by: tuple[Frame, ...] = ()  # if its block was freed after it was written
    own_frame: Frame | None = None  # of those stacks, the innermost call in the user's own code
    source_line: str = ""  # the text of that call's line, if it could be read and holds no secret
    unexplained: str = ""  # why --explain names no writer

    def __post_init__(self) -> None:
        if self.where and not self.site:  # it was given words, and no Place
            object.__setattr__(self, "site", without_numbers(self.where))

    def at(self, place: Place) -> Self:
        """Return the finding with the facts of its place, and with `where` made from them."""
        return replace(
            self,
            address=place.address,
            region=place.region,
            symbol=place.symbol,
            usage=place.usage,
            written_by=place.written_by,
            site=without_numbers(place.label),
            where=str(place),
        )


@dataclass(frozen=True)
class Exposure:
    """How much of one secret was found, over all its copies."""

    secret: str
    part: str
    key: str
    copies: int
    fraction: float  # of its most complete form
    broken: bool

    def __str__(self) -> str:
        amount = "all" if self.fraction >= 1 else f"{min(max(self.fraction, 0.01), 0.99):.0%}"
        return f"{amount} of {self.part or self.secret}"


@dataclass(frozen=True)
class ScanResult:
    """What the search of one capture found, and whether finding nothing can be trusted."""

    capture: str
    format: str
    bytes_scanned: int
    marker_found: bool  # the control: whether the search caught a planted marker
    damage: str = ""
    gaps: list[Gap] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # capped
    exposures: list[Exposure] = field(default_factory=list)

    @property
    def count(self) -> int:
        """The number of copies found, including those that `findings` has no room for."""
        return sum(exposure.copies for exposure in self.exposures)

    @property
    def flaw(self) -> str:
        """Why finding nothing in this capture would mean nothing."""
        if self.damage:
            return self.damage
        if not self.bytes_scanned:
            return EMPTY_CAPTURE
        return "" if self.marker_found else MISSED_MARKER


def combine(exposures: list[Exposure]) -> list[Exposure]:
    """Merge the exposures into one for each secret, worst first."""
    merged: dict[tuple[str, str, str], Exposure] = {}
    for new in exposures:
        identity = (new.secret, new.part, new.key)
        if old := merged.get(identity):
            fraction = max(old.fraction, new.fraction)
            new = Exposure(*identity, old.copies + new.copies, fraction, old.broken or new.broken)
        merged[identity] = new
    return sorted(merged.values(), key=lambda exposure: (not exposure.broken, -exposure.fraction))


def summarise(exposures: list[Exposure]) -> str:
    """Put the exposures into words, such as "all of q, 12% of d: the key is broken"."""
    worst = combine(exposures)
    named = list(dict.fromkeys(map(str, worst)))
    listed = ", ".join(named[:3]) + (f" and {len(named) - 3} more" if len(named) > 3 else "")
    return f"{listed}: the key is {'broken' if worst[0].broken else 'partly exposed'}"
