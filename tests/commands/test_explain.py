"""check --explain names the line that wrote each copy, or says why it cannot."""

import json
import re
from collections import Counter

import pytest

from pudica.lab.check.explain import reasons
from pudica.targets.unwinding import libdw
from support.explained import KEY, SOURCES, built, explained, in_memory, key_file, mark, marks
from support.tools import compile_c, pudica

pytestmark = pytest.mark.needs("ptrace")

PLACES = Counter([("live", None), ("freed", "freed"), ("static", None), ("stack", None)])


@pytest.fixture
def writers(build_folder):
    return built(build_folder, "writers")


def test_each_copy_gets_its_stacks(writers, folder):
    (case,) = explained(folder, writers, "places").values()
    assert case.verdict == "fail"
    assert marks(case) == PLACES
    (freed,) = (finding for finding in case.findings if finding.freed_by)
    assert [frame.function for frame in freed.written_by[:3]] == ["put", "places", "main"]
    assert [frame.function for frame in freed.freed_by[:2]] == ["free", "places"]
    assert freed.own_frame == freed.written_by[0]
    assert (freed.own_frame.file, freed.own_frame.module) == (
        str(SOURCES / "writers.c"),
        str(writers),
    )
    assert (freed.source_line, freed.unexplained) == ("to[i] = key[i]; /* stores */", "")
    assert case.details["explain"] == {"reruns": 3, "copies": len(case.findings), "explained": 4}


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("rewritten", [("rewritten", None)]),
        ("reading", [("read", None), ("readv", None)]),
        ("idle", [("idle", None)]),
        ("threads", [("thread", "thread")]),
        ("forks", [("inherited", None), ("inherited", None), ("child", None), ("parent", None)]),
    ],
)
def test_the_last_writer_is_named(writers, folder, mode, expected):
    assert marks(explained(folder, writers, mode)["exit"]) == Counter(expected)


def test_lazy_binding_is_named(build_folder, folder):
    case = explained(folder, built(build_folder, "writers", "-Wl,-z,lazy"), "lazy")["exit"]
    (spill,) = in_memory(case)
    assert spill.written_by[0].function == "_dl_runtime_resolve"
    assert mark([spill.own_frame], "writes") == "spill"


def test_a_stack_ends_where_the_key_stands_for_an_address(writers, folder):
    (copy,) = in_memory(explained(folder, writers, "smashes")["exit"])
    assert [frame.function for frame in copy.written_by] == ["put", "smashes"]


def test_nobody_is_named_in_shared_memory(writers, folder):
    copies = in_memory(explained(folder, writers, "shares")["exit"])
    assert {(copy.written_by, copy.unexplained) for copy in copies} == {((), reasons.SHARED)}


def test_nobody_is_named_where_addresses_do_not_repeat(writers, folder):
    (copy,) = in_memory(explained(folder, writers, "wanders")["exit"])
    assert (copy.written_by, copy.own_frame) == ((), None)
    assert copy.unexplained == reasons.NOT_REPEATED


def test_without_libdw_the_verdict_stands(writers, folder, monkeypatch):
    monkeypatch.setattr(libdw, "LIBRARY", "libdw-that-is-missing.so")
    libdw.libdw.cache_clear()
    case = explained(folder, writers, "places")["exit"]
    assert case.verdict == "fail"
    assert all("install libdw1" in finding.unexplained for finding in case.findings)
    assert "install libdw1" in case.details["explain"]["problem"]


def test_no_name_path_or_line_shows_the_key(folder):
    key, digits = key_file(folder), KEY.hex()
    (source := folder / digits[40:] / "main.c").parent.mkdir()
    source.write_text(f"""
        #include <fcntl.h>
        #include <unistd.h>
        static char kept[32];
        __attribute__((noinline)) static int load_{digits[:12]}(const char *path) {{
            return read(open(path, O_RDONLY), kept, 32) != 32; // {[*KEY[20:25]]}
        }}
        int main(int argc, char **argv) {{ return argc != 2 || load_{digits[:12]}(argv[1]); }}
    """)
    program, out = compile_c(folder / "named", source), folder / "out"
    result = pudica("check", "--explain", "--out", out, "--key", key, "--", program, key)
    assert result.returncode == 1
    (case,) = json.loads(next(out.rglob("report.json")).read_text())["cases"]
    (copy,) = case["findings"]
    assert copy["own_frame"] == {"function": None, "file": None, "line": 6, "module": str(program)}
    assert (copy["source_line"], copy["written_by"][2]["function"]) == ("", "main")
    written = [path.read_text("latin-1") for path in out.rglob("*") if path.is_file()]
    text = re.sub(r"\s", "", "".join([result.stdout, result.stderr, *written]))
    pieces = [KEY[at : at + 5] for at in range(len(KEY) - 4)]
    for piece in [*pieces, *(each[::-1] for each in pieces)]:
        assert piece.hex() not in text.lower()
        assert ",".join(map(str, piece)) not in text
