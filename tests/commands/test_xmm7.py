"""The Peapods paper's own storage for the master key."""

import re
from dataclasses import replace

import pytest

from pudica.attacks import core_dump
from pudica.lab.run.catalogue import all_targets
from pudica.lab.run.runner import Runner
from pudica.lab.run.settings import Settings
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.keysource import KeySource


@pytest.mark.needs("aesni")
@pytest.mark.parametrize("by_kernel", [True, False], ids=["usual", "written by the lab"])
def test_a_core_holds_the_master_key_in_xmm7_and_nowhere_else(by_kernel):
    machine = replace(this_machine(), kernel_cores=by_kernel and this_machine().kernel_cores)
    runner = Runner(Settings(bits=1024, throughput=False, keys=KeySource(seed=1)), machine)
    (case,) = runner.run([all_targets()["peapods-xmm7"]], [core_dump.ATTACK]).cases
    assert case.verdict == "exposed"
    assert case.operations > 0
    for finding in case.findings:
        assert (finding.secret, finding.length) == ("master", 16)
        assert re.fullmatch(r"register XMM7 of thread \d+", finding.where)
