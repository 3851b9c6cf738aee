"""The report as JUnit XML."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pudica.reports.causes import causes_in
from pudica.reports.caveats import caveats
from pudica.reports.headline import verdict_reason, verdict_title
from pudica.reports.leaks import failing_leaks
from pudica.reports.report import Case, Claim, Report
from pudica.reports.stacks import root_of
from pudica.reports.text import printable, shell_line
from pudica.reports.verdict import Verdict
from pudica.reports.wording import case_reason

SHOWN_CAUSES = SHOWN_LEAKS = 25
NOT_RUN = "not run: the target claims to resist this attack, but the run left it out"
TAGS = {Verdict.FAIL: "failure", Verdict.INCONCLUSIVE: "error", Verdict.SKIPPED: "skipped"}


def _explanation(case: Case, root: str) -> list[str]:
    lines = [f"evidence: {case.evidence}", f"controls caught: {', '.join(case.controls) or 'none'}"]
    causes = causes_in([case], root)
    for cause in causes[:SHOWN_CAUSES]:
        lines += ["", *cause.lines()]
    if hidden := len(causes[SHOWN_CAUSES:]):
        lines += ["", f"{hidden:,} more causes are in report.json."]
    leaks = failing_leaks(case)[:SHOWN_LEAKS]
    return [*lines, "", "Findings:", *map(str, leaks)] if leaks else lines


def _test(names: tuple[str, str], verdict: Verdict, message: str, lines: list[str]) -> Element:
    test = Element("testcase", classname=printable(names[0]), name=printable(names[1]))
    message = printable(message)
    if verdict in TAGS:
        body = SubElement(test, TAGS[verdict], message=message, type=verdict.value)
    else:
        body = SubElement(test, "system-out")
    body.text = "\n".join([message, *map(printable, lines)])
    return test


def to_junit(report: Report) -> str:
    """Return the report as JUnit XML, with a test for each case and each untested claim.

    The run's own verdict is a test too, as a run can fall short though no case does.
    """
    name = printable(f"pudica.{report.command}")
    suite = Element("testsuite", name=name)
    lines = caveats(report)
    if report.repeat:
        lines.append(shell_line(report.repeat))
    message = f"{verdict_title(report).lower()}: {verdict_reason(report)}"
    suite.append(_test((name, "verdict"), report.verdict, message, lines))
    seen: Counter[tuple[str, str]] = Counter()

    def names_of(case: Case | Claim) -> tuple[str, str]:
        # GitLab drops a test whose names repeat.
        seen[names := (printable(case.target), printable(case.attack))] += 1
        attack = f"{case.attack} ({seen[names]})" if seen[names] > 1 else case.attack
        return f"{name}.{case.target}", attack

    root_folder = root_of(report)
    for case in report.cases:
        message = f"{case.verdict}: {case_reason(case)}"
        test = _test(names_of(case), case.verdict, message, _explanation(case, root_folder))
        test.set("time", f"{case.seconds:.3f}")
        suite.append(test)
    # CI pages hide the output of a test that passed, but they count skipped ones.
    for claim in report.not_run:
        suite.append(_test(names_of(claim), Verdict.SKIPPED, NOT_RUN, []))
    totals = {
        "tests": str(len(suite)),
        "failures": str(len(suite.findall("*/failure"))),
        "errors": str(len(suite.findall("*/error"))),
        "time": f"{sum(case.seconds for case in report.cases):.3f}",
    }
    suite.attrib |= totals | {"skipped": str(len(suite.findall("*/skipped")))}
    root = Element("testsuites", totals)
    root.append(suite)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
