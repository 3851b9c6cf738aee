"""The guest's attacks and their verdicts, and the cache that it is built into."""

import os
import random
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest

from pudica.attacks import cold_boot, devmem, register_log
from pudica.attacks.base import Attack
from pudica.lab.run.runner import Runner
from pudica.lab.run.settings import Settings
from pudica.reports.verdict import Verdict
from pudica.targets.base import Capability
from pudica.targets.guest import qemu
from pudica.targets.host import cache
from pudica.targets.host.machine import this_machine
from pudica.targets.mimosa import MIMOSA, NOGUARD, NOTSX, NOWIPE, Mimosa
from support.tools import PUDICA, children_of, is_running, pudica, report_of, wait_until

GUEST_ATTACKS = ("devmem", "kdump", "cold-boot", "register-log")


def first_case(target, attack):
    settings = Settings(bits=1024, reads=1000, throughput=False)
    return Runner(settings).run([target], [attack]).cases[0]


def guests_of(pid):
    def is_qemu(child):
        return Path(f"/proc/{child}/comm").read_text().startswith("qemu")

    return [child for child in children_of(pid) if is_running(child) and is_qemu(child)]


@pytest.fixture(scope="module", autouse=True)
def built():
    subprocess.run([*PUDICA, "guest", "build"], check=True)


@pytest.mark.needs("aesni", "memfd_secret")
def test_everything():
    report = report_of("run", "--all", timeout=3000)
    cases = {(case["target"], case["attack"]): case for case in report["cases"]}
    settled = ("pass", "exposed")
    unsettled = [
        f"{pair}: {c['reason']}" for pair, c in cases.items() if c["verdict"] not in settled
    ]
    assert report["verdict"] == "pass", "\n".join([report["reason"], *unsettled])
    for attack in GUEST_ATTACKS:
        protected, control = cases["mimosa", attack], cases["mimosa-notsx", attack]
        assert (protected["verdict"], control["verdict"]) == ("pass", "exposed")
        assert protected["operations"] >= 20
        assert protected["evidence"] == MIMOSA.evidence(this_machine())
        assert [check["worked"] for check in protected["details"]["cross_checks"]] == [True, True]
        assert any("vmalloc area of module mimosa" in f["where"] for f in control["findings"])
    for attack in GUEST_ATTACKS[:3]:
        for target in ("openssl", "peapods", "peapods-notsx", "micron"):
            assert cases[target, attack]["verdict"] == "exposed"
        findings = cases["micron", attack]["findings"]
        assert any("mapping secretmem of service" in finding["where"] for finding in findings)
        findings = cases["peapods", attack]["findings"]
        assert {finding["secret"] for finding in findings} == {"master"}
        assert any("mapping secretmem of service" in finding["where"] for finding in findings)
        assert any("heap of service" in f["where"] for f in cases["openssl", attack]["findings"])
    for pair in product(("peapods", "mimosa"), ("sweep", "tamper", "eviction")):
        assert cases[pair]["verdict"] == "pass"
    assert cases["mimosa", "devmem"]["details"]["reads"] >= 20_000
    printed = cases["mimosa-noguard", "register-log"]["findings"]
    assert {(f["secret"], f["encoding"]) for f in printed} == {("master", "hex of 64-bit words")}
    assert not any(row["target"].startswith("mimosa") for row in report["throughput"])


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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_guest_outlives_the_lab(folder, number):
    command = [*PUDICA, "run", "--target", "mimosa", "--attack", "devmem"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(folder)}) as process:
        wait_until(lambda: any(disk.stat().st_blocks for disk in folder.glob("*/disk")), 120)
        (guest,) = guests_of(process.pid)
        process.send_signal(number)
        process.wait(30)
    wait_until(lambda: not is_running(guest), 5)
    assert number == signal.SIGKILL or list(folder.iterdir()) == []


def test_without_the_tools_the_cases_are_skipped_with_the_fix():
    environment = os.environ | {"PATH": "/nonexistent"}
    report = report_of("run", "--target", "mimosa", "--attack", "kdump", env=environment)
    assert report["verdict"] == "inconclusive"
    assert {case["verdict"] for case in report["cases"]} == {"skipped"}
    assert "apt-get install qemu-system-x86" in report["cases"][0]["reason"]
    assert "apt-get install qemu-system-x86" in pudica("doctor", env=environment).stdout


def test_decay_is_seeded_and_only_loses_bits():
    data = b"\xff" * 50_000 + bytes(1000)
    first, again = (cold_boot.Decay(4, random.Random(1)).apply(data) for _ in range(2))
    assert first == again
    assert first.endswith(bytes(1000))
    assert 0.058 < 1 - int.from_bytes(first).bit_count() / 400_000 < 0.067


def test_two_builds_at_once_build_once(folder):
    builds = []

    def build(out):
        builds.append(cache.run_step("", ["sh", "-c", "sleep 0.3; echo made >made"], out, print))

    with ThreadPoolExecutor(3) as pool:
        paths = list(pool.map(lambda _: cache.ensure(folder / "entry", build, print), range(3)))
    assert len(builds) == 1
    assert [(path / "made").read_text() for path in paths] == ["made\n"] * 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_leaves_no_entry(folder, number):
    code = (
        "import sys, pathlib; from pudica.targets.host.cache import *; "
        "step = ['sh', '-c', 'echo $$ >../pid; touch half; exec sleep 5']; "
        "ensure(pathlib.Path(sys.argv[1]), lambda out: run_step('', step, out, print), print)"
    )
    with subprocess.Popen(
        [sys.executable, "-P", "-c", code, folder / "entry"], stderr=subprocess.DEVNULL
    ) as process:
        wait_until((folder / "entry.partial" / "half").exists)
        process.send_signal(number)
    assert not (folder / "entry").exists()
    assert number == signal.SIGKILL or not is_running(int((folder / "pid").read_text()))
    built = cache.ensure(folder / "entry", lambda out: (out / "whole").touch(), print)
    assert [path.name for path in built.iterdir()] == ["whole"]
