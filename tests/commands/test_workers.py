"""Forked workers: they run at once, and however they or their parent end, nothing is left."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from pudica.lab.run.workers import Lost, Workers
from support.tools import is_running, wait_until


@pytest.fixture(autouse=True)
def temporary(folder, monkeypatch):
    (folder / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder / "tmp"))
    yield
    assert list((folder / "tmp").iterdir()) == []


def results_of(work, jobs, count=2, progress=print):
    with Workers(count, work, progress) as workers:
        return dict(workers.results(jobs))


def test_jobs_run_at_once_in_as_many_processes_as_asked(folder):
    def meet(job, say):
        (folder / f"job{job}").touch()
        wait_until((folder / f"job{job ^ 1}").exists)
        say(f"met {job}")
        return os.getpid()

    said = []
    pids = results_of(meet, range(4), progress=said.append)
    assert sorted(said) == [f"met {job}" for job in range(4)] and len(pids) == 4
    assert len({*pids.values()} - {os.getpid()}) == 2
    assert not any(map(is_running, pids.values()))


@pytest.mark.parametrize(
    ("end", "how"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "signal 9"),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), "status 1"),
        (lambda: os._exit(0), "status 0"),
        (sys.exit, "status 1"),
    ],
    ids=["killed", "terminated", "_exit", "exit"],
)
def test_a_dead_worker_loses_only_its_job_and_leaves_nothing(folder, end, how):
    def work(job, _):
        if job == 1:
            Path(tempfile.mkdtemp(), "capture").touch()
            # This child keeps the worker's pipe open.
            if not (child := os.fork()):
                time.sleep(60)
                os._exit(0)
            (folder / "child").write_text(str(child))
            end()
        return job

    results = results_of(work, range(4), count=1)
    assert isinstance(lost := results.pop(1), Lost) and how in lost.how
    assert results == {0: 0, 2: 2, 3: 3}
    wait_until(lambda: not is_running(int((folder / "child").read_text())), 5)


def test_a_bug_stops_all_and_its_text_is_withheld():
    key = os.urandom(16).hex()

    def work(job, _):
        if job:
            raise ValueError(key)
        time.sleep(60)

    said, started = [], time.monotonic()
    with pytest.raises(RuntimeError, match="ValueError in a worker") as raised:
        results_of(work, range(2), progress=said.append)
    assert "in work" in "".join(said) and key not in "".join(said) + str(raised.value)
    assert time.monotonic() - started < 50


def test_a_caller_that_ignores_its_children():
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        results = results_of(
            lambda job, _: subprocess.call(["false"]) if job else os._exit(0), (0, 1)
        )
    finally:
        signal.signal(signal.SIGCHLD, before)
    assert results == {0: Lost("ended"), 1: 1}
