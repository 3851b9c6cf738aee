"""Things that are built once and kept in the user's cache folder, named by their inputs."""

import fcntl
import hashlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pudica.validators.errors import PudicaError

Progress = Callable[[str], None]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pudica").absolute()


def entry(kind: str, inputs: Iterable[bytes]) -> Path:
    """Return the cache's folder for what is built from these inputs. It may not exist yet."""
    digest = hashlib.sha256()
    for data in inputs:
        digest.update(hashlib.sha256(data).digest())
    return cache_folder() / f"{kind}-{digest.hexdigest()[:16]}"


def ensure(path: Path, build: Callable[[Path], None], progress: Progress) -> Path:
    """Return an entry's path, first having `build` fill it if it is missing.

    An entry appears by one rename, so it is complete if it exists.
    """
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress(f"waiting for another build of {path.name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            partial = path.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                build(partial)
                partial.rename(path)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return path


def run_step(title: str, argv: Sequence[str | Path], folder: Path, progress: Progress) -> str:
    """Run a build command, and return its output. No process of it outlives an interrupt."""
    progress(title)
    log, started = folder / "step.log", time.monotonic()
    environment = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}
    with (
        log.open("wb") as sink,
        subprocess.Popen(
            ["setpriv", "--pdeathsig", "TERM", *argv],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            process_group=0,
        ) as process,
    ):
        try:
            while process.returncode is None:
                try:
                    process.wait(30)
                except subprocess.TimeoutExpired:
                    steps = log.read_bytes().count(b"\n")
                    progress(f"{title}: {steps:,} steps in {time.monotonic() - started:.0f} s")
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    output = log.read_text(errors="replace")
    log.unlink()
    if process.returncode:
        raise PudicaError(f"{title} failed: {' | '.join(output.splitlines()[-12:])}")
    return output
