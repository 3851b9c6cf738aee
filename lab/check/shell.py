"""The scenario's own commands: setup, ready and load."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pudica.targets.tracing.supervisor import Command, Supervisor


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
