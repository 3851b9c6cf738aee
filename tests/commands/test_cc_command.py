"""`pudica cc` as a compiler: plain programs, scratch memory, and bad usage."""

import subprocess

import pytest

from support.regions import NEEDS_CLANG, cc, clang, run
from support.tools import assert_refused, pudica, report_of

pytestmark = NEEDS_CLANG


SCRATCH = """
#include <peapods.h>
#include <stdio.h>
#include <string.h>
PEAPODS_SECRET char key[32] = "a";
void derive(char *to, const char *from);
int main(void) {
    char scratch[32], *here = __builtin_frame_address(0);
    memset(scratch, 0, sizeof scratch);
    PEAPODS_START(&(struct peapods_args){{{NULL, 0}}});
    derive(scratch, key);
    long distance = here - scratch;
    PEAPODS_END();
    explicit_bzero(scratch, sizeof scratch);
    puts(distance > -4096 && distance < 4096 ? "in the frame" : "on the wiped stack");
}
"""


@pytest.mark.parametrize("flags", ["-O0", "-O0 -fno-builtin", "-O2 -D_FORTIFY_SOURCE=2"])
def test_scratch_that_the_program_clears_itself_is_still_protected(flags, folder):
    sources = folder / "main.c", folder / "derive.c"
    sources[0].write_text(SCRATCH)
    sources[1].write_text("void derive(char *to, const char *from) { *to = *from; }")
    clang(*flags.split(), *sources, "-o", folder / "plain")
    assert run(folder / "plain") == (0, "in the frame\n")
    assert cc(*flags.split(), *sources, "-o", folder / "out")
    assert run(folder / "out") == (0, "on the wiped stack\n")


def test_a_program_without_marks_is_an_ordinary_one(folder):
    source = b'#include <stdio.h>\nint main(void) { return puts("hello") < 0; }'
    result = pudica("cc", "-Wall", "-Werror", "-xc", "-", "-lm", input=source, cwd=folder)
    assert result.returncode == 0, result.stderr
    assert subprocess.check_output([folder / "a.out"]) == b"hello\n"
    assert "clang version" in pudica("cc", "--version").stdout
    assert pudica("cc", "-E", "-P", "-", input=b"__PEAPODS__").stdout.strip() == "1"


def test_bad_usage_is_named(folder):
    assert_refused(pudica("cc", folder / "missing.c"), "missing.c")
    assert_refused(pudica("cc", "--region-stack=99", "x.c"), "2 to 28 KiB")
    assert_refused(pudica("cc", "x.c", env={"PATH": str(folder)}), "apt install clang")


def test_without_clang_the_rsa_example_is_skipped(folder):
    report = report_of("run", "--target", "cc-rsa", "--attack", "sweep", env={"PATH": str(folder)})
    (case,) = (case for case in report["cases"] if case["target"] == "cc-rsa")
    assert case["verdict"] == "skipped" and "apt install clang" in case["reason"]
