"""The pytest plugin, with the lab's cases spread over workers."""

import json

import pytest

from support.reports import validated
from support.sessions import session, verdicts
from support.tools import report_of

LOG_TIMES = """
import json, os
def pytest_runtest_logreport(report):
    if report.when == "call" and (worker := os.environ.get("PYTEST_XDIST_WORKER")):
        with open("times", "a") as log:
            print(json.dumps([report.nodeid, worker, report.start, report.stop]), file=log)
"""


pytestmark = pytest.mark.usefixtures("not_as_a_worker")


@pytest.mark.needs("aesni")
def test_two_workers_give_the_verdicts_of_one_and_of_the_command(folder):
    (folder / "conftest.py").write_text(LOG_TIMES)
    options = ["target=openssl", "target=peapods", "attack=core-dump", "bits=1024"]
    expected = report_of("run", *(f"--{each}" for each in options), "--out", folder / "command")
    assert validated(folder / "command")["verdict"] == "pass"
    for workers in "02":
        arguments = [f"--pudica-{each}" for each in (*options, f"out={workers}")]
        done = session(folder, "-n", workers, *arguments)
        assert done.returncode == 0, done.stdout
        report = validated(folder / workers)
        assert (report["verdict"], verdicts(report)) == ("pass", verdicts(expected))
        assert [r["target"] for r in report["throughput"]] == [
            r["target"] for r in expected["throughput"]
        ]
    calls = [json.loads(line) for line in (folder / "times").read_text().splitlines()]
    assert len({worker for _, worker, _, _ in calls}) == 2
    ((_, _, start, stop),) = [call for call in calls if call[0] == "pudica::throughput"]
    assert sum(call[2] < stop and start < call[3] for call in calls) == 1


def test_timing_waits_for_the_users_own_tests(folder):
    (folder / "conftest.py").write_text(LOG_TIMES)
    (folder / "test_own.py").write_text("import time\ndef test_long(): time.sleep(2)")
    done = session(folder, "-n2", "--pudica-target=openssl", "-k", "long or throughput")
    first, second = sorted(
        (json.loads(line) for line in (folder / "times").read_text().splitlines()),
        key=lambda call: call[2],
    )
    assert first[1] != second[1]
    assert first[3] <= second[2]
    # Both tests passed, but no case did.
    assert done.returncode == 1
    assert "Deselected: pudica::openssl/live-read" in done.stdout
