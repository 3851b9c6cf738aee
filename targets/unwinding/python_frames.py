"""The frames of a Python program, which pystack reads out of its interpreter."""

import logging
import re
from collections.abc import Sequence

from pudica.targets.unwinding.snapshot import CodeLayout
from pudica.validators.places import Frame

INTERPRETER = re.compile(r"/(lib)?python[\d.]*[dmt]*(\.so[\d.]*)?$")
EVALUATOR = "_PyEval_EvalFrameDefault"


def is_python(layout: CodeLayout) -> bool:
    """Whether the process has CPython in it."""
    return any(INTERPRETER.search(file.path) for file in layout.files)


def python_frames(pid: int, tid: int, program: str) -> list[Frame]:
    """Return a stopped thread's Python calls, innermost first; none if they cannot be read."""
    # Imported here because it is slow to load, and most programs are not Python's.
    from pystack.engine import get_process_threads

    # Its messages quote what it has read from the process.
    logging.getLogger("pystack").setLevel(logging.CRITICAL + 1)
    try:
        threads = get_process_threads(pid, stop_process=False)
    except Exception:  # of many kinds, while the interpreter starts or ends
        return []
    codes = [frame.code for thread in threads if thread.tid == tid for frame in thread.frames]
    return [
        Frame(code.scope, code.filename, max(code.location.lineno, 0) or None, program)
        for code in reversed(codes)
    ]


def with_python_frames(native: list[Frame], python: Sequence[Frame]) -> list[Frame]:
    """Return a stack in which Python's calls stand for the interpreter's work on them."""
    if not python:
        return native
    evaluating = [at for at, frame in enumerate(native) if frame.function == EVALUATOR]
    return [*native[: min(evaluating, default=len(native))], *python]
