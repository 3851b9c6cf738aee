"""The terminal: one screen, with the verdict first, all that qualifies it, and the next command."""

import os
import pty
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from pudica.lab.output.saved import load_report
from pudica.lab.run.catalogue import all_attacks, all_targets
from pudica.reports.report import Case, Claim, Report, Throughput
from pudica.reports.terminal import report_text
from pudica.reports.verdict import Verdict
from pudica.targets.host.evidence import Evidence
from pudica.targets.processor import FLAWED
from pudica.validators.capture import Gap
from pudica.validators.findings import Exposure, summarise
from support.reports import LIBCRYPTO, call, checked, figures, left_by, own, sample
from support.tools import TESTS

PASSED = Case("t", "exit", Verdict.PASS, Evidence.NATIVE, "nothing", limits="the moments")
PARSER = [call("d2i_PrivateKey", LIBCRYPTO), own()]
LIBRARYS = left_by(*PARSER, freed=[call("free"), *PARSER])


def rows(text):
    return sum(max(1, -(-len(line) // 100)) for line in text.splitlines())


@pytest.fixture(params=["log", "terminal"])
def shown(request, monkeypatch):
    """Returns a function that gives a report's text, without colours."""
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(request.param == "terminal")))
    monkeypatch.setenv("FORCE_COLOR", "1" if request.param == "terminal" else "")
    monkeypatch.setenv("TERM", "xterm")
    return lambda report: re.sub(r"\x1b\[[\d;]*m", "", report_text(report))


def test_a_fail_in_plain_words():
    lost = [Exposure("p", "", "{rsa}", 1, 1.0, True)]
    report = checked(left_by(own(), source_line="\tmemcpy(a, key, n);"))
    case = replace(report.cases[0], exposures=lost, reason=f"{summarise(lost)} (1 copy)")
    lines = report_text(replace(report, cases=[case])).splitlines()
    assert lines[:5] == [
        "FAIL: the key can be recovered (1 fail)",
        "",
        "1. Your code: signer.c:42 in load_key",
        "     | memcpy(a, key, n);",
        "   1 copy of p [{rsa}]: 64 bytes, raw; on the heap",
    ]
    assert "signer, exit: fail: the key can be recovered: all of p (1 copy)" in lines


def test_every_case_of_the_lab_fits_the_aim(shown):
    cases = [
        Case(name, attack, verdict, Evidence.MODEL, f"reason of {name} {attack}")
        for name, target in all_targets().items()
        for attack, each in all_attacks().items()
        if target.variant_for(each.needs) and target not in FLAWED  # those run only by name
        for verdict in [Verdict.PASS if attack in target.claims else Verdict.EXPOSED]
    ]
    rates = [Throughput("openssl", 2048, 1, 1332.0, 0.1)]
    report = Report("run", Verdict.PASS, "all", {}, cases, rates, tables=figures())
    text = shown(replace(report, repeat=["pudica", "run", "--all"], tables=figures() * 3))
    assert rows(text) <= 24
    assert re.search(r"\nsev +pass model: bus-read, page-trace; 5 exposed\n", text)
    for wanted in ("peapods ", "pass model: ", "not on hardware", "openssl 1,332"):
        assert wanted in text
    assert text.endswith("\n  pudica run --all --out pudica-report")


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize("words", ["w", "word " * 200, "w" * 1000, "漢" * 300], ids=len)
def test_however_much_there_is_it_fits_and_is_counted(shown, command, words):
    findings = [
        left_by(own(line=n, function=words), source_line=words, key=f"{n % 2}.pem", allowed=not n)
        for n in range(45)
    ]
    cases = [
        Case(f"{n}{words}", "exit", verdict, Evidence.MODEL, f"{n}{words}", findings=findings)
        for n in range(12)
        for verdict in Verdict
    ]
    cases.append(replace(PASSED, gaps=[Gap(f"{n}{words}") for n in range(50)]))
    report = replace(checked(repeat=f"-- {words}"), command=command, cases=cases, reason=words)
    text = shown(replace(report, notes=[words] * 50, unfinished=[words] * 9))
    assert rows(text) <= 40
    assert text.startswith("FAIL:")
    for wanted in ("model: ", "baseline accepts", "inconclusive", "skipped", "of gap", " notes"):
        assert wanted in text
    assert "0.pem" in text and "1.pem" in text


def test_nothing_that_qualifies_a_pass_is_hidden(shown):
    allowed = [left_by(allowed=True, key="subkey.hex")]
    last = replace(PASSED, evidence=Evidence.MODEL, findings=allowed, gaps=[Gap("io_uring")])
    cases = [*(replace(PASSED, target=str(n), reason=str(n)) for n in range(500)), last]
    notes = [f"Note {n}." for n in range(15)]
    report = Report("check", Verdict.PASS, "501", {}, cases, notes=notes, not_run=[Claim("t", "b")])
    text = shown(report)
    assert text.startswith("PARTIAL PASS: 501; not run: t (b)\n")
    assert rows(text) <= 40
    for wanted in ("not on hardware", "[subkey.hex]", "left out: io_uring", "covers the", *notes):
        assert wanted in text


def test_why_a_case_is_inconclusive_is_not_crowded_out():
    report = checked(*(left_by(own(line=n)) for n in range(99)))
    doubt = replace(PASSED, verdict=Verdict.INCONCLUSIVE, reason="the load failed")
    cases = [*report.cases, doubt, replace(doubt, attack="after")]
    assert "t, exit/after: inconclusive: the load failed" in report_text(
        replace(report, cases=cases)
    )


@pytest.mark.parametrize(
    ("finding", "repeat", "expected"),
    [
        (left_by(), "-- p --explain {rsa}", "\n  pudica check --explain -- p --explain '{rsa}'\n"),
        (left_by(), "--scenario s.toml", "\n  pudica check --scenario s.toml --explain\n"),
        (left_by(), "--key k.pem -- p <withheld>", "run the same command with --explain.\n"),
        (left_by(), "--env A -- p", "run the same command with --explain.\n"),
        (left_by(), "--key - -- p", "run the same command with --explain.\n"),
        (left_by(), "--out r -- p", "\nThe detail is in r/report.html"),
        (left_by(own()), "--explain -- p", "make the first fix"),
        (LIBRARYS, "-- p", "Only copies of libraries"),
        (left_by(*PARSER), "-- p", "that you cannot remove"),
        (LIBRARYS, "--explain -- p", " --explain --write-baseline pudica-baseline.toml -- p\n"),
        (LIBRARYS, "--baseline b.toml -- p", "\n  pudica check --write-baseline b.toml -- p\n"),
    ],
)
def test_the_next_command(finding, repeat, expected):
    text = report_text(checked(finding, repeat=repeat))
    assert expected in text
    assert "<withheld>" not in text


def test_a_check_that_was_cut_off_advises_no_baseline():
    report = replace(checked(LIBRARYS, repeat="--baseline b.toml -- p"), complete=False)
    assert "--write-baseline" not in report_text(report)


def test_a_written_baseline_is_followed_by_its_use():
    report = replace(
        checked(repeat="--write-baseline b -- p"), verdict=Verdict.PASS, cases=[PASSED]
    )
    assert "\n  pudica check --baseline b -- p\n" in report_text(report)


def test_a_terminal_never_breaks_a_command(shown):
    assert f" -- p{' word' * 30}\n" in shown(checked(left_by(), repeat="-- p" + " word" * 30))


@pytest.mark.parametrize("command", ["bench", "profile", "defects"])
def test_figures_keep_their_tables_and_notes(command):
    text = report_text(replace(sample(), command=command, tables=figures() * 4, notes=["N."] * 50))
    assert (text.count("Table cache_loads"), text.count("N.\n")) == (4, 50)
    assert text.startswith("FAIL: t\n") and text.endswith("\nFAIL: t")


@pytest.mark.parametrize(
    "path", sorted(TESTS.glob("released/*/reports/*.json")), ids=lambda p: p.stem
)
def test_released_reports_fit(path):
    report = load_report(path)
    assert rows(report_text(report)) <= 40 or report.command in ("bench", "profile")


STEPS = """
from pudica.lab.commands.common import progress, tell
from pudica.reports.text import LastingMessage
progress("one"); progress(LastingMessage("fields")); progress("two"); progress("three"); tell("end")
"""


def test_progress_takes_one_line_of_a_terminal_and_stays_in_a_log():
    command, environment = [sys.executable, "-c", STEPS], os.environ | {"TERM": "xterm"}
    log = subprocess.run(command, env=environment, capture_output=True, check=True).stderr
    assert log == b"one\nfields\ntwo\nthree\nend\n"
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as held_open:
        subprocess.run(command, env=environment, stderr=held_open, check=True)
        written = b""
        while not written.endswith(b"end\r\n"):
            written += terminal.read(4096)
    assert [row.rpartition(b"\r\x1b[K")[2] for row in written.split(b"\r\n")] == [
        b"fields",
        b"end",
        b"",
    ]
