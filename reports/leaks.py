"""Findings, gathered into the kinds that a person would count as one."""

from collections import defaultdict
from dataclasses import dataclass

from pudica.reports.report import Case
from pudica.reports.text import counted
from pudica.reports.verdict import Verdict
from pudica.validators.findings import Finding, Problem
from pudica.validators.places import without_numbers


@dataclass(frozen=True)
class Leak:
    """Findings of one kind: the same thing, in the same form, at the same site."""

    findings: list[Finding]  # the longest first

    @property
    def first(self) -> Finding:
        """The longest finding, which stands for all."""
        return self.findings[0]

    @property
    def name(self) -> str:
        """What was found: the part, or else the secret."""
        return self.first.part or self.first.secret

    @property
    def identity(self) -> tuple[str, ...]:
        """What identifies it in another run, where a fresh key may match best in another form."""
        first = self.first
        name = self.name if first.problem is Problem.COPY else without_numbers(self.name)
        return first.problem, first.secret, name, first.key, first.site

    @property
    def what(self) -> str:
        """Its name and, for a copy, its length and form."""
        first = self.first
        if first.problem is not Problem.COPY:
            return self.name
        flipped = f", {counted(first.flipped_bits, 'flipped bit')}" if first.flipped_bits else ""
        return f"{self.name}: {counted(first.length, 'byte')}, {first.encoding}{flipped}"

    def __str__(self) -> str:
        more = len(self.findings) - 1
        where = f"; {self.first.where}" if self.first.where else ""
        others = f" (and {more:,} like it)" if more else ""
        return self.what + where + others


def leaks_of(case: Case) -> list[Leak]:
    """Return the case's leaks, the worst first: those that no policy allows, then the longest."""
    kinds: dict[tuple[object, ...], list[Finding]] = defaultdict(list)
    for finding in sorted(case.findings, key=lambda finding: (finding.allowed, -finding.length)):
        kinds[finding.allowed, finding.encoding, *Leak([finding]).identity].append(finding)
    return [Leak(findings) for findings in kinds.values()]


def failing_leaks(case: Case) -> list[Leak]:
    """Return the leaks that make the case fail. A control's are meant to be there."""
    leaks = leaks_of(case) if case.verdict is Verdict.FAIL else []
    return [leak for leak in leaks if not leak.first.allowed]
