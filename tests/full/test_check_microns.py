"""`pudica check` on split programs: what a micron lets out is found, and the rest is named."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pudica.reports.remedies import remedy_for
from support.checks import case_of, cases_of, gaps_of
from support.manual import blocks_of
from support.regions import NEEDS_CLANG, cc, clang

pytestmark = NEEDS_CLANG
ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "tests/programs/micron_leaks.c"
SECRET = {f"the secret memory of the micron '{name}'" for name in ("vault", "second")}


@pytest.fixture(scope="module")
def leaks(tmp_path_factory):
    program = tmp_path_factory.mktemp("microns") / "leaks"
    assert cc("-O2", "-s", "-w", SOURCE, "-o", program)
    return program


def offers_split(case):
    return any("micron (docs/split.md)" in remedy_for(each, case).fix for each in case.findings)


def test_the_first_screen_works_as_written(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    page = (ROOT / "docs/split.md").read_text()
    (tmp_path / "signer.c").write_text(blocks_of(page, "c")[0])
    script = ["bash", "-ec", blocks_of(page)[0]]
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    gaps = [line for line in done.stdout.splitlines() if line.startswith("left out")]
    assert gaps == ["left out: the secret memory of the micron 'vault'"]


@pytest.mark.parametrize("way", ["none", "harmless"])
def test_a_key_that_stays_inside_passes_with_one_gap_for_each_micron(leaks, way):
    case = case_of(leaks, way, "{aes}")
    assert case.verdict == "pass", case.reason
    assert sorted(gaps_of(case)) == sorted(SECRET)
    assert case.details["signs_of_use"] == {"{aes}": ["opened the file"]}


def test_secret_memory_is_no_complete_capture(leaks):
    assert case_of(leaks, "none", "{aes}", require_complete=True).verdict == "inconclusive"


def test_the_plain_build_fails_and_is_offered_the_split(tmp_path):
    clang("-O2", "-w", SOURCE, "-o", tmp_path / "plain")
    case = case_of(tmp_path / "plain", "none", "{aes}")
    assert case.verdict == "fail" and offers_split(case)


@pytest.mark.parametrize(
    ("way", "place"),
    [
        ("return", "leaks"),
        ("print", "the program's output"),
        ("file", "file /tmp/micron-"),
        ("pipe", "sent to a pipe by vault"),
        ("send", "sent to a socket by vault"),
        ("sendmsg", "sent to a socket by vault"),
    ],
)
def test_a_key_that_a_micron_lets_out_fails(leaks, way, place):
    case = case_of(leaks, way, "{aes}")
    assert case.verdict == "fail" and not offers_split(case)
    assert any(place in finding.where for finding in case.findings), case.findings
    names = {"the names that it gave to files from secret memory"} if way == "file" else set()
    assert {*gaps_of(case)} == SECRET | names


def test_past_the_allowance_there_is_a_gap_and_files_are_still_searched(leaks, monkeypatch):
    monkeypatch.setattr("pudica.lab.check.capture.sending.MAX_FROM_MICRONS", 1024)
    case = case_of(leaks, "bulk", "{aes}")
    assert case.verdict == "fail"
    assert "what the micron 'vault' wrote or sent, past the first 1 KiB" in gaps_of(case)


def test_only_a_microns_bad_end_is_inconclusive(leaks):
    assert case_of(leaks, "exit", "{aes}", expect_status=4).verdict == "pass"
    assert case_of(leaks, "crash", "{aes}", expect_status=1).verdict == "inconclusive"


def test_registers_are_left_out_only_under_load(leaks):
    cases = cases_of(leaks, "busy", "{aes}", ready="sleep 0.5", load="sleep 0.2")
    assert cases["during"].verdict == "pass"
    assert "the registers of the micron 'vault' under load" in gaps_of(cases["during"])
    others = [cases[moment] for moment in ("before", "after", "exit")]
    assert all({*gaps_of(case)} == SECRET for case in others)
    assert any(finding.region == "register" for case in others for finding in case.findings)


def test_frees_work(leaks):
    cases = cases_of(leaks, "none", "{aes}", frees=True)
    assert [case.verdict for case in cases.values()] == ["pass", "pass"]
    assert "the blocks that the micron 'vault' frees in secret memory" in gaps_of(cases["frees"])


def test_explain_names_the_call_that_brought_the_key_back(tmp_path):
    leaks = tmp_path / "leaks"
    assert cc("-O2", "-w", SOURCE, "-o", leaks)
    (returned,) = case_of(leaks, "return", "{aes}", explain=True).findings
    (sent,) = case_of(leaks, "send", "{aes}", explain=True).findings
    assert returned.own_frame.file == str(SOURCE)
    assert "a micron wrote or sent it" in sent.unexplained
