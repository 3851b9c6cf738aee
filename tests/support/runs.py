"""Quick runs of the lab, in the test's own process."""

import pytest

from pudica.attacks import core_dump, live_read, over_read
from pudica.lab.run.runner import Runner
from pudica.lab.run.settings import Settings
from pudica.targets.keys.keysource import KeySource

ATTACKS = [live_read.ATTACK, over_read.ATTACK, core_dump.ATTACK]
protected = pytest.mark.needs("aesni", "memfd_secret")


def run(target, attacks, machine=None, **settings):
    """Return the report, and the target's own cases."""
    settings = Settings(bits=1024, throughput=False, keys=KeySource(seed=1), **settings)
    report = Runner(settings, machine).run([target], attacks)
    return report, [case for case in report.cases if case.target == target.name]
