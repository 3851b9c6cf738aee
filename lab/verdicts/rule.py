"""The one rule: a pass needs a caught control, work done, and no unnamed gap.

No other code makes a pass. Each command states its grounds in these terms, and gets its verdict.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pudica.reports.verdict import Verdict


class Judgement(NamedTuple):
    """A verdict, and its reason in words."""

    verdict: Verdict
    reason: str


class Proof(NamedTuple):
    """Something that a pass needs, and the reason to give if it is missing."""

    holds: bool
    otherwise: str


@dataclass(frozen=True)
class Waived:
    """Stands for proofs that do not apply. An empty list would count as missing ones."""

    because: str


@dataclass(frozen=True, kw_only=True)
class Grounds:
    """All that a verdict rests on. Of several doubts, the first is given as the reason."""

    success: str  # the reason, if it passes
    failure: str = ""  # what was found, if anything was; no doubt outweighs it
    gaps: Sequence[str] = ()  # whatever was lost or left out, and is not among the named limits
    work: Sequence[Proof] | Waived  # that the target worked, and that the attack reached it
    controls: Sequence[Proof] | Waived  # that the same means caught a known leak

    def doubts(self) -> list[str]:
        """Return all that keeps finding nothing from being a pass."""
        work = _unproven(self.work, "no work was done")
        return [*self.gaps, *work, *_unproven(self.controls, "the target has no control")]

    def judge(self) -> Judgement:
        """Apply the rule."""
        if self.failure:
            return failed(self.failure)
        if doubts := self.doubts():
            return inconclusive(doubts[0])
        return Judgement(Verdict.PASS, self.success)


def _unproven(proofs: Sequence[Proof] | Waived, if_none: str) -> list[str]:
    if isinstance(proofs, Waived):
        return []
    return [proof.otherwise for proof in proofs if not proof.holds] if proofs else [if_none]


def failed(reason: str) -> Judgement:
    return Judgement(Verdict.FAIL, reason)


def inconclusive(reason: str) -> Judgement:
    return Judgement(Verdict.INCONCLUSIVE, reason)


def skipped(lacking: str) -> Judgement:
    """Return the verdict on what this machine cannot run. `lacking` names the fix."""
    return Judgement(Verdict.SKIPPED, lacking)
