"""The files that `--out` writes, and `pudica report`."""

import hashlib
import json
import os
import shutil
import subprocess
from contextlib import nullcontext
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from lxml import etree, html
from markdown_it import MarkdownIt

from pudica.lab.output.provenance import stamped
from pudica.lab.output.saved import load_report
from pudica.reports.advice import advice_for
from pudica.reports.comparison import compare
from pudica.reports.folder import write_report
from pudica.reports.json_file import from_json, json_schema, to_json
from pudica.reports.report import Case, Report
from pudica.reports.terminal import report_text
from pudica.reports.text import printable, shell_line
from pudica.reports.verdict import Verdict
from pudica.targets.host.evidence import Evidence
from pudica.validators.errors import InputError
from pudica.validators.findings import Finding, Problem
from support.keys import private_bytes
from support.reports import (
    FILES,
    HOSTILE,
    PUBLISHED,
    figures,
    sample,
    sarif_results,
    schemas,
    validated,
)
from support.scans import KEY, P, noise
from support.tools import TESTS, assert_refused, pudica, report_of


def assert_holds_no_key(key, out):
    files = [out / name for name in FILES]
    assert report_of("scan", "--key", key, *files)["verdict"] == "pass"


def test_the_published_schema_is_current():
    assert json.loads(pudica("report", "--schema").stdout) == json_schema()
    assert json.loads(PUBLISHED.read_text()) == json_schema(), "pudica report --schema > this file"


@pytest.mark.parametrize(
    "damage",
    [
        {"schema": 2},
        {"verdict": "exposed"},
        {"cases": [{"target": "t"}]},
        {"verdict": "pass", "complete": False, "cases": []},
    ],
    ids=str,
)
def test_the_schema_and_the_reader_refuse_the_same(folder, damage):
    data = json.loads(to_json(sample())) | damage
    assert not schemas()[0].is_valid(data)
    (folder / "report.json").write_text(json.dumps(data))
    assert_refused(pudica("report", folder), "report.json: it ")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"\xff\x00", "not text"),
        (b"9" * 400, "100 digits"),
        (b"[]", "not a report"),
        (b'{"verdict": "fail", "verdict": "pass"}', "a name twice"),
        (to_json(replace(sample(), verdict=Verdict.PASS)).encode(), "it says pass"),
    ],
    ids=["empty", "deep", "binary", "huge", "list", "twice", "edited"],
)
def test_what_is_no_report(folder, content, cause):
    (folder / "saved").write_bytes(content)
    assert_refused(pudica("report", folder / "saved", "--out", folder / "out"), cause)
    assert not (folder / "out").exists()


PASSED = Case("t", "a", Verdict.PASS, Evidence.NATIVE, "")
COPY = Finding("p", "raw", 0, 64)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"cases": []}, "no case passed"),
        ({"cases": [replace(PASSED, verdict=Verdict.EXPOSED)]}, "no case passed"),
        ({"cases": [replace(PASSED, findings=[COPY])]}, "has findings"),
        ({"cases": [replace(PASSED, finding_count=1)]}, "has findings"),
        ({"unfinished": ["t, b"]}, "did not finish"),
        ({"command": "scan", "cases": [PASSED, replace(PASSED, verdict=Verdict.SKIPPED)]}, "skip"),
        ({"cases": [replace(PASSED, findings=[replace(COPY, allowed=True)], finding_count=9)]}, ""),
        ({"cases": [PASSED, replace(PASSED, verdict=Verdict.EXPOSED, findings=[COPY])]}, ""),
        ({"command": "profile", "cases": [], "tables": figures()}, ""),
    ],
)
def test_a_saved_pass_needs_content_that_passes(folder, fields, cause):
    report = replace(Report("run", Verdict.PASS, "", {}, [PASSED]), **fields)
    (folder / "report.json").write_text(to_json(report))
    with pytest.raises(InputError, match=cause) if cause else nullcontext():
        assert load_report(folder) == report


def test_a_saved_report_renders_the_same(folder):
    write_report(sample(HOSTILE), folder / "first")
    data = json.loads((folder / "first/report.json").read_text()) | {"of a later version": 1}
    (folder / "saved").write_text(json.dumps(data), "utf-16")
    assert pudica("report", folder / "saved", "--out", folder / "again").returncode == 1
    for name in FILES:
        assert (folder / "again" / name).read_bytes() == (folder / "first" / name).read_bytes()


def test_a_terminal_without_unicode(folder):
    write_report(sample("é"), folder)
    result = pudica("report", folder, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, "FAIL: \\xe9" in result.stdout) == (1, True)


def test_the_versions_of_the_tools_that_were_used():
    case = replace(sample().cases[0], details={"kvm": False})
    versions = stamped(replace(sample(), cases=[case]), "").versions
    assert versions["qemu"].startswith("QEMU emulator version")
    assert versions["libcrypto"].startswith("OpenSSL 3")
    assert "unicorn" in versions
    assert not {"qemu", "unicorn"} & stamped(replace(sample(), cases=[]), "").versions.keys()


@settings(max_examples=15)
@given(st.text(st.characters(), min_size=1))
@example(HOSTILE)
def test_any_text_stays_text(tmp_path_factory, text):
    out = tmp_path_factory.mktemp("out")
    write_report(sample("x" + text), out)
    assert validated(out)["reason"] == "x" + text
    shown = printable("x" + text)
    assert etree.parse(out / "junit.xml").find(".//failure").get("message") == f"fail: {shown}"
    page = html.parse(out / "report.html")
    assert page.find(".//p[@class='reason']").text == shown
    summary = html.fromstring(MarkdownIt().enable("table").render((out / "summary.md").read_text()))
    assert summary.find("p").text == shown.strip().replace("@", "@\u200b")
    assert not summary.xpath("//a | //img | //td/*") + page.xpath("//img | //script")
    for output in [(out / name).read_text() for name in FILES] + [report_text(sample(text))]:
        assert output.replace("\n", "").isprintable()


def test_the_command_to_repeat_means_the_same_to_bash():
    words = ["plain", "", "a b", "$(id) 'é'", HOSTILE]
    said = subprocess.check_output(["bash", "-c", shell_line(["printf", "%s\\0", *words])])
    assert said.split(b"\0")[:-1] == [*map(os.fsencode, words)]


def test_every_problem_has_its_own_fix(folder):
    write_report(sample(), folder)
    rules = [result["ruleId"] for result in sarif_results(folder)]
    assert len(set(rules) - {"inconclusive"}) == len(Problem) == len(rules) - 1
    place = sarif_results(folder)[1]["locations"][0]["physicalLocation"]
    assert place == {"artifactLocation": {"uri": "native/core/wipe.c"}, "region": {"startLine": 12}}
    for finding in sample().cases[0].findings:
        assert advice_for(finding).fix in (folder / "junit.xml").read_text()


@pytest.mark.parametrize("verdict", [Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.FAIL])
def test_a_report_of_figures_alone(folder, verdict):
    report = Report("profile", verdict, "measured", {}, [], notes=["A remark."], tables=figures())
    write_report(report, folder)
    validated(folder)
    assert html.parse(folder / "report.html").find(".//*[@id='notes']//li").text == "A remark."
    for text in (report_text(report), (folder / "summary.md").read_text()):
        assert "unavailable" in next(line for line in text.splitlines() if "starts" in line)


def test_what_json_cannot_hold_is_not_printed():
    case = replace(sample().cases[0], details={"raw": P, "ratio": float("nan")})
    saved = from_json(to_json(replace(sample(), cases=[case])))
    assert saved.cases[0].details == {"raw": "<bytes>", "ratio": None}


def test_a_huge_report_stays_within_the_limits_of_ci(folder):
    case = Case("t" * 2000, "scan", Verdict.INCONCLUSIVE, Evidence.NATIVE, "\0" * 1000)
    write_report(Report("scan", Verdict.INCONCLUSIVE, "", {}, [case] * 1100), folder)
    validated(folder)
    assert "100 more results" in sarif_results(folder)[-1]["message"]["text"]
    assert (folder / "summary.md").stat().st_size < 1 << 20


def test_scan_of_a_hostile_name(folder):
    (folder / "key").write_bytes(private_bytes(KEY))
    dump = folder / HOSTILE.replace("/", "")
    dump.write_bytes(noise(5000) + private_bytes(KEY) + P)
    report = report_of("scan", "--key", folder / "key", dump, dump, "--out", folder / "out")
    assert report == validated(folder / "out")
    assert report["cases"][0]["findings"][0]["capture_size"] == dump.stat().st_size
    assert_holds_no_key(folder / "key", folder / "out")


def test_check_of_a_program_with_hostile_output(folder):
    # A line with control characters is not shown at all, and neither is an argument.
    (words := folder / "words").write_text(HOSTILE.partition("\x1b")[0])
    folder /= "out"
    script = 'cat "$1"; exit 1'
    report = report_of("check", "--out", folder, "--", "sh", "-c", script, "{aes}", words)
    assert report == validated(folder)
    shell = Path(shutil.which("sh")).read_bytes()
    assert hashlib.sha256(shell).hexdigest() in (folder / "report.html").read_text()
    assert "<img" in report["cases"][0]["reason"]
    assert not html.parse(folder / "report.html").xpath("//img")


def test_check_with_the_key_on_its_command_line(folder):
    secret = noise(32)
    (folder / "key").write_bytes(secret)
    options = ["--env", f"K={secret.hex()}", f"--setup=: {secret.hex()}", "--key", folder / "key"]
    report = report_of("check", "--out", folder / "out", *options, "true", "--key", secret.hex())
    assert report == validated(folder / "out")
    assert report["verdict"] == "fail"
    assert report["repeat"][-3:] == ["--", "true", "<withheld>"]
    assert_holds_no_key(folder / "key", folder / "out")


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("run --all", "run --all --seed=7"),
        ("defects try d", "defects try d"),
        ("run --seed 7", "run --seed 7"),
        ("check --json --load x --env A=b -- p {rsa}", "check --json --load x --env A -- p {rsa}"),
        ("check --load --key=x --key k.pem p", "check --load <withheld> --key k.pem -- p"),
        ("check --scenario=s.toml --ready x", "check --scenario s.toml --ready <withheld>"),
        ("check --derived d.hex p x", "check --derived d.hex -- p <withheld>"),
        ("scan --key=hunter2 --key k.pem core", "scan --key=<withheld> --key k.pem core"),
    ],
)
def test_the_command_to_repeat(given, shown):
    assert stamped(sample(), "", ["pudica", *given.split()]).repeat[1:] == shown.split()


def changes(report):
    rows = next(table for table in report["tables"] if table["name"] == "changes")["rows"]
    return [(row["change"], row["finding"].partition(":")[0]) for row in rows]


def test_comparing_two_scans(folder):
    (folder / "key").write_bytes(private_bytes(KEY))
    q, dp = (n.to_bytes(128) for n in (KEY.private_numbers().q, KEY.private_numbers().dmp1))
    for name, data in (("old", P + noise(99) + q), ("new", noise(999) + P + dp), ("cut", b"")):
        (folder / f"core.{name}").write_bytes(data)
        pudica("scan", "--key", folder / "key", folder / f"core.{name}", "--out", folder / name)
    report = report_of("report", folder / "new", "--compare", folder / "old", "--out", folder / "c")
    assert changes(report) == [("new", "dp"), ("fixed", "q"), ("unchanged", "p")]
    assert report == validated(folder / "c")
    text = pudica("report", folder / "cut", "--compare", folder / "old").stdout
    assert "0 new, 0 fixed, 0 unchanged, 2 unchecked" in text

    prints = [
        {r["partialFingerprints"]["primaryLocationLineHash"] for r in sarif_results(folder / name)}
        for name in ("old", "new")
    ]
    assert [len(each) for each in prints] == [2, 2]


@pytest.mark.parametrize(
    ("verdict", "where", "expected"),
    [
        (Verdict.PASS, None, ["fixed"]),
        (Verdict.FAIL, "stack of thread 3 at 0x7f00", ["unchanged"]),
        (Verdict.FAIL, "heap", ["new", "unchecked"]),  # an attack stops at its first leak
        (Verdict.INCONCLUSIVE, None, ["unchecked"]),
        (Verdict.SKIPPED, None, ["unchecked"]),
        (None, None, ["unchecked"]),
    ],
)
def test_only_a_conclusive_case_fixes_a_finding(verdict, where, expected):
    def run(verdict, where):
        findings = [Finding("p", "raw", 0, 8, where)] if where else []
        case = Case("t", "a", verdict, Evidence.NATIVE, "", 0, 0, findings, len(findings))
        return Report("run", Verdict.FAIL, "", {}, [case] if verdict else [])

    compared = compare(run(Verdict.FAIL, "stack of thread 2 at 0x1000"), run(verdict, where))
    assert [row["change"] for row in compared.tables[0].rows] == expected


@pytest.mark.parametrize("name", ["github", "github-tsx", "gitlab"])
def test_the_example_workflows_are_valid(name):
    schema = "vendor.gitlab-ci" if name == "gitlab" else "vendor.github-workflows"
    (script,) = distribution("check-jsonschema").entry_points.select(group="console_scripts")
    with pytest.raises(SystemExit) as ended:
        script.load()(["--builtin-schema", schema, str(TESTS.parent / f"examples/ci/{name}.yml")])
    assert ended.value.code == 0
