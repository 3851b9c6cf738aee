"""A broken target fails, and a sound one passes."""

from dataclasses import replace

import pytest

from pudica.attacks import core_dump, live_read
from pudica.reports.verdict import Verdict
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.peapods import NOTSX, NOWIPE, PEAPODS, Peapods
from support.keys import seeded_key
from support.runs import ATTACKS, protected, run


@protected
@pytest.mark.parametrize("broken", [NOWIPE, NOTSX], ids=lambda target: target.name)
def test_a_broken_protection_fails(broken):
    target = replace(broken, name="broken", claims=PEAPODS.claims, twin=NOTSX, unwiped=NOWIPE)
    report, cases = run(target, ATTACKS)
    assert report.verdict is Verdict.FAIL
    assert [case.verdict for case in cases] == [Verdict.FAIL] * 3
    assert all({"p", "q"} <= {finding.secret for finding in case.findings} for case in cases)


@protected
def test_wrong_results_fail():
    class OtherKey(Peapods):
        def start(self, setup):
            return super().start(replace(setup, keys=LabKeys.of({"lab": seeded_key(1024)})))

    report, cases = run(OtherKey(**vars(NOTSX)), [live_read.ATTACK])
    assert report.verdict is Verdict.FAIL
    assert "wrong result" in cases[0].reason


@protected
def test_cores_are_taken_where_the_kernel_would_pipe_them():
    report, cases = run(PEAPODS, [core_dump.ATTACK], replace(this_machine(), kernel_cores=False))
    assert report.verdict is Verdict.PASS
    assert cases[0].bytes_scanned > 1_000_000
    control = next(case for case in report.cases if case.target == NOTSX.name)
    assert any("symbol workers" in finding.where for finding in control.findings)
    assert ("static", "workers", "workspace") in {
        (f.region, f.symbol, f.usage) for f in control.findings
    }
