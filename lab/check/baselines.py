"""Learns a baseline over several checks, and holds a check against one."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pudica.lab.inputs.baseline_file import check_writable, load_baseline, save_baseline
from pudica.lab.inputs.scenario import Scenario
from pudica.lab.verdicts.baseline import (
    KnownCopies,
    KnownCopy,
    compare_case,
    doubts_of,
    is_crumb,
    unlisted_copies,
    with_baseline,
)
from pudica.reports.report import Case
from pudica.reports.text import counted, listed

QUIET_RUNS, MAX_RUNS = 4, 15

Check = Callable[[], list[Case]]  # one whole check, with fresh keys


class Gated(NamedTuple):
    """The cases as the baseline leaves them, and what the report should say of it."""

    cases: list[Case]
    notes: list[str]


# Takes each way of checking that must pass. If all do, the cases are those of the first.
Gate = Callable[[Sequence[Check]], Gated]


def gate_of(scenario: Scenario, progress: Callable[[str], None]) -> Gate | None:
    """Return what makes the checks, if the scenario has a baseline. A bad file is refused now."""
    if path := scenario.write_baseline:
        check_writable(path)
        return lambda ways: _learn(ways, path, progress)
    if scenario.baseline:
        known = load_baseline(scenario.baseline)
        return lambda ways: _hold(ways, known, progress)
    return None


def _is_sound(cases: Sequence[Case]) -> bool:
    """Whether the cases show all the copies that the program leaves."""
    return all(
        (case.has_passed or case.findings) and not (doubts_of(case) or unlisted_copies(case))
        for case in cases
    )


def _judged(cases: Sequence[Case], known: KnownCopies) -> list[Case]:
    return [with_baseline(case, compare_case(case, known).new) for case in cases]


def _learn(ways: Sequence[Check], path: Path, progress: Callable[[str], None]) -> Gated:
    """Check in each way until several runs in a row bring nothing new, and write all they found."""
    known: KnownCopies = Counter()
    shown: list[Case] = []
    runs, has_settled = 0, True
    for check in ways:
        quiet, last_run = 0, runs + MAX_RUNS
        while quiet < QUIET_RUNS and runs < last_run:
            runs += 1
            progress(f"run {runs} for the baseline")
            cases = check()
            missing = sum((compare_case(c, known).missing for c in cases), Counter[KnownCopy]())
            known += missing
            if not _is_sound(cases):
                refusal = f"No baseline was written: run {runs} is no basis for one."
                return Gated(_judged(cases, known), [refusal])
            quiet = 0 if missing else quiet + 1
        shown, has_settled = shown or cases, has_settled and quiet == QUIET_RUNS
    save_baseline(path, known)
    notes = [f"Wrote {path}: {counted(known.total(), 'copy', 'copies')}, from {runs} runs."]
    if not has_settled:
        notes.append(
            "The last runs still brought new copies, so this baseline will fail at times. "
            'Copies that depend on timing, as in "during", need an [[allow]].'
        )
    return Gated(_judged(shown, known), notes)


def _beyond_chance(check: Check, known: KnownCopies, progress: Callable[[str], None]) -> Gated:
    """Check, and return the cases that decide, not yet held against the baseline.

    A piece that is just too short to be seen becomes a finding when the byte beside it matches by
    chance. So if only such crumbs are new, a second check, with other keys, decides.
    """
    cases = check()
    new = [(finding, case) for case in cases for finding in compare_case(case, known).new]
    if not (new and all(is_crumb(*each) for each in new) and _is_sound(cases)):
        return Gated(cases, [])
    progress("checking again, as the new copies are short enough to be chance")
    crumbs = listed([f"{f.length} bytes of {f.part or f.secret}" for f, _ in new])
    note = f"A first run found only short new copies ({crumbs}); this is the second."
    return Gated(check(), [note])


def _hold(ways: Sequence[Check], known: KnownCopies, progress: Callable[[str], None]) -> Gated:
    """Check in each way until one does not pass. Only copies that the baseline lacks fail."""
    shown: list[Case] = []
    notes: list[str] = []
    used: KnownCopies = Counter()
    for check in ways:
        cases, remarks = _beyond_chance(check, known, progress)
        notes += remarks
        used |= sum((compare_case(case, known).used for case in cases), Counter[KnownCopy]())
        judged = _judged(cases, known)
        if not all(case.has_passed for case in judged):
            shown = judged
            break
        shown = shown or judged
    if _is_sound(cases):
        notes += [
            f"No longer in this run, and can leave the baseline: {kind}"
            + (f" ({count} of {known[kind]})" if known[kind] > 1 else "")
            + "."
            for kind, count in sorted((known - used).items())
        ]
    return Gated(shown, notes)
