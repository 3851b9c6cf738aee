"""Runs every command of the course. Each check must fail before its solution, and pass after."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.manual import blocks_of, expecting
from support.tools import TESTS

INTRODUCTION, *EXERCISES = (TESTS.parent / "docs" / "course.md").read_text().split("\n## ")


def test_there_are_seven_whole_exercises():
    assert len(EXERCISES) == 7
    for text in EXERCISES:
        assert all(part in text for part in ("**Goal:**", "\n3. ", "**Task:**", "check.py"))


@pytest.mark.needs("aesni", "ptrace", "memfd_secret")
@pytest.mark.parametrize("number", range(1, 8))
def test_exercise(number, folder):
    # A stand-in for a checkout whose scripts/run has made .venv.
    (folder / ".venv" / "bin").mkdir(parents=True)
    (folder / ".venv/bin/activate").write_text(f"PATH='{Path(sys.executable).parent}':$PATH\n")
    (folder / "examples").symlink_to(TESTS.parent / "examples")
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    environment = os.environ | {"HOME": str(folder), "XDG_CACHE_HOME": str(cache)}

    (set_up,) = blocks_of(INTRODUCTION)
    commands, check, solution = blocks_of(EXERCISES[number - 1])
    unsolved = f"{check.strip()}  # exits with 1\n"
    script = expecting(set_up + commands + unsolved + solution + check)
    options = {"cwd": folder, "env": environment, "stdin": subprocess.DEVNULL, "timeout": 1800}
    result = subprocess.run(["bash", "-exc", script], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-1500:] + result.stderr[-1500:]
    assert "Traceback" not in result.stderr
    assert "Not yet" in result.stderr
    assert result.stdout.splitlines()[-1].startswith("Solved")
