"""The scenario's own commands: setup, ready, load, steps and proof."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pudica.lab.check.canaries import Placeholders
from pudica.targets.tracing.supervisor import Command, Supervisor


def step_output(places: Placeholders, number: int) -> Path:
    """Return the file for a step's output. Each has its own, as it may be a bare signature."""
    return places.output.with_name(f"step-{number}-output")


def earlier_signature(places: Placeholders, number: int) -> Path:
    """Return the file that keeps what {signature} held before a step, which may overwrite it."""
    return places.output.with_name(f"step-{number}-signature")


def proof_output(places: Placeholders) -> Path:
    """Return the file for the proof's output."""
    return places.output.with_name("proof-output")


@contextmanager
def shell(
    command: str, folder: Path, variables: Mapping[str, str], output: Path
) -> Iterator[Supervisor]:
    """Start a shell command, and yield its supervisor.

    It is supervised so that whatever it starts ends with it. Its memory is not read.
    """
    with output.open("ab") as sink, open(os.devnull) as nothing:
        descriptors = {0: nothing.fileno(), 1: sink.fileno(), 2: sink.fileno()}
        started = Command(
            ["/bin/sh", "-c", command], {**os.environ, **variables}, folder, descriptors
        )
        with Supervisor(started) as supervisor:
            yield supervisor
