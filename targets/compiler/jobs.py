"""The commands that clang would run. Only clang knows all its options, so it is asked."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

Job = list[str]


def jobs_of(clang: Path, arguments: Sequence[str]) -> list[Job]:
    """Return each command's words, in the order in which they would run."""
    plan = subprocess.run([clang, "-###", *arguments], capture_output=True)
    lines = (line for line in os.fsdecode(plan.stderr).splitlines() if line.startswith(' "'))
    return [shlex.split(line.replace("\\$", "$")) for line in lines]
