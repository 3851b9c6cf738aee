import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from pudica.targets.host.machine import RTM_VARIABLE, this_machine
from support.hardware import HardwareTests
from support.tools import PUDICA

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

LACKING = "this machine lacks"


def pytest_addoption(parser):
    parser.addoption("--hardware", action="store_true", help="Require RTM, and list its tests.")


def pytest_configure(config):
    if config.getoption("hardware"):
        config.pluginmanager.register(HardwareTests())
    else:
        # Whether a real transaction commits is up to the host's other tenants.
        os.environ[RTM_VARIABLE] = "model"


def needs_of(item):
    return [feature for marker in item.iter_markers("needs") for feature in marker.args]


def pytest_runtest_setup(item):
    machine = this_machine()
    if reason := replace(machine, rtm=machine.rtm or machine.rtm_hidden).lacks(*needs_of(item)):
        pytest.skip(reason)


@pytest.fixture(autouse=True)
def real_rtm(request):
    """Shows the CPU's RTM to the tests that need it."""
    if "rtm" not in needs_of(request.node):
        yield
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(RTM_VARIABLE, raising=False)
        this_machine.cache_clear()
        yield
    this_machine.cache_clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, only a feature that the machine lacks excuses a test."""
    report = yield
    if report.skipped and os.environ.get("CI") and LACKING not in str(report.longrepr):
        report.outcome = "failed"
    return report


@pytest.fixture
def folder():
    """Like tmp_path, but short enough for a socket, and removed with its keys and cores."""
    path = Path(tempfile.mkdtemp(prefix="pudica-test-"))
    yield path
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def build_folder():
    with tempfile.TemporaryDirectory(prefix="pudica-build-") as path:
        os.chmod(path, 0o755)
        yield Path(path)


@pytest.fixture(scope="session")
def guest_is_built():
    """So that no test spends its time limit waiting for the build."""
    subprocess.run([*PUDICA, "guest", "build"], check=True)


@pytest.fixture
def not_as_a_worker(monkeypatch):
    """A test may run in a worker of xdist, and a session that it starts must not inherit that."""
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
