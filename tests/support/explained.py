"""The programs in programs/explained, whose comments mark the lines that --explain must name."""

import random
import re
from collections import Counter
from pathlib import Path

from pudica.targets.unwinding.names import LAZY_BINDING
from support.checks import cases_of
from support.tools import TESTS, compile_c

SOURCES = TESTS / "programs" / "explained"
# Always the same: a fresh key may match a byte beside its copy, and is then another finding.
KEY = random.Random(14).randbytes(32)


def key_file(folder):
    (path := folder / "secret.bin").write_bytes(KEY)
    return path


def built(build_folder, name, *flags):
    suffix = "".join(filter(str.isalnum, "".join(flags)))
    output = build_folder / f"explained-{name}{suffix}"
    return compile_c(output, SOURCES / f"{name}.c", "-Wl,-z,now", *flags)


def explained(folder, *command, **options):
    """Return the cases of a program that gets the key's file as its last argument."""
    key = key_file(folder)
    return cases_of(*command, key, keys=[key], explain=True, **options)


def mark(stack, verb):
    """Return the innermost mark in a stack: "heap" for a line with "writes: heap"."""
    for frame in stack:
        if frame.file and frame.line and Path(frame.file).parent == SOURCES:
            line = Path(frame.file).read_text().splitlines()[frame.line - 1]
            if found := re.search(rf"{verb}: ([\w ]*\w)", line):
                return found[1]
    return "unmarked" if stack else None


def in_memory(case):
    return [finding for finding in case.findings if finding.region != "register"]


def without_spills(findings):
    """Leave out lazy binding's copies, which depend on the CPU and on how libraries were linked."""
    return [f for f in findings if LAZY_BINDING not in (frame.function for frame in f.written_by)]


def marks(case):
    """Count the copies by the marks of their writer and of what freed them."""
    return Counter(
        (mark(finding.written_by, "writes"), mark(finding.freed_by, "frees"))
        for finding in without_spills(in_memory(case))
    )
