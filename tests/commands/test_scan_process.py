"""`pudica scan --pid`, on processes that the test starts."""

import os
import signal
import subprocess

import pytest

from pudica.lab import api
from pudica.targets.tracing.supervisor import Command, Supervisor
from support.holders import holding, signals_counted, status_of
from support.scans import noise
from support.tools import assert_refused, pudica, report_of, wait_until

pytestmark = pytest.mark.needs("ptrace")


@pytest.fixture
def key(folder):
    (path := folder / "key.bin").write_bytes(noise(32))
    return path


@pytest.mark.parametrize(
    ("place", "found"),
    [
        ("nowhere", set()),
        ("static", {("static", "held_key")}),
        ("leaderless", {("static", "held_key")}),
        ("register", {("register", "XMM7")}),
    ],
)
def test_the_key_is_found_where_it_is_and_the_process_goes_on(build_folder, key, place, found):
    with holding(build_folder, key, place) as process:
        (case,) = api.scan(pid=process.pid, keys=key).cases
        assert status_of(process.pid, "TracerPid") == "0"
        assert signals_counted(process) == 0
    assert case.verdict == ("fail" if found else "pass")
    assert {(finding.region, finding.symbol) for finding in case.findings} == found


def test_a_stopped_process_stays_stopped_with_its_signals(build_folder, key):
    with holding(build_folder, key, "static") as process:
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: status_of(process.pid, "State") == "T")
        process.send_signal(signal.SIGRTMIN)
        assert api.scan(pid=process.pid, keys=key).verdict == "fail"
        wait_until(lambda: status_of(process.pid, "State") == "T")
        process.send_signal(signal.SIGCONT)
        assert signals_counted(process) == 1


def test_the_command_takes_a_process_beside_dumps(build_folder, key):
    with holding(build_folder, key, "nowhere") as process:
        report = report_of("scan", "--key", key, "--pid", process.pid, key)
    assert [case["verdict"] for case in report["cases"]] == ["pass", "fail"]
    assert report["cases"][0]["target"].endswith(f"(pid {process.pid})")


def refusal(key, pid):
    with pytest.raises(api.InputError) as error:
        api.scan(pid=pid, keys=key)
    return str(error.value)


def test_what_cannot_be_scanned_is_refused(key):
    assert "Pudica itself" in refusal(key, os.getpid())
    assert "from 1 to" in refusal(key, 0)
    assert "name a dump" in refusal(key, None)
    with subprocess.Popen(["true"]) as process:
        wait_until(lambda: status_of(process.pid, "State") == "Z")
        assert "zombie" in refusal(key, process.pid)
    with Supervisor(Command(["/bin/sleep", "60"])) as traced:
        assert "already traced" in refusal(key, traced.pid)
    # The kernel gives out only ids below this one.
    assert_refused(pudica("scan", "--key", key, "--pid", 1 << 22), "there is no process")
