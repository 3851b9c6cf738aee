"""The verdicts of `bench` and `profile`, which vouch for right answers and for no protection."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

from pudica.lab.verdicts.rule import Grounds, Judgement, Proof, Waived
from pudica.reports.text import listed

_NO_SEARCH = Waived("nothing is searched for; each answer is compared with a known one")


class Trend(StrEnum):
    """How a ratio stands against its baseline."""

    HELD = "held"
    REGRESSED = "regressed"
    UNCLEAR = "unclear"  # past the tolerance, but within the noise
    NOT_MEASURED = "not measured"


def judge_part(operations: int, failure: str, problem: str, remark: str) -> Judgement:
    """Judge one part of the benchmark, by the answers that it checked."""
    return Grounds(
        success=f"{operations:,} right answers{remark}",
        failure=failure,
        gaps=[problem] if problem else [],
        work=[Proof(operations > 0, "no operation succeeded")],
        controls=_NO_SEARCH,
    ).judge()


def judge_baseline(trends: Mapping[str, Trend], new: Sequence[str]) -> Judgement:
    """Judge a benchmark by the trend of each ratio of its baseline, which lacks the `new` ones."""

    def naming(trend: Trend) -> str:
        names = [name for name, each in trends.items() if each is trend]
        return f"{trend}: {'; '.join(names)}" if names else ""

    left = f"; not in the baseline: {listed(new, '; ', 3)}" if new else ""
    return Grounds(
        success=f"all {len(trends)} ratios held{left}",
        failure=naming(Trend.REGRESSED),
        gaps=[gap for gap in map(naming, (Trend.UNCLEAR, Trend.NOT_MEASURED)) if gap],
        work=[Proof(bool(trends), "the baseline has no ratio")],
        controls=_NO_SEARCH,
    ).judge()


def judge_profile(compared: int, wrong: int, doubts: Sequence[str]) -> Judgement:
    """Judge a profile, in which so many counts were `compared` with the service's own."""
    return Grounds(
        success="the counts agree with the service's own",
        failure=f"the service gave {wrong} wrong result(s)" if wrong else "",
        gaps=doubts,
        work=[Proof(compared > 0, "no count could be compared with the service's own")],
        controls=_NO_SEARCH,
    ).judge()
