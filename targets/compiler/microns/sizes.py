"""Has clang compile the sizes of MICRON_IN and MICRON_OUT.

A size may name a later parameter, so the mark keeps it as text. For each one, a function with the
same parameters is added to the end of the file as clang sees it, and the pass calls that.
"""

import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pudica.targets.compiler.jobs import Job

_ACTIONS = {"-E", "-Eonly", "-S", "-fsyntax-only", "-emit-obj", "-emit-llvm", "-emit-llvm-bc"}
_OUTPUTS = {"-o", "-dependency-file", "-MT", "-serialize-diagnostic-file"}
_FORMS_OF_OUTPUT = {"-P", "-dM", "-dD", "-dI", "-C", "-CC", "-MG", "-frewrite-includes"}
_STRING = rb'"(?:\\.|[^"\\\n])*"'
_TOKEN = re.compile(
    rb'__attribute__\(\(annotate\("micron\." "(?:in|out)" ":" "(?P<number>\d+)" ":" '
    rb"(?P<size>%s)\)\)\)"
    rb"|^# (?P<line>\d+) (?P<file>%s).*\n"
    rb"|%s|'(?:\\.|[^'\\\n])*'|[()]" % (_STRING, _STRING, _STRING),
    re.MULTILINE,
)
# For `char text[32]` as a parameter, `sizeof text` is that of a pointer.
_DIAGNOSTICS = b"""

#pragma clang diagnostic ignored "-Weverything"
#pragma clang diagnostic error "-Wsizeof-array-argument"
"""
_NOT_OF_PARAMETERS = re.compile(rb"^#.*|__attribute__\(\(annotate\(\"micron.string\"\)\)\)", re.M)


def _preprocessed(job: Job) -> bytes:
    kept = [
        word
        for before, word in zip(["", *job], job, strict=False)
        if word not in _ACTIONS | _OUTPUTS | _FORMS_OF_OUTPUT and before not in _OUTPUTS
    ]
    # An error is for the real run to report.
    return subprocess.run([*kept, "-E"], stdin=subprocess.DEVNULL, capture_output=True).stdout


def _size_function(mark: re.Match[bytes], place: bytes, parameters: bytes) -> bytes:
    bare = _TOKEN.sub(lambda token: b"" if token["size"] else token[0], parameters)
    head = b"unsigned long long __micron_size_%s%s" % (mark["number"], bare)
    head = _NOT_OF_PARAMETERS.sub(b"", head).replace(b"\n", b" ")
    size = re.sub(rb"\\(.)", rb"\1", mark["size"][1:-1])
    # A pointer or a fraction is an error here, where a plain return would convert it.
    return b"#line %s\n%s { return (%s) | 0; }\n" % (place, head, size)


def size_functions(source: bytes) -> Iterator[bytes]:
    """Yield the C function for each sized mark in preprocessed code."""
    file, line, counted_to = b'""', 1, 0
    open_lists: list[tuple[int, list[tuple[re.Match[bytes], bytes]]]] = []
    for token in _TOKEN.finditer(source):
        if token["file"]:
            file, line, counted_to = token["file"], int(token["line"]), token.end()
        elif token[0] == b"(":
            open_lists.append((token.start(), []))
        elif token["size"] and open_lists:
            line, counted_to = line + source.count(b"\n", counted_to, token.start()), token.start()
            open_lists[-1][1].append((token, b"%d %s" % (line, file)))
        elif token[0] == b")" and open_lists:
            start, marks = open_lists.pop()
            for mark, place in marks:
                yield _size_function(mark, place, source[start : token.end()])


@contextmanager
def sizes_compiled(jobs: Sequence[Job]) -> Iterator[list[str]]:
    """Yield the flags with which clang sees each C file of the jobs with its size functions."""
    flags: list[str] = []
    with tempfile.TemporaryDirectory(prefix="pudica-cc-") as folder:
        for number, job in enumerate(jobs):
            name = job[-1]
            if job[-3:-1] != ["-x", "c"] or ";" in name or not Path(name).is_file():
                continue
            source = _preprocessed(job)
            if b'"micron." ' in source and (functions := b"".join(size_functions(source))):
                longer = Path(folder, f"{number}.c")
                longer.write_bytes(Path(name).read_bytes() + _DIAGNOSTICS + functions)
                flags += ["-Xclang", "-remap-file", "-Xclang", f"{name};{longer}"]
        yield ["--start-no-unused-arguments", *flags, "--end-no-unused-arguments"]
