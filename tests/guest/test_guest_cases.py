"""The guest's attacks on broken modules, and guests that go wrong."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from pudica.attacks import cold_boot, devmem, register_log
from pudica.attacks.base import Attack
from pudica.lab.run.runner import Runner
from pudica.lab.run.settings import Settings
from pudica.reports.verdict import Verdict
from pudica.targets.base import Capability
from pudica.targets.guest import qemu
from pudica.targets.mimosa import MIMOSA, NOGUARD, NOTSX, NOWIPE, Mimosa
from support.tools import PUDICA, descendants_of, is_running, pudica, report_of, wait_until

pytestmark = pytest.mark.usefixtures("guest_is_built")


def first_case(target, attack):
    settings = Settings(bits=1024, reads=1000, throughput=False)
    return Runner(settings).run([target], [attack]).cases[0]


def guests_of(pid):
    def is_qemu(child):
        with suppress(OSError):
            return Path(f"/proc/{child}/comm").read_text().startswith("qemu")

    return [child for child in descendants_of(pid) if is_running(child) and is_qemu(child)]


@pytest.mark.parametrize(
    ("broken", "attack"),
    [(NOWIPE, devmem), (NOWIPE, cold_boot), (NOGUARD, register_log)],
    ids=["nowipe-devmem", "nowipe-cold-boot", "noguard"],
)
def test_a_broken_module_fails(broken, attack):
    case = first_case(replace(broken, claims=MIMOSA.claims), attack.ATTACK)
    assert case.verdict is Verdict.FAIL
    assert "master" in {finding.secret for finding in case.findings}


def assert_log_is_kept(case, cause, text):
    assert case.verdict is Verdict.INCONCLUSIVE
    assert cause in case.reason
    log = Path(re.search(r"log is (.*)", case.reason)[1])
    assert text in log.read_text()
    log.unlink()
    assert guests_of(os.getpid()) == []


def test_a_guest_that_does_not_boot():
    class Unbootable(Mimosa):
        def start(self, setup):
            service = super().start(setup)
            service.files["/init"] = b"#!/bin/busybox false\n"
            return service

    case = first_case(Unbootable(**vars(NOTSX)), cold_boot.ATTACK)
    assert_log_is_kept(case, "the guest stopped", "Kernel panic")


def test_a_guest_that_hangs(monkeypatch):
    class Hang(Attack):
        name, order, limits, aims, proofs = "hang", 0, "", ("x",), ("x",)
        needs = frozenset({Capability.GUEST})

        def run(self, scene):
            scene.service.guest.run("echo about to hang >/dev/console; sleep 1")
            scene.service.guest.monitor("stop")
            scene.service.guest.run("true")
            yield from ()

    monkeypatch.setattr(qemu, "ANSWER_SECONDS", 15)
    assert_log_is_kept(first_case(NOTSX, Hang()), "within 15 s", "about to hang")


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_guest_outlives_the_lab(folder, number, jobs):
    command = [*PUDICA, "run", f"--jobs={jobs}", "--target", "mimosa", "--attack", "devmem"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(folder)}) as process:
        wait_until(lambda: any(disk.stat().st_blocks for disk in folder.glob("**/disk")), 120)
        guests = wait_until(lambda: len(found := guests_of(process.pid)) == jobs and found)
        process.send_signal(number)
        process.wait(30)
    wait_until(lambda: not any(map(is_running, guests)), 30)
    if number == signal.SIGINT:
        assert list(folder.iterdir()) == []
    elif jobs > 1:  # the workers outlive the lab for long enough to clean up
        wait_until(lambda: not any(folder.iterdir()))


def test_without_the_tools_the_cases_are_skipped_with_the_fix():
    environment = os.environ | {"PATH": "/nonexistent"}
    report = report_of("run", "--target", "mimosa", "--attack", "kdump", env=environment)
    assert report["verdict"] == "inconclusive"
    assert {case["verdict"] for case in report["cases"]} == {"skipped"}
    assert "apt-get install qemu-system-x86" in report["cases"][0]["reason"]
    assert "apt-get install qemu-system-x86" in pudica("doctor", env=environment).stdout
