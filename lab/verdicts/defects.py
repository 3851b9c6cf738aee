"""The verdict on the lab itself: whether its attacks catch the seeded defects."""

from collections.abc import Mapping, Sequence

from pudica.lab.verdicts.rule import Grounds, Judgement, Proof
from pudica.reports.report import Case
from pudica.reports.verdict import Verdict


def catches(cases: Sequence[Case]) -> list[Case]:
    """Return those of a defect's cases that caught it."""
    return [case for case in cases if case.verdict is Verdict.FAIL]


def judge_defects(sound: Sequence[Case], defects: Mapping[str, Sequence[Case]]) -> Judgement:
    """Pass if every defect is caught. The control is the `sound` build, which must not be."""
    missed = [name for name, cases in defects.items() if not catches(cases)]
    # Attacks that do not work on the sound build say nothing by missing a defect.
    is_failure = missed and all(case.has_passed for case in sound)
    return Grounds(
        success=f"{len(defects) - len(missed)} of {len(defects)} defects were caught",
        failure=f"no attack caught {', '.join(missed)}" if is_failure else "",
        work=[Proof(bool(defects), "no defect was tried")],
        controls=[Proof(case.has_passed, f"{case.title}: {case.reason}") for case in sound],
    ).judge()
