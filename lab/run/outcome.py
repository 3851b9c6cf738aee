"""The facts of one case, before anyone judges them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from pudica.lab.verdicts.case import CaseFacts
from pudica.validators.common.table import Table
from pudica.validators.findings import Finding, ScanResult, combine
from pudica.validators.search.crosscheck import Opinion

LISTED_PER_CASE = 50


@dataclass
class Outcome(CaseFacts):
    """Gathers the facts from an attack's observations, and its figures for the report."""

    seconds: float = 0.0
    tables: list[Table] = field(default_factory=list)

    def add_check(self, aim: str, findings: Sequence[Finding]) -> None:
        """Record a check that the attack made itself, and what it found."""
        self.captured[aim] += 1
        self.breaches += findings
        self._list(aim, findings)

    def add_scan(self, aim: str, result: ScanResult, on_target: bool) -> None:
        """Record the search of one capture. Only a sound one `on_target` has reached its aim."""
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
        """Record what other scanners say of the captures in which Pudica found nothing."""
        self.cross_checked = [opinion.tool for opinion in opinions if opinion.worked]
        self.details["cross_checks"] = [asdict(opinion) for opinion in opinions]
        self.problems += [
            f"{o.tool} has {o.hits} hit(s) that Pudica missed" for o in opinions if o.hits
        ]
