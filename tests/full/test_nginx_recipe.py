"""The example that checks nginx with and without the provider."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.tools import TESTS

pytestmark = pytest.mark.needs("aesni")


def test_the_recipe_finds_the_key_only_in_plain_nginx():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        [TESTS.parent / "examples/nginx/compare.sh"],
        env=os.environ | {"PATH": path, "PORT": str(port)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    plain, protected = result.stdout.split("== nginx behind the provider")
    assert "FAIL: the key can be recovered (5 fail)" in plain and "PASS: 5 pass" in protected
