"""The verdict rules. A pass has to be earned: every other path ends in something else."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pudica.attacks.base import MIN_OPERATIONS
from pudica.lab.run.outcome import Outcome
from pudica.reports.report import Verdict
from pudica.reports.text import byte_count
from pudica.validators.findings import summarise


class Control(NamedTuple):
    outcome: Outcome | None
    proofs: Sequence[str]  # a leak elsewhere would not show that the attack is aimed right

    def unproven(self) -> list[str]:
        leaked = self.outcome.leaked if self.outcome and not self.outcome.wrong_results else set()
        return [aim for aim in self.proofs if aim not in leaked]


def judge(
    outcome: Outcome, aims: Sequence[str], claimed: bool, controls: Mapping[str, Control]
) -> tuple[Verdict, str]:
    if outcome.wrong_results:
        return Verdict.FAIL, f"the target gave {outcome.wrong_results} wrong result(s)"
    if outcome.finding_count:
        found = [summarise(outcome.exposures)] if outcome.exposures else []
        places = [finding.where for finding in outcome.findings]
        if not outcome.breaches and places and all(at.startswith("register ") for at in places):
            found.append(f"only in registers, such as {places[0]}")
        found += [f"{first.part}: {first.where}" for first in outcome.breaches[:1]]
        return Verdict.FAIL if claimed else Verdict.EXPOSED, "; ".join(found)
    if doubt := _doubt(outcome, aims, claimed, controls):
        return Verdict.INCONCLUSIVE, doubt
    denials = "".join(f"; {aim}: {how}" for aim, how in outcome.denied.items())
    scanned = byte_count(outcome.bytes_scanned)
    tools = " and ".join(outcome.cross_checked)
    others = f"{tools} found nothing either" if tools else "no cross-check"
    clean = f"nothing in {scanned} over {outcome.operations} operations ({others})"
    if not outcome.bytes_scanned:  # it compares, and has nothing to search
        clean = f"no flaw in {outcome.operations} operations"
    extent = f"; {outcome.details['extent']}" if "extent" in outcome.details else ""
    return Verdict.PASS, clean + extent + denials


def _doubt(
    outcome: Outcome, aims: Sequence[str], claimed: bool, controls: Mapping[str, Control]
) -> str:
    if outcome.problems:
        return outcome.problems[0]
    if outcome.operations < MIN_OPERATIONS:
        return f"only {outcome.operations} of {MIN_OPERATIONS} operations were verified"
    if not claimed:
        return "this target claims no protection, yet the attack found nothing"
    for aim in aims:
        if not outcome.captured[aim] and aim not in outcome.denied:
            return f"the attack never captured {aim}"
    if not controls:
        return "the target has no control"
    for name, control in controls.items():
        if unproven := control.unproven():
            causes = control.outcome.problems[:1] if control.outcome else []
            return ": ".join([f"the control {name} did not leak through {unproven[0]}", *causes])
    return ""
