"""`eviction` catches a service that goes on without its transactions."""

import pytest

from pudica.lab.run.catalogue import all_attacks
from pudica.lab.run.runner import Runner
from pudica.lab.run.settings import Settings
from pudica.targets.defects import all_defects, defective_target

pytestmark = pytest.mark.needs("aesni")


@pytest.mark.parametrize("defect", ["fallback", "limit-fallback"])
def test_a_fallback_is_caught(defect):
    target = defective_target(all_defects()[defect], print)
    runner = Runner(Settings(1024, throughput=False))
    case = runner.run([target], [all_attacks()["eviction"]]).cases[0]
    assert case.verdict == "fail"
    assert "fallback" in {finding.problem for finding in case.findings}
    assert "too few commits when every transaction aborts" in {f.where for f in case.findings}
