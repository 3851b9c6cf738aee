"""The manual's way from fail to pass, and a baseline of a real program on OpenSSL."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pudica.lab import api
from pudica.lab.inputs.baseline_file import load_baseline
from pudica.lab.verdicts.baseline import CRUMB
from support.keys import private_bytes
from support.manual import blocks_of, expecting
from support.scans import KEY
from support.tools import TESTS, compile_c, pudica

pytestmark = pytest.mark.needs("ptrace")


def test_the_pages_commands(folder):
    page = (TESTS.parent / "docs" / "fixing.md").read_text()
    (folder / "examples").symlink_to(TESTS.parent / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        ["bash", "-exc", expecting("".join(blocks_of(page)))],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout[-1500:] + result.stderr[-1500:]
    (shown,), (sample,) = blocks_of(page, "text"), blocks_of(page, "toml")
    assert shown in result.stdout
    assert "beyond the baseline; the longest is" in result.stdout
    (folder / "sample.toml").write_text(sample)
    assert load_baseline(folder / "sample.toml").total() == 2


def built(folder, name, *flags, edit=lambda text: text):
    (source := folder / f"{name}.c").write_text(edit((TESTS / "programs/rsa_signer.c").read_text()))
    return compile_c(folder / name, source, "-lcrypto", *flags)


@pytest.mark.parametrize("explain", [False, True])
def test_only_the_new_leak_fails(folder, explain):
    (key := folder / "key.pem").write_bytes(private_bytes(KEY))
    baseline = folder / "baseline.toml"

    def check(program, **options):
        return api.check([program, key, "{message}"], keys=key, explain=explain, **options)

    assert check(built(folder, "plain"), write_baseline=baseline).has_passed
    moved = built(folder, "moved", edit=lambda text: "\n\n/* Unrelated. */\n" + text)
    assert check(moved, baseline=baseline).has_passed
    (case,) = check(built(folder, "leaky", "-DNEW_LEAK"), baseline=baseline).cases
    long = (each for each in case.findings if each.length > CRUMB)
    new = [(each.secret, each.length >= 255, each.region) for each in long if not each.allowed]
    assert (case.verdict, new) == ("fail", [("d", True, "heap")])
    assert ('writer = "main"' in baseline.read_text()) == explain
    assert pudica("scan", "--key", key, baseline).returncode != 1
