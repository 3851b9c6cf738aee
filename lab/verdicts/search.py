"""The verdict on searches of a user's dumps or program, where any finding needs an excuse."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pudica.lab.verdicts.policy import Policy
from pudica.lab.verdicts.rule import Grounds, Proof, Waived
from pudica.reports.report import Case
from pudica.reports.text import byte_count, counted
from pudica.reports.verdict import Verdict
from pudica.targets.host.evidence import Evidence
from pudica.validators.findings import (
    EMPTY_CAPTURE,
    MISSED_MARKER,
    Exposure,
    Finding,
    ScanResult,
    combine,
    summarise,
)
from pudica.validators.search.blocks import identity_of

LISTED_FINDINGS, LISTED_GAPS = 2000, 1000
MODEL_CONTROL = "unwiped-control"


@dataclass(frozen=True)
class SearchRules:
    """What the user accepts and demands of a search."""

    limits: str  # completes "A pass covers ..."
    policy: Policy = field(default_factory=Policy)
    require_complete: bool = False


def _unexcused(exposures: list[Exposure], findings: Sequence[Finding]) -> list[Exposure]:
    """Return the exposures of the secrets that the policy objects to, if the findings show them."""
    blamed = {identity_of(finding) for finding in findings if not finding.allowed}
    return [each for each in exposures if (each.secret, each.part, each.key) in blamed] or exposures


def judge_search(
    target: str,
    moment: str,
    results: Sequence[ScanResult],
    rules: SearchRules,
    problems: Sequence[str] = (),
) -> Case:
    """Judge the captures of one dump, or of one moment in a program's life."""
    findings: list[Finding] = []
    excess = 0
    for result in results:
        marked, too_many = rules.policy.apply(result, moment)
        findings += marked
        excess += too_many
    exposures = combine([exposure for result in results for exposure in result.exposures])
    gaps = sorted((gap for result in results for gap in result.gaps), key=lambda gap: gap.harmless)
    count, scanned = sum(r.count for r in results), sum(r.bytes_scanned for r in results)

    unseen = [*problems, *(result.damage for result in results if result.damage)]
    if rules.require_complete and gaps and not gaps[0].harmless:
        unseen.append(f"a complete capture was required, but it leaves out {gaps[0].reason}")
    copies = counted(count, "copy", "copies")
    beyond = f", {excess:,} more than the policy allows" if excess < count else ""
    found = f"{copies}, all allowed by the policy," if count else "nothing"
    blamed = _unexcused(exposures, findings)
    grounds = Grounds(
        success=f"{found} in {byte_count(scanned)}",
        failure=f"{summarise(blamed)} ({copies}{beyond})" if excess else "",
        gaps=unseen,
        work=[
            Proof(bool(results), "nothing was captured"),
            *(Proof(result.bytes_scanned > 0, EMPTY_CAPTURE) for result in results),
        ],
        controls=[Proof(result.marker_found, MISSED_MARKER) for result in results],
    )
    verdict, reason = grounds.judge()
    caught = bool(results) and all(result.marker_found for result in results)
    return Case(
        target,
        moment,
        verdict,
        Evidence.NATIVE,
        reason,
        bytes_scanned=scanned,
        findings=sorted(findings, key=lambda finding: finding.allowed)[:LISTED_FINDINGS],
        finding_count=count,
        exposures=exposures,
        gaps=gaps[:LISTED_GAPS],
        gap_count=len(gaps),
        controls=["planted marker"] if caught else [],
        limits=rules.limits,
        details={
            "captures": len(results),
            "formats": sorted({result.format for result in results}),
            "doubts": grounds.doubts()[:10],
        },
    )


def judge_crash(
    target: str,
    results: Sequence[ScanResult],
    rules: SearchRules,
    problems: Sequence[str],
    refused_dumps: bool,
) -> Case:
    """Judge what a crash would give, which is nothing if every process has `refused_dumps`."""
    if results or problems or not refused_dumps:
        # A crash is meant to leave things out.
        return judge_search(
            target, "crash", results, replace(rules, require_complete=False), problems
        )
    no_core = Waived("there is no core to search; the program's other moments are searched")
    success = "the program makes itself not dumpable, so a crash leaves no core"
    verdict, reason = Grounds(success=success, work=no_core, controls=no_core).judge()
    return Case(target, "crash", verdict, Evidence.NATIVE, reason, limits=rules.limits)


def with_model_control(case: Case, control: Case) -> Case:
    """Judge a pass under the model again: it needs a transaction without its wipe to leak there."""
    if not case.has_passed:
        return case
    caught = control.verdict is Verdict.FAIL and control.evidence is Evidence.MODEL
    missed = f"a transaction without its wipe did not leak under the model: {control.reason}"
    verdict, reason = Grounds(
        success=case.reason,
        work=Waived("its pass has shown that"),
        controls=[Proof(caught, missed)],
    ).judge()
    controls = [*case.controls, MODEL_CONTROL] if caught else case.controls
    return replace(case, verdict=verdict, reason=reason, controls=controls)
