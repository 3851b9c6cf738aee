"""Which copies of a key the user accepts, so that only a new leak fails."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from pudica.validators.findings import Finding, ScanResult


@dataclass(frozen=True)
class Allowance:
    """Each field lists patterns, of which one must match; an empty list matches anything."""

    when: Sequence[str] = ()
    secret: Sequence[str] = ()
    encoding: Sequence[str] = ()
    where: Sequence[str] = ()
    max: int | None = None  # copies in any one capture

    def covers(self, finding: Finding, moment: str) -> bool:
        tests = (
            (self.when, moment),
            (self.secret, finding.secret),
            (self.encoding, finding.encoding),
            (self.where, finding.where),
        )
        return all(
            not patterns or any(text == each or fnmatchcase(text, each) for each in patterns)
            for patterns, text in tests
        )


@dataclass(frozen=True)
class Policy:
    allowances: Sequence[Allowance] = ()
    baseline: int = 0  # further copies that any one capture may hold

    def apply(self, result: ScanResult, moment: str) -> tuple[list[Finding], int]:
        """The findings, marked, and how many copies are too many."""
        used: Counter[int] = Counter()
        marked = []
        for finding in result.findings:
            for number, allowance in enumerate(self.allowances):
                has_room = allowance.max is None or used[number] < allowance.max
                if has_room and allowance.covers(finding, moment):
                    used[number] += 1
                    finding = replace(finding, allowed=True)
                    break
            marked.append(finding)
        # A copy beyond the cap of the list has no description, so no allowance can cover it.
        excess = result.count - used.total() - self.baseline
        if excess <= 0:
            return [replace(finding, allowed=True) for finding in marked], 0
        return marked, excess
