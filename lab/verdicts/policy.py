"""Which copies of a key the user accepts, so that only a new leak fails."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from pudica.validators.findings import Finding, ScanResult
from pudica.validators.search.blocks import identity_of

SESSION_SECRET = "session"  # the name of all that --session-secrets searches for


def _matches(patterns: Sequence[str], text: str | None) -> bool:
    """Whether any pattern matches the text. What is unknown matches none, not even "*"."""
    return text is not None and any(text == each or fnmatchcase(text, each) for each in patterns)


@dataclass(frozen=True)
class Allowance:
    """One kind of copy that the user accepts: an [[allow]] of a scenario.

    Each field but `max` lists names or patterns, of which one must match; an empty list matches
    anything.
    """

    when: Sequence[str] = ()
    secret: Sequence[str] = ()
    encoding: Sequence[str] = ()
    where: Sequence[str] = ()
    max: int | None = None  # copies in any one capture
    region: Sequence[str] = ()
    symbol: Sequence[str] = ()

    def covers(self, finding: Finding, moment: str) -> bool:
        """Whether the finding, at this moment, matches the patterns. `max` is not looked at."""
        if self.when and moment not in self.when:  # no patterns: a step's name may look like one
            return False
        # A server must be allowed its own key. That must not excuse the secrets of past sessions.
        if finding.secret == SESSION_SECRET and not self.secret:
            return False
        tests = (
            (self.secret, finding.secret),
            (self.encoding, finding.encoding),
            (self.region, finding.region),
            (self.symbol, finding.symbol),
            (self.where, finding.where),
        )
        return all(not patterns or _matches(patterns, text) for patterns, text in tests)


@dataclass(frozen=True)
class Policy:
    """All the copies that the user accepts. By default there are none."""

    allowances: Sequence[Allowance] = ()
    baseline: int = 0  # further copies that any one capture may hold

    def apply(self, result: ScanResult, moment: str) -> tuple[list[Finding], int]:
        """Return the findings, marked as allowed or not, and how many copies are too many."""
        used: Counter[int] = Counter()

        def cover(finding: Finding, copies: int) -> int:
            """Charge copies to allowances, and return how many are left over."""
            for number, allowance in enumerate(self.allowances):
                if copies and allowance.covers(finding, moment):
                    room = copies if allowance.max is None else allowance.max - used[number]
                    used[number] += min(copies, room)
                    copies -= min(copies, room)
            return copies

        marked = [replace(finding, allowed=not cover(finding, 1)) for finding in result.findings]
        listed = Counter(map(identity_of, result.findings))
        for each in result.exposures:
            # Copies past the cap of the list have no encoding or place, so few patterns match.
            unlisted = each.copies - listed[each.secret, each.part, each.key]
            cover(Finding(each.secret, "", 0, 0), unlisted)
        excess = result.count - used.total() - self.baseline
        if excess <= 0:
            return [replace(finding, allowed=True) for finding in marked], 0
        return marked, excess
