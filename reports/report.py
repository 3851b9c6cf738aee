"""What the commands report. The JSON has these names; see docs/reports.md.

The docstring of a class here is published, as its `description` in the JSON Schema.
"""

from dataclasses import dataclass, field

from pudica.reports.verdict import Verdict
from pudica.targets.host.evidence import Evidence
from pudica.validators.capture import Gap
from pudica.validators.common.table import Table
from pudica.validators.findings import Exposure, Finding

SCHEMA = 1


@dataclass(frozen=True)
class Case:
    """One attack on one target, or the search of one dump or moment, with its verdict."""

    target: str
    attack: str
    verdict: Verdict
    evidence: Evidence
    reason: str
    operations: int = 0
    bytes_scanned: int = 0
    findings: list[Finding] = field(default_factory=list)  # capped
    finding_count: int = 0
    exposures: list[Exposure] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)  # capped
    gap_count: int = 0
    controls: list[str] = field(default_factory=list)  # those that were caught
    limits: str = ""  # what a pass does not show
    seconds: float = 0.0
    details: dict[str, object] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)

    @property
    def has_passed(self) -> bool:
        return self.verdict is Verdict.PASS

    @property
    def title(self) -> str:
        """The target and the attack, as messages name the case."""
        return f"{self.target}, {self.attack}"


@dataclass(frozen=True)
class Claim:
    """A target says that it resists an attack."""

    target: str
    attack: str


@dataclass(frozen=True)
class Throughput:
    """How many private-key operations a target does in a second."""

    target: str
    bits: int
    threads: int
    ops_per_second: float
    spread: float  # (highest - lowest) / median, over the rounds
    evidence: Evidence = Evidence.NATIVE


@dataclass(frozen=True)
class Report:
    """All that one command found, and its verdict."""

    command: str
    verdict: Verdict
    reason: str
    machine: dict[str, object]
    cases: list[Case]
    throughput: list[Throughput] = field(default_factory=list)
    seed: int | None = None
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    complete: bool = True  # otherwise it was cut off, and is no pass
    unfinished: list[str] = field(default_factory=list)  # the cases that it did not get to
    started: str = ""  # ISO 8601, in UTC
    repeat: list[str] = field(default_factory=list)  # the command line
    versions: dict[str, str] = field(default_factory=dict)
    not_run: list[Claim] = field(default_factory=list)  # of its targets, and left out on purpose
    source_root: str = ""  # the repository or working folder, if --explain has named source files

    @property
    def has_passed(self) -> bool:
        return self.verdict is Verdict.PASS

    @property
    def is_partial_pass(self) -> bool:
        """Whether it passed without testing all that its targets claim."""
        return self.has_passed and bool(self.not_run)

    @property
    def is_search(self) -> bool:
        """Whether it is of a user's dumps or program, where a lab run has targets and attacks."""
        return self.command in ("scan", "check")
