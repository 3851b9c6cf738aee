"""The pytest plugin, in sessions of its own."""

import os
import signal
import subprocess
from dataclasses import replace

import pytest

from pudica.lab.verdicts.merging import merge
from pudica.reports.report import Case, Report
from pudica.reports.verdict import Verdict
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import this_machine
from support.reports import sarif_results, validated
from support.sessions import PYTEST, session, verdicts
from support.tools import TESTS, wait_until

SIGNER = TESTS.parent / "examples" / "signer"


pytestmark = pytest.mark.usefixtures("not_as_a_worker")


@pytest.mark.needs("aesni")
def test_require_native(folder):
    done = session(folder, "--pudica-require=native", "--pudica-bits=1024", "-k", "peapods/core")
    assert done.returncode == (0 if this_machine().rtm else 1)
    assert ("FAILED pudica::peapods/core-dump" in done.stdout) != this_machine().rtm


def test_the_fixture(folder):
    (folder / "test_own.py").write_text(f"""
import os, random
os.urandom = random.Random(1).randbytes  # see SEEDED_PUDICA
def test_wiped(assert_no_key):
    assert assert_no_key(scenario="{SIGNER}/after.toml").cases[0].bytes_scanned
def test_left(assert_no_key):
    assert_no_key(scenario="{SIGNER}/before.toml")
def test_unused(assert_no_key):
    assert_no_key("true {{aes}}")
def test_missing(assert_no_key):
    assert_no_key(["./missing", "{{aes}}"])
""")
    done = session(folder, "--pudica-out=out")
    assert "3 failed, 1 passed" in done.stdout
    assert "On the heap\n   1 copy of the AES key [{aes}]: 32 bytes, raw\n" in done.stdout
    found = {
        name.split("::test_")[1]: v
        for (name, _), (v, _) in verdicts(validated(folder / "out")).items()
    }
    assert found == {
        "wiped signer": "pass",
        "left signer": "fail",
        "unused true": "inconclusive",
        "missing": "inconclusive",
    }
    place = sarif_results(folder / "out")[0]["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "test_own.py"


WIPED = f'assert_no_key(scenario="{SIGNER}/after.toml")'


def test_checks_that_a_test_did_not_get_to_are_in_the_report(folder):
    (folder / "test_own.py").write_text(f"""
import pytest
def test_second(assert_no_key):
    {WIPED}
    assert_no_key(["./missing", "{{aes}}"])
def test_late(request):
    request.getfixturevalue("assert_no_key")(["./missing", "{{aes}}"])
@pytest.mark.xfail
def test_expected(assert_no_key):
    assert_no_key(["./missing", "{{aes}}"])
@pytest.mark.skip
def test_skipped(assert_no_key): ...
""")
    session(folder, "--pudica-out=out")
    cases = validated(folder / "out")["cases"]
    assert {case["target"].split("::test_")[1]: case["verdict"] for case in cases} == {
        "second signer": "pass",
        "second #2": "inconclusive",
        "late": "inconclusive",
        "expected": "inconclusive",
        "skipped": "skipped",
    }


@pytest.mark.parametrize(
    ("other", "workers"),
    [("import missing", "-n1"), ("import pytest\ndef test_it(): pytest.exit('', 0)", "-n0")],
    ids=["not collected", "pytest.exit"],
)
def test_a_session_that_lost_tests_is_no_pass(folder, other, workers):
    (folder / "test_a.py").write_text(f"def test_it(assert_no_key): {WIPED}")
    (folder / "test_b.py").write_text(other)
    assert session(folder, "--pudica-out=out", workers).returncode == 1
    report = validated(folder / "out")
    assert (report["verdict"], len(report["cases"])) == ("inconclusive", 1)


def test_the_users_checks_do_not_stand_in_for_the_labs_cases(folder):
    (folder / "test_own.py").write_text(f"def test_it(assert_no_key): {WIPED}")
    done = session(folder, "--pudica-all", "-m", "not pudica")
    assert (done.returncode, "none of them passed (1 pass)" in done.stdout) == (1, True)


def test_a_timeout_in_a_check_shows_none_of_its_variables(folder):
    (folder / "test_own.py").write_text("""
import pytest
def test_it(assert_no_key):
    assert_no_key("true {aes}", progress=lambda _: pytest.fail("out of time"))
""")
    shown = session(folder, "--tb=long", "--showlocals").stdout
    assert "out of time" in shown
    assert "Scenario(" not in shown


@pytest.mark.parametrize("ending", ["Ctrl-C", "a lost worker"])
def test_a_session_that_is_cut_off(folder, ending):
    (folder / "test_own.py").write_text(f"""
import os, time
def test_first(assert_no_key):
    assert_no_key(scenario="{SIGNER}/after.toml")
def test_second():
    open("second", "w").close()
    os._exit(1) if "PYTEST_XDIST_WORKER" in os.environ else time.sleep(60)
""")
    command = [*PYTEST, "--pudica-out=out", "-n0" if ending == "Ctrl-C" else "-n1"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        wait_until((folder / "second").exists, 60)
        if ending == "Ctrl-C":
            process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    report = validated(folder / "out")
    assert (report["verdict"], report["complete"]) == ("inconclusive", False)
    assert [case["verdict"] for case in report["cases"]] == ["pass"]


def test_it_is_idle_unless_asked_and_refuses_bad_names(folder):
    (folder / "test_own.py").write_text(
        "import sys\ndef test_idle(): assert 'pudica.reports' not in sys.modules"
    )
    assert session(folder).returncode == 0
    done = session(folder, "--pudica-target=nope")
    assert (done.returncode, "choose from" in done.stderr) == (4, True)
    listing = session(folder, "--pudica-all", "--collect-only", "--pudica-out=out").stdout
    assert "mimosa/kdump" in listing
    assert not (folder / "out").exists()


def test_merging_keeps_the_worst_and_names_other_machines():
    def part(cpu, *cases):
        cases = [Case(target, "a", Verdict(word), Evidence.NATIVE, "") for target, word in cases]
        return Report("run", Verdict.PASS, "", {"cpu": cpu}, cases)

    first = part("one", ("t", "pass"), ("twin", "exposed"))
    assert merge("pytest", [first, first]).verdict is Verdict.PASS
    merged = merge("pytest", [first, part("two", ("twin", "inconclusive")), first])
    assert [case.verdict for case in merged.cases] == ["pass", "inconclusive"]
    assert [case.details for case in merged.cases] == [
        {"machine": {"cpu": cpu}} for cpu in ("one", "two")
    ]
    assert merged.notes == ["twin/a ran on another machine (cpu: two)."]
    wrong_timing = replace(part("one"), verdict=Verdict.FAIL)
    assert merge("pytest", [first, wrong_timing]).verdict is Verdict.FAIL


@pytest.mark.parametrize(
    ("rtm", "body", "status", "line"),
    [
        (False, "pass", 3, "not run  test_own.py::test_it"),
        (True, "pass", 0, "1 of 1 passed"),
        (True, "assert False", 1, "failed   test_own.py::test_it"),
        (True, "pytest.skip()", 3, "skipped  test_own.py::test_it"),
    ],
)
def test_the_summary_of_hardware_tests(folder, rtm, body, status, line):
    (folder / "conftest.py").write_text(f"""
from dataclasses import replace
from support import hardware
machine = replace(hardware.this_machine(), rtm={rtm})
hardware.this_machine = lambda: machine
def pytest_configure(config): config.pluginmanager.register(hardware.HardwareTests())
""")
    test = f"import pytest\n@pytest.mark.needs('rtm')\ndef test_it(): {body}"
    (folder / "test_own.py").write_text(test)
    done = session(folder, env=os.environ | {"PYTHONPATH": str(TESTS)})
    assert (done.returncode, line in done.stdout) == (status, True)
