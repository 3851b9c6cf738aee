"""check --explain on C with OpenSSL, C++, Rust, Python and nginx, and in programs' odder lives."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest

from pudica.lab.check.checker import check_program
from pudica.lab.check.explain import process_watch, reasons, reruns
from pudica.lab.inputs.scenario import load_scenario
from support.checks import case_of, cases_of
from support.explained import (
    KEY,
    SOURCES,
    built,
    explained,
    in_memory,
    key_file,
    mark,
    marks,
    without_spills,
)
from support.tools import PUDICA, TESTS, is_running, program, report_of, wait_until

pytestmark = pytest.mark.needs("ptrace")


@pytest.fixture
def writers(build_folder):
    return built(build_folder, "writers")


def on_heap_or_stack(*cases):
    return [f for case in cases for f in case.findings if f.region in ("heap", "stack")]


def assert_most_have_writers(findings):
    assert findings
    assert sum(bool(finding.written_by) for finding in findings) >= 0.9 * len(findings)
    assert all(bool(finding.written_by) != bool(finding.unexplained) for finding in findings)


def functions(stack):
    return [frame.function for frame in stack]


def test_c_with_openssl(build_folder):
    signer = built(build_folder, "signer", "-lcrypto")
    copies = on_heap_or_stack(case_of(signer, "{rsa}", "{message}", "{signature}", explain=True))
    assert_most_have_writers(copies)
    for copy in (copy for copy in without_spills(copies) if copy.written_by):
        line = mark([copy.own_frame], "writes")
        is_cache = copy.secret == "d" and copy.length > 250 and not copy.freed_by
        assert line in (("cache",) if is_cache else ("parsing", "export", "signing"))
        assert copy.own_frame.function == "main"
    assert "cache" in {mark(copy.written_by, "writes") for copy in copies}


def test_a_nonce_is_explained_and_never_repeated(build_folder, folder):
    signer, log = built(build_folder, "nonce", "-lcrypto"), folder / "log"
    case = case_of(signer, "{p256}", "{message}", "{signature}", log, explain=True)
    (kept,) = (finding for finding in case.findings if finding.symbol == "kept")
    assert mark(kept.written_by, "writes") == "nonce"
    made = log.read_text().split()
    assert len(made) == len({*made}) == 1 + case.details["explain"]["reruns"]


def test_cpp(folder):
    subprocess.run(["g++", "-O2", "-g", "-o", folder / "vault", SOURCES / "vault.cc"], check=True)
    case = explained(folder, folder / "vault")["exit"]
    assert marks(case) == Counter([("vector", "vector")])
    assert in_memory(case)[0].own_frame.function == "bank::Vault::fill"


def test_rust(folder):
    # The first on the PATH may be a rustup without a toolchain.
    found = filter(None, map(shutil.which, ("rustc", "/usr/bin/rustc")))
    rustc = next(each for each in found if not subprocess.run([each, "-V"]).returncode)
    subprocess.run([rustc, "-O", "-g", "-o", folder / "keeper", SOURCES / "keeper.rs"], check=True)
    case = explained(folder, folder / "keeper")["exit"]
    expected = [("read", None), ("stack", None), ("moved", None)]
    assert marks(case) == Counter([*expected, ("dropped", "dropped"), ("outgrown", "outgrown")])
    own = {finding.own_frame.function for finding in without_spills(in_memory(case))}
    assert {"keeper::main", "keeper::on_stack"} < own


def test_python(folder):
    case = explained(folder, sys.executable, "-S", SOURCES / "keeper.py")["exit"]
    assert_most_have_writers(in_memory(case))
    expected = [("read", None), ("bytearray", None), ("hex", None), ("padded", "padded")]
    assert marks(case) == Counter(expected)
    (read,) = (each for each in case.findings if functions(each.written_by[:1]) == ["read"])
    assert functions(read.written_by[-2:]) == ["load", "<module>"]
    assert read.source_line.startswith("return os.read(")


def test_nginx_workers_inherit_what_the_master_wrote():
    scenario = load_scenario(TESTS.parent / "examples" / "nginx" / "scenario.toml")
    load = "openssl s_client -connect 127.0.0.1:{port}"
    plain = {"handshake": False, "load": load, "policy": type(scenario.policy)()}
    report = check_program(replace(scenario, explain=True, **plain))
    cases = {case.attack: case for case in report.cases}
    # Where a worker puts the values of a handshake depends on how its packets arrive.
    assert_most_have_writers(on_heap_or_stack(cases["before"], cases["exit"]))
    loaded = [f for f in cases["before"].findings if f.region == "heap" and f.written_by]
    assert len({finding.capture for finding in loaded}) == 3
    assert all("ngx_ssl_certificate" in functions(finding.written_by) for finding in loaded)
    for moment in ("during", "after", "crash"):
        assert any("ngx_ssl_certificate" in functions(f.written_by) for f in cases[moment].findings)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("grown", [("grown", "grown")]),
        ("races", [("after the race", None)]),
        ("string", [("rep", None)]),
        ("executes", [("before exec", None), ("rewritten", None)]),
        ("releases", [("unmapped", "unmapped"), ("large", "large")]),
        ("sends", [("output", None), ("socket", None)]),
    ],
)
def test_other_ways_to_leave_a_copy(writers, folder, mode, expected):
    assert marks(explained(folder, writers, mode)["exit"]) == Counter(expected)


@pytest.mark.parametrize(
    "flags", [["-O0"], ["-static"], ["-no-pie", "-flto"], ["-gdwarf-4"]], ids=str
)
def test_other_builds(build_folder, folder, flags):
    case = explained(folder, built(build_folder, "writers", *flags), "threads")["exit"]
    assert marks(case) == Counter([("thread", "thread")])


def test_debug_information_in_a_file_of_its_own(writers, folder):
    stripped, debug = folder / "stripped", folder / "stripped.debug"
    subprocess.run(["objcopy", "--only-keep-debug", writers, debug], check=True)
    subprocess.run(["objcopy", "-S", f"--add-gnu-debuglink={debug}", writers, stripped], check=True)
    assert marks(explained(folder, stripped, "string")["exit"]) == Counter([("rep", None)])
    debug.write_bytes(debug.read_bytes() + b"of another build")
    (copy,) = in_memory(explained(folder, stripped, "string")["exit"])
    assert (copy.written_by[0].function, copy.written_by[0].line) == (None, None)
    assert copy.written_by[0].module == str(stripped)


def test_each_freed_block_has_its_own_lines(writers, folder):
    cases = explained(folder, writers, "frees", frees=True)
    assert cases["exit"].verdict == "pass"
    assert marks(cases["frees"]) == Counter([("first block",) * 2, ("second block",) * 2])


def test_a_server_has_a_writer_for_each_moment(writers, folder):
    key, pid = key_file(folder), "{dir}/pid"
    load = f"kill -USR1 $(cat {pid}); while [ -e {pid} ]; do sleep 0.01; done"
    options = {"keys": [key], "ready": f"test -s {pid}", "load": load, "explain": True}
    cases = cases_of(writers, "serves", key, pid, **options)
    assert marks(cases["before"]) == Counter([("at start", None)])
    for moment in ("after", "crash", "exit"):
        assert marks(cases[moment]) == Counter([("under load", None)])


def test_a_key_from_a_pipe(writers, folder):
    arguments = ["--key", key_file(folder), "--", writers, "grown", "-"]
    (case,) = report_of("check --explain", *arguments, input=KEY)["cases"]
    (copy,) = (each for each in case["findings"] if each["region"] == "heap")
    assert copy["written_by"][1]["function"] == copy["freed_by"][1]["function"] == "grown"


def test_a_copy_from_before_the_key_file_was_opened(writers, folder):
    key = key_file(folder)
    report = report_of("check --explain", "--key", key, "--", writers, "early", key, input=KEY)
    (copy,) = report["cases"][0]["findings"]
    assert "writes: early" in copy["source_line"]


def test_what_the_kernel_wrote_has_no_writer(writers, folder):
    copies = in_memory(explained(folder, writers, "signalled")["exit"])
    assert {copy.unexplained for copy in copies} == {reasons.NOT_WRITTEN}


def test_the_limits(writers, folder, monkeypatch):
    monkeypatch.setattr(process_watch, "MAX_HITS", 100)
    (copy,) = in_memory(explained(folder, writers, "busy")["exit"])
    assert (copy.written_by, copy.unexplained) == ((), reasons.TOO_BUSY)
    monkeypatch.setattr(reruns, "MAX_RERUNS", 2)
    case = explained(folder, writers, "places")["exit"]
    assert case.details["explain"]["reruns"] == 2
    assert {copy.unexplained for copy in in_memory(case)} == {"", reasons.OVER_BUDGET}


def test_a_leak_that_needs_random_addresses_still_fails(writers, folder):
    is_fixed = "[ $((0x$(cat /proc/self/personality) & 0x40000)) != 0 ]"
    script = f'if {is_fixed}; then exec "$0" nothing "$1"; else exec "$0" places "$1"; fi'
    case = explained(folder, "sh", "-c", script, writers)["exit"]
    assert case.verdict == "fail"
    assert {finding.unexplained for finding in case.findings} == {reasons.ONLY_RANDOMISED}


def test_a_baseline_must_hold_at_random_addresses_too(writers, folder):
    is_fixed = "[ $((0x$(cat /proc/self/personality) & 0x40000)) != 0 ]"
    script = f'if {is_fixed}; then exec "$0" idle "$1"; else exec "$0" places "$1"; fi'
    file = folder / "baseline.toml"
    explained(folder, "sh", "-c", script.replace("places", "idle"), writers, write_baseline=file)
    assert explained(folder, "sh", "-c", script, writers, baseline=file)["exit"].verdict == "fail"
    explained(folder, "sh", "-c", script, writers, write_baseline=file)
    assert explained(folder, "sh", "-c", script, writers, baseline=file)["exit"].verdict == "pass"


def test_where_addresses_cannot_be_fixed(writers, build_folder):
    without_personality = [str(program(build_folder, "without")), "135"]
    report = report_of(
        "check --explain", "--", writers, "places", "{aes}", prefix=without_personality
    )
    assert report["verdict"] == "fail"
    assert "personality" in report["cases"][0]["details"]["explain"]["problem"]


def only_once(folder, otherwise):
    """Return a script that leaks when it is first run, and later does something else."""
    marker = folder / "has-run"
    return f'if [ -e {marker} ]; then {otherwise}; fi; : >{marker}; exec "$0" places "$1"'


def test_a_program_that_cannot_run_twice(writers, folder):
    case = explained(folder, "sh", "-c", only_once(folder, "exit 1"), writers)["exit"]
    assert case.verdict == "fail"
    assert {finding.unexplained for finding in in_memory(case)} == {reasons.RERUN_FAILED}


def test_ctrl_c_in_a_rerun(writers, folder):
    (scratch := folder / "scratch").mkdir()
    pid, out = folder / "pid", folder / "out"
    script = only_once(folder, f"echo $$ >{pid}; exec sleep 300")
    argv = [*PUDICA, "check", "--explain", "--out", out, "--", "sh", "-c", script, writers, "{aes}"]
    variables = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, env=variables) as lab:
        try:
            sleeper = int(wait_until(lambda: pid.exists() and pid.read_text(), 120))
        finally:
            lab.send_signal(signal.SIGINT)
    assert lab.returncode
    assert not is_running(sleeper)
    assert [*scratch.iterdir()] == []
    assert json.loads(next(out.rglob("report.json")).read_text())["verdict"] == "fail"
