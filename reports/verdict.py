"""The verdicts. Reports show them; only `lab/verdicts/` decides them."""

from enum import StrEnum


class Verdict(StrEnum):
    """How a case or a run came out. Only a case can be `exposed` or `skipped`."""

    PASS = "pass"
    FAIL = "fail"
    EXPOSED = "exposed"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"


WORST_FIRST = [Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.SKIPPED, Verdict.PASS, Verdict.EXPOSED]
