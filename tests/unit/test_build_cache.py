"""The cache that guests and other builds go into."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pudica.targets.host import cache
from support.tools import is_running, wait_until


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
