"""The rule for a pass, and that each command's grounds are held to it."""

from collections import Counter
from dataclasses import replace

import pytest

from pudica.lab.run.outcome import Outcome
from pudica.lab.verdicts.case import Control, judge_case
from pudica.lab.verdicts.defects import judge_defects
from pudica.lab.verdicts.measurements import judge_part, judge_profile
from pudica.lab.verdicts.merging import merge, neutral_part, part_for_ended_test
from pudica.lab.verdicts.rule import Grounds, Proof, Waived
from pudica.lab.verdicts.run import judge_run
from pudica.lab.verdicts.search import SearchRules, judge_crash, judge_search
from pudica.reports.report import Case
from pudica.reports.verdict import Verdict
from pudica.targets.host.evidence import Evidence
from pudica.validators.capture import Gap
from pudica.validators.findings import Exposure, ScanResult

HOLDS = Proof(True, "")
EARNED = Grounds(success="clean", work=[HOLDS], controls=[HOLDS])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, ("pass", "clean")),
        ({"controls": [HOLDS, Proof(False, "missed")]}, ("inconclusive", "missed")),
        ({"controls": []}, ("inconclusive", "the target has no control")),
        ({"controls": Waived("it has none")}, ("pass", "clean")),
        ({"work": [HOLDS, Proof(False, "idle")]}, ("inconclusive", "idle")),
        ({"work": []}, ("inconclusive", "no work was done")),
        ({"gaps": ["cut"], "work": []}, ("inconclusive", "cut")),
        ({"gaps": [""]}, ("inconclusive", "")),
        ({"failure": "leak", "gaps": ["cut"], "work": [], "controls": []}, ("fail", "leak")),
    ],
)
def test_the_rule(change, expected):
    assert replace(EARNED, **change).judge() == expected


CLEAN = ScanResult("core", "raw", 100, marker_found=True)
COMPLETE = SearchRules("", require_complete=True)


@pytest.mark.parametrize(
    ("change", "verdict", "reason"),
    [
        ({}, "pass", "nothing in 100 bytes"),
        ({"marker_found": False}, "inconclusive", "the search missed its planted marker"),
        ({"bytes_scanned": 0}, "inconclusive", "the capture is empty"),
        ({"damage": "cut", "bytes_scanned": 0}, "inconclusive", "cut"),
        ({"gaps": [Gap("x", harmless=True)]}, "pass", "nothing in 100 bytes"),
        (
            {"gaps": [Gap("x")]},
            "inconclusive",
            "a complete capture was required, but it leaves out x",
        ),
        (
            {"damage": "cut", "exposures": [Exposure("p", "", "", 1, 1, True)]},
            "fail",
            "all of p: the key is broken (1 copy)",
        ),
    ],
)
def test_a_search(change, verdict, reason):
    case = judge_search("t", "scan", [replace(CLEAN, **change)], COMPLETE)
    assert (case.verdict, case.reason) == (verdict, reason)


@pytest.mark.parametrize(
    ("results", "problems", "refused_dumps", "verdict"),
    [
        ([], [], True, "pass"),
        ([], [], False, "inconclusive"),
        ([], ["it never used its key"], True, "inconclusive"),
        ([replace(CLEAN, marker_found=False)], [], True, "inconclusive"),
        ([replace(CLEAN, gaps=[Gap("DONTDUMP")])], [], False, "pass"),
    ],
)
def test_a_crash(results, problems, refused_dumps, verdict):
    assert judge_crash("t", results, COMPLETE, problems, refused_dumps).verdict == verdict


@pytest.mark.parametrize(
    ("sound", "defect", "verdict"),
    [
        ("pass pass", "pass fail", "pass"),
        ("pass", "pass", "fail"),
        ("pass", "inconclusive", "fail"),
        ("pass fail", "fail", "inconclusive"),
        ("inconclusive", "pass", "inconclusive"),
        ("", "fail", "inconclusive"),
    ],
)
def test_defects(sound, defect, verdict):
    def cases(words):
        return [Case("t", "a", Verdict(word), Evidence.MODEL, "") for word in words.split()]

    assert judge_defects(cases(sound), {"defect": cases(defect)}).verdict == verdict


def test_a_measurement_needs_work_done():
    assert judge_part(1, "", "", "") == ("pass", "1 right answers")
    assert judge_part(0, "", "", "") == ("inconclusive", "no operation succeeded")
    assert [judge_profile(compared, 0, []).verdict for compared in (1, 0)] == [
        "pass",
        "inconclusive",
    ]


def test_parts_without_a_passed_case_do_not_add_up_to_a_pass():
    parts = [neutral_part("run", "no case", {}, []), part_for_ended_test(was_skipped=True)]
    assert merge("pytest", parts).verdict == "inconclusive"


CLEAN_CASE = Outcome(operations=20, captured=Counter(a=1), denied={"b": "refused"}, bytes_scanned=1)
CAUGHT = {"twin": Control(Outcome(leaked={"a"}), ["a"])}
LEAK = [Exposure("p", "", "", 1, 1.0, True)]


@pytest.mark.parametrize(
    ("change", "claimed", "controls", "expected"),
    [
        ({}, True, CAUGHT, "pass"),
        ({"operations": 19}, True, CAUGHT, "inconclusive"),
        ({"problems": ["cut"]}, True, CAUGHT, "inconclusive"),
        ({"captured": Counter()}, True, CAUGHT, "inconclusive"),
        ({"denied": {}}, True, CAUGHT, "inconclusive"),
        ({}, True, {}, "inconclusive"),
        ({}, True, {"twin": Control(None, ["a"])}, "inconclusive"),
        ({}, True, {"twin": Control(Outcome(leaked={"b"}), ["b", "a"])}, "inconclusive"),
        ({}, False, {}, "inconclusive"),
        ({"exposures": LEAK, "problems": ["cut"], "operations": 0}, True, {}, "fail"),
        ({"exposures": LEAK}, False, {}, "exposed"),
        ({"wrong_results": 1, "exposures": LEAK}, False, {}, "fail"),
    ],
)
def test_case_rules(change, claimed, controls, expected):
    assert judge_case(replace(CLEAN_CASE, **change), ("a", "b"), claimed, controls)[0] == expected


@pytest.mark.parametrize(
    ("verdicts", "strict", "native", "expected"),
    [
        ("pass exposed", True, False, "pass"),
        ("pass skipped", False, False, "pass"),
        ("pass skipped", True, False, "inconclusive"),
        ("pass", False, True, "inconclusive"),
        ("exposed", False, False, "inconclusive"),
        ("", False, False, "inconclusive"),
        ("pass inconclusive", False, False, "inconclusive"),
        ("pass inconclusive fail", False, True, "fail"),
    ],
)
def test_run_rules(verdicts, strict, native, expected):
    cases = [Case("t", "a", Verdict(word), Evidence.MODEL, "") for word in verdicts.split()]
    assert judge_run(cases, strict, native)[0] == expected
