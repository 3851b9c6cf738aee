"""Opens a running process as a capture, for `pudica scan --pid`."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pudica.targets.tracing.attaching import write_core_of
from pudica.validators.capture import Capture
from pudica.validators.dumps import open_dump


@contextmanager
def open_process(pid: int, is_secret: Callable[[str], bool]) -> Iterator[tuple[Capture, list[str]]]:
    """Yield a core of the process, which is running again by then, and the core's flaws.

    The core's file has no name, so nothing is left of it however the scan ends.
    """
    with tempfile.TemporaryFile(prefix="pudica-") as file:
        core = write_core_of(pid, file.fileno())
        program = "process" if is_secret(core.program) else core.program
        with open_dump(Path(f"/proc/self/fd/{file.fileno()}"), f"{program} (pid {pid})") as capture:
            yield capture, [f"the thread with id {tid} did not stop" for tid in core.restless]
