"""Learns a baseline over several checks, and holds a check against one."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pudica.lab.inputs.baseline_file import check_writable, load_baseline, save_baseline
from pudica.lab.inputs.scenario import Scenario
from pudica.lab.verdicts.baseline import (
    CRUMB,
    KnownCopies,
    KnownCopy,
    compare_case,
    doubts_of,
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


def gate_of(scenario: Scenario, progress: Callable[[str], None]) -> Callable[[Check], Gated] | None:
    """Return what makes the checks, if the scenario has a baseline. A bad file is refused now."""
    if path := scenario.write_baseline:
        check_writable(path)
        return lambda check: _learn(check, path, progress)
    if scenario.baseline:
        known = load_baseline(scenario.baseline)
        return lambda check: _hold(check, known, progress)
    return None


def _is_sound(cases: Sequence[Case]) -> bool:
    """Whether the cases show all the copies that the program leaves."""
    return all(
        (case.has_passed or case.findings) and not (doubts_of(case) or unlisted_copies(case))
        for case in cases
    )


def _judged(cases: Sequence[Case], known: KnownCopies) -> list[Case]:
    return [with_baseline(case, compare_case(case, known).new) for case in cases]


def _learn(check: Check, path: Path, progress: Callable[[str], None]) -> Gated:
    """Check until several runs in a row bring nothing new, and write all that they found."""
    known: KnownCopies = Counter()
    runs = quiet = 0
    while quiet < QUIET_RUNS and runs < MAX_RUNS:
        runs += 1
        progress(f"run {runs} for the baseline")
        cases = check()
        missing = sum((compare_case(case, known).missing for case in cases), Counter[KnownCopy]())
        known += missing
        if not _is_sound(cases):
            return Gated(
                _judged(cases, known), [f"No baseline was written: run {runs} is no basis for one."]
            )
        quiet = 0 if missing else quiet + 1
    save_baseline(path, known)
    notes = [f"Wrote {path}: {counted(known.total(), 'copy', 'copies')}, from {runs} runs."]
    if quiet < QUIET_RUNS:
        notes.append(
            "The last runs still brought new copies, so this baseline will fail at times. "
            'Copies that depend on timing, as in "during", need an [[allow]].'
        )
    return Gated(_judged(cases, known), notes)


def _hold(check: Check, known: KnownCopies, progress: Callable[[str], None]) -> Gated:
    """Check, and fail only on copies that the baseline lacks.

    A piece that is just too short to be seen becomes a finding when the byte beside it matches by
    chance. So if only such crumbs are new, a second check, with other keys, decides.
    """
    cases, notes = check(), []
    new = [finding for case in cases for finding in compare_case(case, known).new]
    if new and all(finding.length <= CRUMB for finding in new) and _is_sound(cases):
        progress("checking again, as the new copies are short enough to be chance")
        crumbs = listed([f"{f.length} bytes of {f.part or f.secret}" for f in new])
        notes.append(f"A first run found only short new copies ({crumbs}); this is the second.")
        cases = check()
    used = sum((compare_case(case, known).used for case in cases), Counter[KnownCopy]())
    if _is_sound(cases):
        notes += [
            f"No longer in this run, and can leave the baseline: {kind}"
            + (f" ({count} of {known[kind]})" if known[kind] > 1 else "")
            + "."
            for kind, count in sorted((known - used).items())
        ]
    return Gated(_judged(cases, known), notes)
