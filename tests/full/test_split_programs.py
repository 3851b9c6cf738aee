"""A split program does what its plain build does."""

import re
import subprocess

import pytest

from support.microns import FLAGS, NEEDS_MICRONS, SOURCES, built, outcome, split
from support.tools import program, pudica

pytestmark = NEEDS_MICRONS


def modes_of(name):
    return [
        (name, mode) for mode in re.findall(r"MODE\((\w+)\)", (SOURCES / f"{name}.c").read_text())
    ]


def assert_alike(build_folder, folder, name, mode, *flags, prefix=(), warning="", **options):
    status, output, errors = outcome(built(build_folder, name, "-O2", plain=True), mode, cwd=folder)
    assert status < 90 and output and not errors
    split_build = built(build_folder, name, *flags, **options)
    assert outcome(*prefix, split_build, mode, cwd=folder) == (status, output, warning)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize(("name", "mode"), modes_of("crossing") + modes_of("posix"))
def test_it_does_the_same(name, mode, level, build_folder, folder):
    assert_alike(build_folder, folder, name, mode, level)


@pytest.mark.parametrize(
    "flags",
    [
        "-O3 -D_FORTIFY_SOURCE=2 -fstack-protector-all",
        "-Os -ffunction-sections -fdata-sections -Wl,--gc-sections -s",
        "-O1 -fno-pie -no-pie -g0",
        "-O2 -fPIC -static",
    ],
)
def test_with_other_flags(flags, build_folder, folder):
    for name, mode in modes_of("crossing"):
        assert_alike(build_folder, folder, name, mode, *flags.split())


def test_without_secret_memory_it_runs_only_if_told_to(build_folder, folder):
    without = program(build_folder, "without"), 447
    status, output, errors = outcome(*without, built(build_folder, "posix", "-O2"), "files")
    assert (status, output) == (2, "")
    assert "no memfd_secret" in errors and "pudica cc --accept-weak-storage" in errors
    warning = "pudica: warning: no memfd_secret: root could read the keys\n"
    options = {"prefix": without, "warning": warning, "accept_weak_storage": True}
    for name, mode in modes_of("posix"):
        assert_alike(build_folder, folder, name, mode, "-O2", **options)


def test_another_compiler_ignores_the_marks(folder):
    include = pudica("cc", "--print-include-dir").stdout.strip()
    arguments = [*FLAGS, "-isystem", include, SOURCES / "crossing.c", "-o", folder / "plain"]
    subprocess.run(["gcc", *arguments], check=True)
    assert outcome(folder / "plain", "among_microns") == (0, "60\n333\n", "")


FILES = {
    "vault.h": """#include <micron.h>
        MICRON("vault") int store(MICRON_IN(size) const char *data, unsigned size);
        int stored(void);""",
    "my vault.c": """#include "vault.h"
        static int count;
        MICRON("vault") static int tell(void) { return count; }
        int store(const char *bytes, unsigned length) { return count += bytes[length - 1]; }
        int stored(void) { return tell(); }""",
    "other.c": """#include <micron.h>
        static int count;
        MICRON("other") static int tell(void) { return --count; }
        int other(void) { return tell(); } // no end of line""",
    "main.c": """\ufeff#include <stdio.h>\r\n#include "vault.h"\r\nint other(void);\r
        int main(void) { store("\\1\\2", 2); printf("%d %d %s", stored(), other(), __FILE__); }""",
}


@pytest.mark.parametrize("how", ["-c", "-c -save-temps", "-S", "-E"])
def test_files_that_are_compiled_apart_and_archived(how, folder, monkeypatch):
    monkeypatch.chdir(folder)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    suffix = {"-S": "s", "-E": "i"}.get(how, "o")
    for name in ("my vault", "other", "main"):
        made = f"{name}.{suffix}"
        assert split("-O2", "-Werror", "-MD", *how.split(), f"{name}.c", "-o", made)
        assert suffix == "o" or split("-c", made)
    assert "pudica-cc-" not in (folder / "main.d").read_text()
    subprocess.run(["ar", "rc", "libparts.a", "my vault.o", "other.o"], check=True)
    result = pudica("cc", "--show-microns", "main.o", "-L.", "-lparts")
    assert result.stdout.splitlines() == [
        "micron other",
        "  entries: tell (from main)",
        "  functions: tell",
        "  globals: count",
        "  further system calls: none",
        "micron vault",
        "  entries: store (from main), tell (from main)",
        "  functions: store, tell",
        "  globals: count",
        "  further system calls: none",
    ]
    assert outcome(folder / "a.out") == (0, "2 -1 main.c", "")
