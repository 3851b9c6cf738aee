"""Finds clang, and builds the pass and the runtime for it from the sources that the wheel ships."""

import re
import shutil
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from pudica.targets.host.cache import Progress, ensure, entry, run_step
from pudica.validators.common.native import native_file
from pudica.validators.errors import InputError

RUNTIME_EXPORTS = (
    *("peapods_run_v2", "peapods_require_region_v1", "peapods_forget"),
    *("peapods_require_public", "peapods_require_listed"),
)
_BORROWED = ("core/aes.c", "core/ocb.c", "core/operation.c", "service/machine.c", "service/vault.c")
_VERSIONS = range(14, 20)
_FIX = "apt install clang llvm-dev g++"


def source_folder() -> Path:
    """Return the shipped copy of native/peapods."""
    return native_file("source/peapods/abi.h").parent


@cache
def stand_ins() -> list[str]:
    """Return the names of the C library's functions that a region may call."""
    return re.findall(r"^STAND_IN\((\w+)\)", (source_folder() / "library.def").read_text(), re.M)


def clang() -> Path:
    """Return the real path of clang. Raises InputError if it is missing or unsuitable."""
    if lacking := lacks():
        raise InputError(lacking)
    return Path(shutil.which("clang") or "").resolve()


def llvm_version(compiler: Path) -> int | None:
    """Return the major version of the LLVM headers beside the compiler, or None if there are none.

    The pass must be built against the very LLVM that loads it.
    """
    header = compiler.parent.parent / "include/llvm/Config/llvm-config.h"
    found = header.exists() and re.search(r"LLVM_VERSION_MAJOR (\d+)", header.read_text())
    return int(found[1]) if found else None


def lacks() -> str:
    """Return what this machine lacks for `pudica cc`, with the fix; or nothing."""
    if not (found := shutil.which("clang")):
        return f"there is no clang: {_FIX}"
    if (version := llvm_version(compiler := Path(found).resolve())) is None:
        return f"there are no LLVM headers for {compiler}: {_FIX}"
    if version not in _VERSIONS:
        wanted = f"{_VERSIONS[0]} to {_VERSIONS[-1]}"
        return (
            f"clang has version {version}: put one from {wanted} first in PATH, with its llvm-dev"
        )
    return ""


def cache_entry(kind: str, sources: Iterable[Path], flags: Sequence[str] = ()) -> Path:
    """Return the cache's folder for a build of these sources and flags with this clang."""
    compiler = clang()
    identity = f"{compiler} {compiler.stat().st_mtime_ns} {flags}".encode()
    files = sorted(path for path in sources if path.is_file())
    return entry(kind, [identity, Path(__file__).read_bytes(), *map(Path.read_bytes, files)])


def runtime_sources() -> list[Path]:
    """Return every path that a build of the runtime depends on."""
    here = source_folder()
    folders = (here, here / "runtime", here / "include", here / "../core", here / "../service")
    return [path for folder in folders for path in folder.iterdir()]


def pass_sources() -> list[Path]:
    """Return every path that a build of the pass depends on, for the marks of both headers."""
    here = source_folder()
    micron = here.parent / "micron"
    headers = [here / "abi.h", here / "library.def", micron / "split/abi.h"]
    return [*here.glob("pass/*"), *micron.glob("pass/*"), *headers]


def core_flags() -> list[str]:
    """Return the compiler flags that native/core is built with."""
    return (source_folder().parent / "core/flags.txt").read_text().split()


def build_pass(progress: Progress) -> Path:
    """Build the LLVM pass unless it is cached, and return the plugin's path."""
    units = (path for path in pass_sources() if path.suffix == ".cpp")
    *parts, plugin = sorted(units, key=lambda p: (p.stem == "plugin", p))

    def build(out: Path) -> None:
        config = (clang().with_name("llvm-config"), "--cxxflags")
        flags = run_step("asking llvm-config", config, out, lambda _: None).split()
        # As one unit, because LLVM's headers take most of the time.
        unit = [word for part in parts for word in ("-include", str(part))]
        options = ["--driver-mode=g++", *flags, "-std=c++17", "-shared", "-fPIC", "-o", "pass.so"]
        run_step("building the LLVM pass, once", [clang(), *options, *unit, plugin], out, progress)

    return ensure(cache_entry("pass", pass_sources()), build, progress) / "pass.so"


def build_runtime(defines: Sequence[str], progress: Progress) -> Path:
    """Build the runtime unless it is cached, and return its path.

    It is an archive, so that a program without marks gets only the stand-ins.
    """
    here = source_folder()
    sources = [*here.glob("runtime/*.[cS]"), *(here.parent / name for name in _BORROWED)]

    def build(out: Path) -> None:
        objects = sorted(f"{path.stem}.o" for path in sources if path.stem != "library")
        flags = ["-O2", "-g", "-fPIE", "-D_GNU_SOURCE", "-D__PEAPODS__", *core_flags(), *defines]
        run_step("building the runtime", [clang(), "-c", *flags, *sources], out, progress)
        roots = [f"--undefined={name}" for name in RUNTIME_EXPORTS]
        # Its other names, such as `die`, must not clash with the program's.
        exports = [f"--keep-global-symbol={name}" for name in (*RUNTIME_EXPORTS, "peapods_stack")]
        for step in (
            ["ld", "-r", "--gc-sections", *roots, "-o", "runtime.o", *objects],
            ["objcopy", *exports, "runtime.o"],
            ["ar", "rcs", "libpeapods.a", "runtime.o", "library.o"],
        ):
            run_step("packing the runtime", step, out, lambda _: None)
        for path in out.glob("*.o"):
            path.unlink()

    folder = ensure(cache_entry("runtime", runtime_sources(), defines), build, progress)
    return folder / "libpeapods.a"
