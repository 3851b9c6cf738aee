"""A run on real targets is inconclusive, or skipped, whenever it proves nothing."""

import signal
from dataclasses import replace

import pytest

from pudica.attacks import core_dump, live_read
from pudica.attacks.base import Attack, Taken
from pudica.reports.verdict import Verdict
from pudica.targets.base import Capability
from pudica.targets.host.machine import this_machine
from pudica.targets.peapods import PEAPODS
from pudica.validators.capture import MemoryCapture
from support.runs import ATTACKS, protected, run


def assert_inconclusive(result, cause):
    report, cases = result
    assert report.verdict is Verdict.INCONCLUSIVE
    for case in cases:
        assert case.verdict is Verdict.INCONCLUSIVE
        assert cause in case.reason


@protected
def test_an_idle_target_is_inconclusive():
    assert_inconclusive(run(PEAPODS, ATTACKS, clients=0, stall_seconds=0.3), "no operation")


class Scripted(Attack):
    name, order, limits = "live-read", 0, ""
    needs = frozenset({Capability.PROCESS})
    aims, proofs = live_read.ATTACK.aims, live_read.ATTACK.proofs

    def __init__(self, script):
        self.script = script

    def run(self, scene):
        yield from self.script(scene)


@protected
def test_a_target_that_dies_is_inconclusive():
    def kill_at_the_end(scene):
        yield from live_read.ATTACK.run(scene)
        scene.service.supervisor.send_signal(signal.SIGKILL)
        scene.service.supervisor.finished.wait(10)

    assert_inconclusive(run(PEAPODS, [Scripted(kill_at_the_end)]), "SIGKILL")


@protected
def test_a_target_that_does_not_start_is_inconclusive():
    target = replace(PEAPODS, program="pudica-launch")
    assert_inconclusive(run(target, [live_read.ATTACK]), "the service ended")


@protected
def test_an_empty_capture_is_inconclusive():
    def add_an_empty_one(scene):
        yield from live_read.ATTACK.run(scene)
        yield Taken(live_read.ALL_MEMORY, MemoryCapture("nothing"))

    assert_inconclusive(run(PEAPODS, [Scripted(add_an_empty_one)]), "the capture is empty")


@protected
@pytest.mark.parametrize("control", ["twin", "unwiped"])
def test_a_control_that_does_not_leak_is_inconclusive(control):
    tight = replace(PEAPODS, name="tight", claims=frozenset())
    machine = replace(this_machine(), rtm=False)
    result = run(replace(PEAPODS, **{control: tight}), [live_read.ATTACK], machine)
    assert_inconclusive(result, "the control tight did not leak")
    assert next(c for c in result[0].cases if c.target == "tight").verdict is Verdict.INCONCLUSIVE


@pytest.mark.needs("aesni")
def test_a_case_that_the_machine_cannot_protect_is_skipped_with_the_fix():
    machine = replace(this_machine(), memfd_secret=False)
    report, cases = run(PEAPODS, [live_read.ATTACK, core_dump.ATTACK], machine)
    assert [case.verdict for case in cases] == [Verdict.SKIPPED, Verdict.PASS]
    assert "secretmem.enable=1" in cases[0].reason
    assert report.verdict is Verdict.INCONCLUSIVE
