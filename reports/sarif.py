"""The report as SARIF 2.1.0, within what GitHub's code scanning takes."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from pudica.reports.advice import Advice, advice_for
from pudica.reports.causes import LeakCause, causes_of, entry_of
from pudica.reports.headline import verdict_line
from pudica.reports.leaks import failing_leaks
from pudica.reports.report import Case, Report
from pudica.reports.stacks import frame_words, is_explained, module_name, relative
from pudica.reports.text import printable, shell_line
from pudica.reports.verdict import Verdict
from pudica.validators.places import Frame

SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
MAX_RESULTS, MAX_TEXT = 1000, 400  # GitHub refuses a file over 10 MB
MAX_CAUSE_TEXT, MAX_FRAMES, MAX_STACK_BYTES = 800, 64, 1 << 20
FAILED = Advice(
    "failed",
    "The run failed",
    "The message names the cause, such as a wrong result. report.html has the details.",
)
INCONCLUSIVE = Advice(
    "inconclusive",
    "The run proves nothing",
    "Remove the cause that the message names, and run it again. This is not a pass.",
    4.0,
)
_RULES = {Verdict.FAIL: FAILED, Verdict.INCONCLUSIVE: INCONCLUSIVE}


class _Result(NamedTuple):
    rule: Advice
    text: str
    file: str
    identity: tuple[str, ...]
    line: int = 1
    cause: LeakCause | None = None


def _message(text: str, most: int = MAX_TEXT) -> dict[str, str]:
    """Return the text as a message, shortened and escaped.

    In SARIF, braces make placeholders, and brackets make links.
    """
    text = printable(text)
    text = text if len(text) <= most else text[:most] + "..."
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}


def _file_of(report: Report, case: Case | None) -> str:
    """Return the file to blame: the scenario, dump or test, or else the target's name.

    GitHub wants a file for every result.
    """
    scenarios = [path for option, path in pairwise(report.repeat) if option == "--scenario"]
    if scenarios or case is None:
        return scenarios[0] if scenarios else "pudica"
    return case.target.partition("::")[0] if report.command == "pytest" else case.target


def _uri(file: str) -> str:
    encoded = quote(str(Path(file or "pudica")).encode(errors="backslashreplace")[-MAX_TEXT:])
    return f"file://{encoded}" if encoded.startswith("/") else encoded


def _explained(report: Report) -> Iterator[_Result]:
    """Yield one result for each cause that `--explain` has named, however many copies it left.

    Its identity has the line's text and not its number, so an alert follows the line as it moves.
    """
    seen: Counter[tuple[str, ...]] = Counter()
    causes = [cause for cause in causes_of(report) if cause.is_explained]
    # Twins are numbered from the top of the file, not by the lengths of their copies.
    for cause in sorted(causes, key=lambda c: (c.remedy.owner, _own_frame(c).line or 0)):
        own, case = _own_frame(cause), cause.cases[0]
        file = relative(own.file, cause.root) if own.file else _file_of(report, case)
        code = own.function or module_name(entry_of(cause.first))
        seen[
            identity := (case.target, cause.remedy.name, Path(file).name, code, cause.source_line)
        ] += 1
        text = f"{cause.title}. Fix: {cause.remedy.fix} Found: {cause.copies} ({case.evidence})."
        line = max(own.line or 1, 1) if own.file else 1
        yield _Result(
            advice_for(cause.first), text, file, (*identity, str(seen[identity])), line, cause
        )


def _own_frame(cause: LeakCause) -> Frame:
    return cause.first.own_frame or Frame()


def _results(report: Report) -> Iterator[_Result]:
    yield from _explained(report)
    for case in report.cases:
        file, names = _file_of(report, case), (case.target, case.attack)
        others = [finding for finding in case.findings if not is_explained(finding)]
        for leak in failing_leaks(replace(case, findings=others)):
            lines = [frame for frame in leak.first.written_by if frame.file and frame.line]
            source = lines[0] if lines and not report.is_search else None
            yield _Result(
                advice_for(leak.first),
                f"{case.title} ({case.evidence}): {leak}",
                f"native/{source.file}" if source else file,
                (*names, leak.first.encoding, *leak.identity),
                (source.line or 1) if source else 1,
            )
        if case.verdict in _RULES and not failing_leaks(case):
            yield _Result(_RULES[case.verdict], f"{case.title}: {case.reason}", file, names)


def _rule(advice: Advice) -> dict[str, Any]:
    return {
        "id": advice.name,
        "shortDescription": {"text": advice.title},
        "fullDescription": {"text": advice.fix},
        "help": {"text": advice.fix},
        "properties": {"tags": ["security"], "security-severity": str(advice.severity)},
    }


def _frame(frame: Frame, root: str) -> dict[str, Any]:
    location: dict[str, Any] = {"message": _message(frame_words(frame, root))}
    if frame.file:
        place: dict[str, Any] = {"artifactLocation": {"uri": _uri(relative(frame.file, root))}}
        if frame.line and frame.line > 0:
            place["region"] = {"startLine": frame.line}
        location["physicalLocation"] = place
    module = printable(module_name(frame))[:MAX_TEXT]
    return {"location": location} | ({"module": module} if module else {})


def _stacks(cause: LeakCause) -> list[dict[str, Any]]:
    """Return the stacks of the cause's longest copy."""
    both = {"Written by": cause.first.written_by, "Freed by": cause.first.freed_by}
    return [
        {
            "message": {"text": heading},
            "frames": [_frame(f, cause.root) for f in stack[:MAX_FRAMES]],
        }
        for heading, stack in both.items()
        if stack
    ]


def _with_stacks(results: list[_Result]) -> Iterator[dict[str, Any]]:
    """Yield the results as JSON, the first ones with their stacks, while there is room."""
    room = MAX_STACK_BYTES
    for result in results:
        stacks = _stacks(result.cause) if result.cause and room > 0 else []
        room -= len(json.dumps(stacks, indent=2))
        yield _result(result) | ({"stacks": stacks} if stacks else {})


def _result(result: _Result) -> dict[str, Any]:
    place = {"artifactLocation": {"uri": _uri(result.file)}, "region": {"startLine": result.line}}
    digest = hashlib.sha256(json.dumps(result.identity).encode()).hexdigest()[:32]
    return {
        "ruleId": result.rule.name,
        "level": "error",
        "message": _message(result.text, MAX_CAUSE_TEXT if result.cause else MAX_TEXT),
        "locations": [{"physicalLocation": place}],
        # The only fingerprint by which GitHub follows an alert from run to run.
        "partialFingerprints": {"primaryLocationLineHash": digest},
    }


def to_sarif(report: Report) -> str:
    """Return the report as SARIF, with a result for each leak or other cause against a pass.

    What the controls leak raises no alert. Only a pass has no results.
    """
    results = list(_results(report)) if report.verdict is not Verdict.PASS else []
    cause = report.reason
    if results[MAX_RESULTS:]:
        cause += f"; {len(results) - MAX_RESULTS:,} more results are only in report.json"
    unexplained = not results or not report.complete or results[MAX_RESULTS:]
    results = results[:MAX_RESULTS]
    if report.verdict in _RULES and unexplained:
        results.append(_Result(_RULES[report.verdict], cause, _file_of(report, None), ()))
    driver = {
        "name": "Pudica",
        "version": printable(report.versions.get("pudica", "unknown")),
        "rules": [*map(_rule, dict.fromkeys(result.rule for result in results))],
    }
    invocation = {"executionSuccessful": report.complete, "commandLine": shell_line(report.repeat)}
    if report.is_partial_pass:
        warning = {"level": "warning", "message": _message(verdict_line(report))}
        invocation["toolExecutionNotifications"] = [warning]
    run = {
        "tool": {"driver": driver},
        "invocations": [invocation],
        "results": [*_with_stacks(results)],
        "properties": {
            "verdict": report.verdict,
            "reason": printable(report.reason),
            "headline": printable(verdict_line(report)),
        },
    }
    return json.dumps({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"
