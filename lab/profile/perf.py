"""Drives `perf stat` and `perf record` on a process that the lab started."""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pudica.validators.errors import PudicaError

WAIT_SECONDS = 60


class PerfError(PudicaError):
    """perf is missing, was refused, or failed."""


@dataclass(frozen=True)
class Count:
    """What `perf stat` says of one event."""

    value: float | None  # None where it could not be counted
    remark: str = ""
    is_exact: bool = False  # it had a counter of its own all the time


def _environment(folder: Path) -> dict[str, str]:
    """Return a bare environment for perf.

    It gets no configuration of the user's, no cache in their home, and no downloads of symbols.
    """
    return {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C", "HOME": str(folder)}


def _while_attached(argv: Sequence[str], pid: int, folder: Path, work: Callable[[], None]) -> None:
    """Do `work` while perf is attached to the process.

    perf runs `cat`, whose echo shows that counting has begun and whose end ends it.
    """
    if not shutil.which("perf"):
        packages = "linux-perf (on Ubuntu, linux-tools-$(uname -r))"
        raise PerfError(f"perf is not installed: apt-get install {packages}")
    with (
        (folder / "perf.log").open("w+") as log,
        subprocess.Popen(
            ["perf", *argv, "-p", str(pid), "--", "cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=_environment(folder),
            bufsize=0,
        ) as perf,
    ):
        assert perf.stdin and perf.stdout
        try:
            with suppress(BrokenPipeError):
                perf.stdin.write(b"!")
            if has_begun := perf.stdout.read(1) == b"!":
                work()
            perf.stdin.close()
            perf.wait(WAIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise PerfError("perf did not finish") from None
        finally:
            perf.kill()
        if perf.returncode or not has_begun:
            raise PerfError(_complaint(Path(log.name).read_text(errors="replace")))


def _complaint(log: str) -> str:
    if "perf_event_paranoid" in log:
        return "kernel.perf_event_paranoid forbids it"
    if "event syntax error" in log:
        return "this machine has no such event"
    lines = [line.strip() for line in log.splitlines() if line.strip() not in ("", "Error:")]
    return f"perf failed: {lines[0] if lines else 'it gave no reason'}"


def parse_counts(text: str) -> list[Count]:
    """Return the counts in the output of `perf stat -x;`, in the order of the events."""
    counts = []
    for line in (line for line in text.splitlines() if line[:1] not in ("", "#", ";")):
        value, unit, _event, _time, share, *_ = line.split(";")
        running = float(share or 0)
        if value.startswith("<"):
            counts.append(Count(None, value.strip("<>")))
        elif running < 100:
            counts.append(Count(float(value), f"scaled up from {running:.0f}% of the time"))
        else:
            counts.append(Count(float(value), unit, is_exact=True))
    return counts


def count(
    events: Mapping[str, str], pid: int, folder: Path, work: Callable[[], None]
) -> dict[str, Count]:
    """Count the process's events during `work`, and return them by name.

    One event that perf rejects would cost all, so each is tried alone first.
    """
    output = folder / "counts"

    def stat(chosen: Sequence[str], task: Callable[[], None]) -> list[Count]:
        options = [part for name in chosen for part in ("-e", events[name])]
        _while_attached(["stat", "-x;", "-o", str(output), *options], pid, folder, task)
        if len(counts := parse_counts(output.read_text())) != len(chosen):
            raise PerfError("perf did not give one count for each event")
        return counts

    refused = {}
    for name in events:
        try:
            stat([name], lambda: None)
        except PerfError as error:
            refused[name] = Count(None, str(error))
    if not (accepted := [name for name in events if name not in refused]):
        work()
        return refused
    counted = dict(zip(accepted, stat(accepted, work), strict=True)) | refused
    return {name: counted[name] for name in events}


def sample(
    options: Sequence[str], pid: int, folder: Path, work: Callable[[], None]
) -> Counter[str]:
    """Sample the process during `work`, and return how often each function was hit.

    No sample holds registers or stack.
    """
    data = str(folder / "samples")
    _while_attached(["record", "--no-buildid-cache", "-o", data, *options], pid, folder, work)
    argv = ["perf", "script", "-i", data, "-F", "ip,sym"]
    script = subprocess.run(argv, capture_output=True, text=True, env=_environment(folder))
    if script.returncode:
        raise PerfError(_complaint(script.stderr))
    return Counter(re.findall(r"^ *[0-9a-f]+ (\S+)", script.stdout, re.M))
