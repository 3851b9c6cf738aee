"""The report as SARIF 2.1.0, within what GitHub's code scanning takes."""

import hashlib
import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from pudica.reports.advice import Advice, advice_for
from pudica.reports.headline import verdict_line
from pudica.reports.leaks import failing_leaks
from pudica.reports.report import Case, Report
from pudica.reports.text import printable, shell_line
from pudica.reports.verdict import Verdict

SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
MAX_RESULTS, MAX_TEXT = 1000, 400  # GitHub refuses a file over 10 MB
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


def _message(text: str) -> dict[str, str]:
    """Return the text as a message, shortened and escaped.

    In SARIF, braces make placeholders, and brackets make links.
    """
    text = printable(text)
    text = text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + "..."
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


def _results(report: Report) -> Iterator[_Result]:
    for case in report.cases:
        file, names = _file_of(report, case), (case.target, case.attack)
        for leak in (leaks := failing_leaks(case)):
            lines = [frame for frame in leak.first.written_by if frame.file and frame.line]
            source = lines[0] if lines and not report.is_search else None
            yield _Result(
                advice_for(leak.first),
                f"{case.title} ({case.evidence}): {leak}",
                f"native/{source.file}" if source else file,
                (*names, leak.first.encoding, *leak.identity),
                (source.line or 1) if source else 1,
            )
        if case.verdict in _RULES and not leaks:
            yield _Result(_RULES[case.verdict], f"{case.title}: {case.reason}", file, names)


def _rule(advice: Advice) -> dict[str, Any]:
    return {
        "id": advice.name,
        "shortDescription": {"text": advice.title},
        "fullDescription": {"text": advice.fix},
        "help": {"text": advice.fix},
        "properties": {"tags": ["security"], "security-severity": str(advice.severity)},
    }


def _result(result: _Result) -> dict[str, Any]:
    place = {"artifactLocation": {"uri": _uri(result.file)}, "region": {"startLine": result.line}}
    digest = hashlib.sha256(json.dumps(result.identity).encode()).hexdigest()[:32]
    return {
        "ruleId": result.rule.name,
        "level": "error",
        "message": _message(result.text),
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
        "results": [*map(_result, results)],
        "properties": {
            "verdict": report.verdict,
            "reason": printable(report.reason),
            "headline": printable(verdict_line(report)),
        },
    }
    return json.dumps({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"
