"""The entry point of --explain: gives the findings of one run their stacks."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from pudica.lab.check.capture.revealing import revealing
from pudica.lab.check.explain import reasons
from pudica.lab.check.explain.copies import FindingId, copies_of, why_unwatchable
from pudica.lab.check.explain.own_code import own_frame, source_line
from pudica.lab.check.explain.reasons import ONLY_RANDOMISED
from pudica.lab.check.explain.reruns import Original, Reruns
from pudica.lab.check.explain.sightings import Explanation
from pudica.lab.check.runs import CheckInputs
from pudica.lab.inputs.passphrases import key_password
from pudica.reports.report import Case
from pudica.targets.unwinding.requirements import explain_lacks, fixed_addresses
from pudica.targets.unwinding.unwinder import Unwinder
from pudica.validators.errors import InputError, PudicaError
from pudica.validators.findings import Finding
from pudica.validators.places import Frame

__all__ = ["ONLY_RANDOMISED", "Original", "explain", "explain_lacks", "repeatable", "unexplained"]

MAX_LINE = 200
# Or Python would order its sets anew, and a rerun would load the bytecode that the first run wrote.
STEADY_PYTHON = {"PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1"}


@contextmanager
def repeatable(inputs: CheckInputs) -> Iterator[CheckInputs]:
    """Yield the inputs for runs, within the block, whose addresses repeat.

    Their random numbers stay random: a nonce that came twice would give the key away.
    """
    added = {name: value for name, value in STEADY_PYTHON.items() if name not in os.environ}
    scenario = replace(inputs.scenario, env={**added, **inputs.scenario.env})
    with fixed_addresses():
        yield replace(inputs, scenario=scenario)


def explain(cases: Sequence[Case], original: Original) -> list[Case]:
    """Return the cases of a run with their findings explained, and their verdicts as they were.

    That run, and this call, must both be within `repeatable`.
    """
    copies, problem = copies_of(cases, original.searches.found), ""
    with closing(Unwinder()) as unwinder:
        reruns = Reruns(original, copies, unwinder)
        try:
            if copies:
                reruns.run()
        except (OSError, PudicaError) as error:
            # Its own message may name a file, and so hold a key.
            cause = error.strerror if isinstance(error, OSError) else "the program did not start"
            problem = f"a rerun could not be made: {cause}"
    answers: dict[FindingId, Explanation] = {}
    for copy, each in reruns.explained.items():
        answers.update(zip(copy.ids, each, strict=True))

    def explained(identity: FindingId, finding: Finding) -> Finding:
        if not (answer := answers.get(identity)):
            return replace(finding, unexplained=why_unwatchable(finding) or reasons.NO_ADDRESS)
        own = own_frame((answer.written_by, answer.freed_by), reruns.programs)
        why = (problem if answer.unexplained == reasons.OVER_BUDGET else "") or answer.unexplained
        return replace(
            finding,
            written_by=answer.written_by,
            freed_by=answer.freed_by,
            own_frame=own,
            unexplained="" if answer.written_by else why or reasons.NO_STACK,
        )

    findings = [
        [explained((case_number, number), each) for number, each in enumerate(case.findings)]
        for case_number, case in enumerate(cases)
    ]
    shown = _fit_to_show([each for listed in findings for each in listed], original)
    return [
        _summed_up(case, [shown[each] for each in listed], reruns.count, problem)
        for case, listed in zip(cases, findings, strict=True)
    ]


def unexplained(cases: Sequence[Case], why: str) -> list[Case]:
    """Return the cases, with one reason why none of their findings is explained."""
    return [
        _summed_up(case, [replace(each, unexplained=why) for each in case.findings], 0, why)
        for case in cases
    ]


def _summed_up(case: Case, findings: list[Finding], reruns: int, problem: str) -> Case:
    summary: dict[str, object] = {
        "reruns": reruns,
        "copies": case.finding_count,
        "explained": sum(bool(finding.written_by) for finding in findings),
    }
    summary |= {"problem": problem} if problem and findings else {}
    return replace(case, findings=findings, details=case.details | {"explain": summary})


def _secret_values(inputs: CheckInputs) -> list[bytes]:
    values = [secret.value for key in inputs.keys for secret in key.secrets]
    # The line that opens an encrypted key is a likely place for its password.
    if (path := inputs.scenario.password_file) and path.is_file():
        with suppress(InputError):
            values.append(key_password(path, ""))
    return values


def _fit_to_show(findings: Sequence[Finding], original: Original) -> Mapping[Finding, Finding]:
    """Return each finding with its source line, and without any name or line that holds a key."""
    frames = {frame for each in findings for frame in (*each.written_by, *each.freed_by)}
    lines = {own: source_line(own) for own in {each.own_frame for each in findings} if own}
    texts = {text for f in frames for text in (f.function, f.file, f.module) if text}
    values = _secret_values(original.inputs)
    searches, work = original.searches, str(original.inputs.work.resolve())
    secret = revealing([*texts, *lines.values()], values, searches.scanner) if frames else set()

    def text_of(text: str | None) -> str | None:
        # The folder has another name in each check.
        return None if not text or text in secret else text.replace(work, "{dir}")

    shown = {
        each: Frame(text_of(each.function), text_of(each.file), each.line, text_of(each.module))
        for each in frames
    }
    safe = {
        own: "".join(filter(str.isprintable, text.expandtabs(1))) for own, text in lines.items()
    }
    return {
        each: replace(
            each,
            written_by=tuple(shown[frame] for frame in each.written_by),
            freed_by=tuple(shown[frame] for frame in each.freed_by),
            own_frame=(own := each.own_frame) and shown[own],
            source_line=safe[own][:MAX_LINE] if own and lines[own] not in secret else "",
        )
        for each in findings
    }
