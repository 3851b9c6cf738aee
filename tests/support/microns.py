"""Building and running the programs of tests/programs/split."""

import subprocess

import pytest

from pudica.targets.compiler import toolchain
from pudica.targets.compiler.driver import Options, compile_and_link
from support.regions import clang
from support.tools import TESTS

NEEDS_MICRONS = [
    pytest.mark.skipif(bool(toolchain.lacks()), reason=toolchain.lacks()),
    pytest.mark.needs("aesni", "memfd_secret"),
]
SOURCES = TESTS / "programs" / "split"
FLAGS = ["-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-pthread"]


def split(*arguments, **options):
    return compile_and_link([*map(str, arguments)], Options(8, **options), lambda _: None)


def built(build_folder, name, *flags, plain=False, **options):
    output = build_folder / "-".join([name, *flags, *map(str, options.values()), str(plain)])
    arguments = [*FLAGS, *flags, SOURCES / f"{name}.c", "-o", output]
    if not output.exists():
        assert clang(*arguments) is None if plain else split(*arguments, **options)
    return output


def outcome(*argv, **options):
    """The status, stdout and stderr, once no process has the last two open."""
    options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("env", {})
    done = subprocess.run([*map(str, argv)], capture_output=True, text=True, timeout=60, **options)
    return done.returncode, done.stdout, done.stderr
