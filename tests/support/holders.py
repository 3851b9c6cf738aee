"""A process that holds a key, for `pudica scan --pid`."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from support.lives import lockbox


@contextmanager
def holding(build_folder, key, place):
    """Yield the lockbox, once it has the key in that place."""
    argv = [lockbox(build_folder), "hold", key, place]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process
        finally:
            process.kill()


def signals_counted(process):
    """End the lockbox, which shows that it still runs, and return how many signals it got."""
    output, _ = process.communicate(timeout=60)
    assert process.returncode == 0
    return int(output)


def status_of(pid, name):
    return Path(f"/proc/{pid}/status").read_text().partition(f"\n{name}:")[2].split()[0]
