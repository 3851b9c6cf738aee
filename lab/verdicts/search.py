"""The verdict on searches of a user's dumps or program, where any finding needs an excuse."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pudica.lab.verdicts.policy import Policy
from pudica.reports.report import Case, Verdict
from pudica.reports.text import byte_count, counted
from pudica.targets.host.evidence import Evidence
from pudica.validators.findings import Finding, ScanResult, combine, summarise

LISTED_FINDINGS, LISTED_GAPS = 2000, 1000


@dataclass(frozen=True)
class SearchRules:
    limits: str  # completes "A pass covers ..."
    policy: Policy = field(default_factory=Policy)
    require_complete: bool = False


def judge_search(
    target: str,
    moment: str,
    results: Sequence[ScanResult],
    rules: SearchRules,
    problems: Sequence[str] = (),
) -> Case:
    findings: list[Finding] = []
    excess = 0
    for result in results:
        marked, too_many = rules.policy.apply(result, moment)
        findings += marked
        excess += too_many
    exposures = combine([exposure for result in results for exposure in result.exposures])
    gaps = sorted((gap for result in results for gap in result.gaps), key=lambda gap: gap.harmless)
    count, scanned = sum(r.count for r in results), sum(r.bytes_scanned for r in results)

    doubts = [*problems, *(result.flaw for result in results if result.flaw)]
    if not results:
        doubts.append("nothing was captured")
    if rules.require_complete and gaps and not gaps[0].harmless:
        doubts.append(f"a complete capture was required, but it leaves out {gaps[0].reason}")
    copies = counted(count, "copy", "copies")
    if excess:
        beyond = f", {excess:,} more than the policy allows" if excess < count else ""
        verdict, reason = Verdict.FAIL, f"{summarise(exposures)} ({copies}{beyond})"
    elif doubts:
        verdict, reason = Verdict.INCONCLUSIVE, doubts[0]
    else:
        found = f"{copies}, all allowed by the policy," if count else "nothing"
        verdict, reason = Verdict.PASS, f"{found} in {byte_count(scanned)}"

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
        controls=["planted marker"] * caught,
        limits=rules.limits,
        details={
            "captures": len(results),
            "formats": sorted({result.format for result in results}),
            "doubts": doubts[:10],
        },
    )
