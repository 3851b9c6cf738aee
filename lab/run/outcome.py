"""The facts of one case, before anyone judges them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from pudica.validators.common.table import Table
from pudica.validators.findings import Exposure, Finding, ScanResult, combine
from pudica.validators.search.crosscheck import Opinion

LISTED_PER_CASE = 50


@dataclass
class Outcome:
    operations: int = 0  # verified while the attack ran
    wrong_results: int = 0
    problems: list[str] = field(default_factory=list)  # whatever keeps it from proving anything
    captured: Counter[str] = field(default_factory=Counter)  # by aim
    denied: dict[str, str] = field(default_factory=dict)  # aim: how
    leaked: set[str] = field(default_factory=set)  # aims
    bytes_scanned: int = 0
    findings: list[Finding] = field(default_factory=list)
    exposures: list[Exposure] = field(default_factory=list)
    breaches: list[Finding] = field(default_factory=list)  # those that no search found
    cross_checked: list[str] = field(default_factory=list)  # by these tools
    seconds: float = 0.0
    details: dict[str, object] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)

    @property
    def finding_count(self) -> int:
        return len(self.breaches) + sum(exposure.copies for exposure in self.exposures)

    def add_check(self, aim: str, findings: Sequence[Finding]) -> None:
        self.captured[aim] += 1
        self.breaches += findings
        self._list(aim, findings)

    def add_scan(self, aim: str, result: ScanResult, on_target: bool) -> None:
        self.bytes_scanned += result.bytes_scanned
        self.exposures = combine(self.exposures + result.exposures)
        self._list(aim, result.findings)
        if result.count:
            self.leaked.add(aim)
        if result.flaw:
            self.problems.append(f"{result.capture}: {result.flaw}")
        elif on_target:
            self.captured[aim] += 1

    def _list(self, aim: str, findings: Sequence[Finding]) -> None:
        # One of each kind says more than fifty of the first.
        listed = {(f.secret, f.part, f.encoding, f.where) for f in self.findings}
        for finding in findings:
            self.leaked.add(aim)
            kind = (finding.secret, finding.part, finding.encoding, finding.where)
            if kind not in listed and len(self.findings) < LISTED_PER_CASE:
                listed.add(kind)
                self.findings.append(finding)

    def add_opinions(self, opinions: list[Opinion]) -> None:
        """Of other scanners, on captures in which Pudica found nothing."""
        self.cross_checked = [opinion.tool for opinion in opinions if opinion.worked]
        self.details["cross_checks"] = [asdict(opinion) for opinion in opinions]
        self.problems += [
            f"{o.tool} has {o.hits} hit(s) that Pudica missed" for o in opinions if o.hits
        ]
