"""Cases that run side by side get the verdicts and the report of cases that run in turn."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace

import pytest

from pudica.attacks import channel, core_dump, eviction, live_read, residue
from pudica.lab.run import schedule
from pudica.lab.run.catalogue import all_attacks
from pudica.lab.run.observer import Observer
from pudica.lab.run.outcome import Outcome
from pudica.lab.run.plan import make_plan
from pudica.lab.run.runner import Runner
from pudica.lab.run.settings import Settings
from pudica.reports.verdict import Verdict
from pudica.targets.host.machine import this_machine
from pudica.targets.peapods import NOTSX, NOWIPE, PEAPODS
from pudica.validators.errors import InputError
from support.reports import validated
from support.runs import ATTACKS, protected, run
from support.tools import PUDICA, descendants_of, is_running, wait_until


@protected
@pytest.mark.parametrize("broken", [False, True], ids=["sound", "broken"])
def test_the_verdicts_are_those_of_a_serial_run(broken):
    target = replace(PEAPODS, program=NOWIPE.program) if broken else PEAPODS
    serial, parallel = (
        run(target, [live_read.ATTACK, core_dump.ATTACK], jobs=jobs)[0] for jobs in (1, 3)
    )

    def facts(report):
        return [
            (c.title, c.verdict, c.evidence, c.controls, c.details.keys(), bool(c.findings))
            for c in report.cases
        ]

    assert serial.verdict is parallel.verdict is (Verdict.FAIL if broken else Verdict.PASS)
    assert facts(serial) == facts(parallel)


@protected
@pytest.mark.parametrize("victim", [PEAPODS, NOTSX], ids=["case", "control"])
def test_a_worker_that_dies_spoils_the_pass(monkeypatch, victim):
    attack, lab = Observer._attack, os.getpid()

    def dying(self, target, *rest):
        attack(self, target, *rest)
        if target is victim and os.getpid() != lab:
            os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(Observer, "_attack", dying)
    report, (case,) = run(PEAPODS, [live_read.ATTACK], jobs=2)
    assert report.verdict is case.verdict is Verdict.INCONCLUSIVE
    assert "worker was ended by signal 9" in case.reason
    assert [each.target for each in report.cases] == ["peapods", "peapods-notsx", "peapods-nowipe"]
    assert report.cases[2].verdict is Verdict.EXPOSED


class Outside(live_read.LiveRead):
    name = "outside"


def dry_run(monkeypatch, attacks, **machine):
    """Return where and with which keys each case would run, and the order of their starts."""

    def observe(self, target, attack, proofs, progress=None):
        moduli = [
            k.public_key().public_numbers().n for k in self._search(attack).keys.private.values()
        ]
        known = {*self.cleared_pages(attack)}
        self.cleared_pages(attack).add((target.name, attack.name))
        return Outcome(details={"pid": os.getpid(), "keys": (*moduli,), "cleared": known})

    monkeypatch.setattr(Observer, "observe", observe)
    machine = replace(this_machine(), aesni=True, memfd_secret=True, **machine)
    said, settings = [], Settings(1024, throughput=False, jobs=2)
    report = Runner(settings, machine, said.append).run([PEAPODS], attacks)
    return {(case.target, case.attack): case.details for case in report.cases}, said


def test_who_has_company_and_in_what_order(monkeypatch):
    attacks = [live_read.ATTACK, residue.ATTACK, eviction.ATTACK, Outside()]
    cases, said = dry_run(monkeypatch, attacks, rtm=False)
    here = {attack for (_, attack), facts in cases.items() if facts["pid"] == os.getpid()}
    forked = {attack for (_, attack), facts in cases.items() if facts["pid"] != os.getpid()}
    assert (here, forked) == ({"eviction", "outside"}, {"live-read", "residue"})
    assert [line.split()[0] for line in said] == [f"[{n}/10]" for n in range(1, 11)]
    assert "residue on peapods " in said[0]
    assert {line.split()[1] for line in said[-4:]} == here
    # A control has the keys of its case, wherever each runs.
    assert len({(attack, facts["keys"]) for (_, attack), facts in cases.items()}) == len(attacks)
    # What one worker has cleared reaches the others, but only for the same keys.
    cleared = cases["peapods", "eviction"]["cleared"]
    assert {name for name in cleared if name[1] in forked} == {
        n for n in cases if n[1] == "live-read"
    }


@pytest.mark.parametrize("keys", [True, False], ids=["real-keys", "modelled-keys"])
def test_with_rtm_no_native_case_has_company(monkeypatch, keys):
    cases, _ = dry_run(monkeypatch, ATTACKS, rtm=True, protection_keys=keys)
    assert [facts["pid"] for facts in cases.values()] == [os.getpid()] * (6 if keys else 7)


def test_each_attack_has_a_cost():
    assert schedule.SECONDS.keys() == all_attacks().keys()


@pytest.mark.parametrize(
    ("cores", "memory", "threads", "wanted", "jobs"),
    [
        (8, 64, 1, None, 8),
        (8, 3, 1, None, 3),
        (8, 0, 1, None, 1),
        (8, 64, 2, None, 1),
        (1, 0, 2, 5, 5),
    ],
)
def test_how_many_run_at_once(monkeypatch, cores, memory, threads, wanted, jobs):
    monkeypatch.setattr(tempfile, "tempdir", "/tmp")
    monkeypatch.setattr(schedule, "usable_cores", lambda: cores)
    monkeypatch.setattr(schedule, "usable_memory", lambda: memory * schedule.MEMORY_PER_JOB)
    monkeypatch.setattr(sys, "_current_frames", lambda: dict.fromkeys(range(threads)))
    assert schedule.job_count(wanted) == jobs


@protected
def test_the_longest_temporary_folder_in_which_workers_fit(folder, monkeypatch):
    fitting = str(folder / "x").ljust(schedule.LONGEST_TEMPORARY, "x")
    os.mkdir(fitting)
    monkeypatch.setattr(tempfile, "tempdir", fitting)
    (micron,) = make_plan(["micron"]).targets
    assert run(micron, [channel.ATTACK], jobs=2)[0].verdict is Verdict.PASS
    monkeypatch.setattr(tempfile, "tempdir", f"{fitting}x")
    assert schedule.job_count(None) == 1


@pytest.mark.parametrize("jobs", [0, -1, 257, 1.5, "2", True])
def test_a_bad_number_of_jobs(jobs):
    with pytest.raises(InputError, match="jobs is a whole number"):
        make_plan(jobs=jobs)


@protected
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_ended_run_leaves_nothing_behind(folder, number):
    (temporary := folder / "tmp").mkdir()
    command = [*PUDICA, "run", "--jobs", "2", "--target", "peapods", "--out", folder / "out"]
    options = {"env": os.environ | {"TMPDIR": str(temporary)}, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, process_group=0, **options) as process:
        # Two workers, and a service of each.
        started = wait_until(lambda: len(all_ := descendants_of(process.pid)) >= 4 and all_)
        os.killpg(process.pid, number)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    if number == signal.SIGKILL:
        wait_until(lambda: not any(map(is_running, started)))
    else:
        assert process.returncode == 128 + number
    assert not any(map(is_running, started))
    assert list(temporary.iterdir()) == []
    report = validated(folder / "out")
    assert (report["verdict"], report["complete"]) == ("inconclusive", False)


SCRIPT = """
import atexit, json, sys
from pudica.lab import api
atexit.register(print, "ended")
print("started")
report = api.run("openssl", ["live-read", "core-dump"], bits=1024, jobs=2)
print(json.dumps([case.verdict for case in report.cases]))
"""


def test_a_script_without_a_main_guard_runs_once(folder):
    (folder / "script.py").write_text(SCRIPT)
    first, verdicts, last = subprocess.check_output(
        [sys.executable, folder / "script.py"]
    ).splitlines()
    assert (first, json.loads(verdicts), last) == (b"started", ["exposed"] * 2, b"ended")
