"""Reads the stacks of `--explain`: which calls are the user's, and how to name them."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path, PurePath

from pudica.reports.report import Report
from pudica.validators.findings import Finding, Problem
from pudica.validators.places import Frame

# These only copy, read and free on their caller's behalf.
_BASE_LIBRARY = re.compile(r"(libc|libpthread|libstdc\+\+|libc\+\+(abi)?|libstd|ld|libgcc_s)[.-]")
# A compiler's or a package manager's source, whose code is built into the user's program.
_FOREIGN_SOURCE = re.compile(r"^/(usr/(include|lib)|rustc)/|/\.cargo/|/(site|dist)-packages/")


def is_explained(finding: Finding) -> bool:
    """Whether `--explain` named the code. The lab's own attacks name modules without a path."""
    stacks = (*finding.written_by, *finding.freed_by)
    has_path = any(os.path.isabs(frame.module or "") for frame in stacks)
    return finding.problem is Problem.COPY and bool(finding.own_frame or has_path)


def module_name(frame: Frame) -> str:
    """Return the file name of the frame's program or library, or "" if it is unknown."""
    return PurePath(frame.module or "").name


def is_beside(frame: Frame, own: Frame) -> bool:
    """Whether the frame is of the same code as `own`, which is known to be the user's."""
    if frame == own:
        return True
    if frame.module != own.module or bool(frame.file) != bool(own.file):
        return False
    is_same_kind = (frame.file or "").endswith(".py") == (own.file or "").endswith(".py")
    return is_same_kind and not _FOREIGN_SOURCE.search(frame.file or "")


def calls_below(stack: Sequence[Frame], own: Frame | None) -> list[Frame]:
    """Return what the user's code had called, innermost first; all, if none of it is the user's."""
    if own in stack:
        return list(stack[: stack.index(own)])
    return list(takewhile(lambda frame: not (own and is_beside(frame, own)), stack))


def in_libraries(frames: Sequence[Frame], own: Frame | None) -> list[Frame]:
    """Return the frames in other modules than the user's, but for the C and C++ runtimes."""
    return [
        frame
        for frame in frames
        if frame.module
        and not (own and frame.module == own.module)
        and not _BASE_LIBRARY.match(module_name(frame))
    ]


def source_root() -> str:
    """Return the repository that the working folder is in, or else that folder."""
    try:
        here = Path.cwd()
    except OSError:
        return "/"
    return str(next((up for up in (here, *here.parents) if os.path.exists(up / ".git")), here))


def root_of(report: Report) -> str:
    """Return the folder to which the report's source files are shown as relative."""
    return report.source_root or source_root()


def relative(file: str, root: str) -> str:
    """Return the path from `root`, or the whole path of a file outside it."""
    path = PurePath(os.path.normpath(file))
    return str(path.relative_to(root) if root != "/" and path.is_relative_to(root) else path)


def frame_words(frame: Frame, root: str) -> str:
    """Return a call as "signer.c:42 in load_key", or as much of that as is known."""
    if not frame.file:
        return " in ".join(filter(None, (frame.function, module_name(frame)))) or "unknown code"
    line = relative(frame.file, root) + (f":{frame.line}" if frame.line else "")
    return f"{line} in {frame.function}" if frame.function else line
