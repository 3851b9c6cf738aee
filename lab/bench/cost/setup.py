"""How a part was run. Its case records that, so that no baseline of another kind is accepted."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from pudica.lab.bench.cost.launcher import Launcher
from pudica.lab.bench.programs import WAIT_SECONDS, find_program
from pudica.reports.text import printable, shell_line
from pudica.targets.host.compiling import MissingPackageError
from pudica.validators.errors import InputError


def _with_version(name: str) -> str | None:
    try:
        argv = [find_program(name, name), "--version"]
        told = subprocess.run(argv, capture_output=True, timeout=WAIT_SECONDS).stdout
    except (MissingPackageError, OSError, subprocess.TimeoutExpired):
        return None  # which the part itself reports
    found = re.search(rb"\d+(\.\d+)+", told)
    return f"{name} {found[0].decode()}" if found else name


def setup_of(part: str, launcher: Launcher | None, loopback: bool) -> dict[str, object]:
    """Return the details of the part's case."""
    return {
        "under": shell_line(launcher.words) if launcher else None,
        "loopback": loopback,
        "timed": _with_version("stress-ng" if part == "memory" else "redis-server"),
    }


def require_alike(path: Path, earlier: Mapping[str, object], now: Mapping[str, object]) -> None:
    """Refuse the baseline at `path` if its setup alone would change `kept`."""
    for option in ("under", "loopback"):
        if earlier.get(option) and not now[option]:
            raise InputError(f"{path} was made with --{option}: give it here too")
        if now[option] and not earlier.get(option):
            raise InputError(f"{path} was made without --{option}: leave it out here too")
    # Under a launcher, each run divides by its own plain figures.
    if not now["under"] and now["timed"] not in (None, earlier.get("timed")):
        theirs = printable(str(earlier.get("timed")))
        raise InputError(f"{path} timed {theirs}, which is no measure for {now['timed']}")
