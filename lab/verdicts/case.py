"""The verdict on one attack on one target."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pudica.attacks.base import MIN_OPERATIONS
from pudica.lab.verdicts.rule import Grounds, Judgement, Proof, failed
from pudica.reports.text import byte_count
from pudica.reports.verdict import Verdict
from pudica.validators.findings import Exposure, Finding, summarise
from pudica.validators.places import Region


@dataclass
class CaseFacts:
    """What the judge needs to know of an attack that has ended."""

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
    details: dict[str, object] = field(default_factory=dict)

    @property
    def finding_count(self) -> int:
        """The number of breaches and copies, whether listed or not."""
        return len(self.breaches) + sum(exposure.copies for exposure in self.exposures)


class Control(NamedTuple):
    """The same attack on a build that must leak."""

    facts: CaseFacts | None  # None if it has not run
    proofs: Sequence[str]  # a leak elsewhere would not show that the attack is aimed right
    is_waiting: bool = False  # for its turn, in a run that is under way

    def unproven(self) -> list[str]:
        """Return the aims through which it should have leaked, and did not."""
        leaked = self.facts.leaked if self.facts and not self.facts.wrong_results else set()
        return [aim for aim in self.proofs if aim not in leaked]


def judge_case(
    facts: CaseFacts, aims: Sequence[str], claimed: bool, controls: Mapping[str, Control]
) -> Judgement:
    """Judge an attack. A leak is only `exposed`, unless the target `claimed` to resist it."""
    if facts.wrong_results:
        return failed(f"the target gave {facts.wrong_results} wrong result(s)")
    if facts.finding_count and not claimed:
        return Judgement(Verdict.EXPOSED, _what_leaked(facts))
    too_few = f"only {facts.operations} of {MIN_OPERATIONS} operations were verified"
    reached = {*+facts.captured, *facts.denied}
    return Grounds(
        success=_what_was_searched(facts),
        failure=_what_leaked(facts) if facts.finding_count else "",
        gaps=facts.problems,
        work=[
            Proof(facts.operations >= MIN_OPERATIONS, too_few),
            Proof(claimed, "this target claims no protection, yet the attack found nothing"),
            *(Proof(aim in reached, f"the attack never captured {aim}") for aim in aims),
        ],
        controls=[_was_caught(name, control) for name, control in controls.items()],
    ).judge()


def _was_caught(name: str, control: Control) -> Proof:
    if not (unproven := control.unproven()):
        return Proof(True, "")
    if control.is_waiting:
        return Proof(False, f"nothing was found, but the control {name} has not run")
    causes = control.facts.problems[:1] if control.facts else []
    return Proof(
        False, ": ".join([f"the control {name} did not leak through {unproven[0]}", *causes])
    )


def _what_leaked(facts: CaseFacts) -> str:
    found = [summarise(facts.exposures)] if facts.exposures else []
    if not facts.breaches and {finding.region for finding in facts.findings} == {Region.REGISTER}:
        found.append(f"only in registers, such as {facts.findings[0].where}")
    found += [f"{first.part}: {first.where}" for first in facts.breaches[:1]]
    return "; ".join(found)


def _what_was_searched(facts: CaseFacts) -> str:
    tools = " and ".join(facts.cross_checked)
    others = f"{tools} found nothing either" if tools else "no cross-check"
    scanned = byte_count(facts.bytes_scanned)
    clean = f"nothing in {scanned} over {facts.operations} operations ({others})"
    if not facts.bytes_scanned:  # it compares, and has nothing to search
        clean = f"no flaw in {facts.operations} operations"
    extent = f"; {facts.details['extent']}" if "extent" in facts.details else ""
    return clean + extent + "".join(f"; {aim}: {how}" for aim, how in facts.denied.items())
