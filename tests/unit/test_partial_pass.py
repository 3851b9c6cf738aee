"""A run that leaves out a claimed attack passes, and says so wherever its verdict is shown."""

import json
from dataclasses import replace

import pytest
from lxml import etree

from pudica.lab.output.saved import load_report
from pudica.lab.run.catalogue import all_attacks, all_targets
from pudica.lab.run.claims import claims_left_out
from pudica.lab.run.plan import make_plan
from pudica.lab.verdicts.merging import merge
from pudica.reports.folder import write_report
from pudica.reports.json_file import json_data
from pudica.reports.report import Case, Claim, Report
from pudica.reports.terminal import report_text
from pudica.reports.verdict import Verdict
from pudica.targets.host.evidence import Evidence
from support.reports import HOSTILE, validated
from support.tools import pudica

PASSED = Case("t", "a", Verdict.PASS, Evidence.NATIVE, "")
WHOLE = Report("run", Verdict.PASS, "1 pass", {}, [PASSED])
PARTIAL = replace(WHOLE, not_run=[Claim("t", "b"), Claim("t", "c"), Claim("u", "b")])
REASON = "1 pass; not run: t (b, c), u (b)"


def left_out(**options):
    plan = make_plan(**options)
    claims = claims_left_out(plan.targets, plan.attacks) + claims_left_out(plan.slow_targets, [])
    return {(claim.target, claim.attack) for claim in claims}


def test_every_claim_of_every_variant_is_run_or_listed():
    claims = {
        (name, attack)
        for name, target in all_targets().items()
        if not target.control_only
        for variant in (target, *target.variants)
        for attack in variant.claims
    }
    slow = {claim for claim in claims if not all_attacks()[claim[1]].quick}
    assert left_out() == slow | {("cc-micron", "channel")}
    assert {("peapods", "sweep"), ("mimosa", "kdump"), ("cc-rsa", "sweep")} <= left_out()
    assert left_out(attacks=["sweep"]) == {claim for claim in claims if claim[1] != "sweep"}
    assert ("peapods", "sweep") in left_out(everything=True, native=True)
    assert left_out(everything=True) == left_out(targets=["openssl"]) == set()


def test_every_format_says_so(folder):
    write_report(PARTIAL, folder)
    assert validated(folder)["verdict"] == "pass"
    shown = pudica("report", folder)
    assert shown.returncode == 0
    assert shown.stdout.splitlines()[0] == f"PARTIAL PASS: {REASON}"
    assert all(REASON in (folder / name).read_text() for name in ("report.html", "summary.md"))
    junit = etree.parse(folder / "junit.xml")
    assert junit.findtext(".//system-out").startswith(f"partial pass: {REASON}")
    assert junit.xpath("//testcase[skipped]/@name") == ["b", "c", "b"]
    (run,) = json.loads((folder / "report.sarif").read_text())["runs"]
    (warning,) = run["invocations"][0]["toolExecutionNotifications"]
    assert warning["message"]["text"] == run["properties"]["headline"] == f"PARTIAL PASS: {REASON}"


def test_hostile_names_break_no_file(folder):
    write_report(replace(WHOLE, not_run=[Claim(HOSTILE, HOSTILE)] * 2), folder)
    assert len(validated(folder)["not_run"]) == 2
    assert "<img" not in (folder / "report.html").read_text()


def test_only_a_pass_is_partial():
    assert report_text(WHOLE).startswith("PASS: 1 pass\n")
    assert report_text(replace(PARTIAL, verdict=Verdict.FAIL)).startswith("FAIL: 1 pass\n")


def test_a_report_from_before_the_field_opens(folder):
    data = json_data(replace(WHOLE, cases=[PASSED, replace(PASSED, verdict=Verdict.SKIPPED)]))
    del data["not_run"]
    (folder / "report.json").write_text(json.dumps(data))
    assert load_report(folder).not_run == []


def test_a_merge_lists_what_no_part_ran():
    other = replace(WHOLE, cases=[replace(PASSED, attack="b")], not_run=[Claim("t", "a")])
    assert merge("pytest", [PARTIAL, other]).not_run == PARTIAL.not_run[1:]


@pytest.mark.parametrize(("command", "verdict"), [("run", "inconclusive"), ("check", "pass")])
def test_only_a_users_own_test_may_be_skipped(command, verdict):
    skipped = replace(PASSED, attack="b", verdict=Verdict.SKIPPED)
    parts = [WHOLE, replace(WHOLE, command=command, cases=[skipped])]
    assert merge("pytest", parts).verdict == verdict
