"""The guest's kernel, built from the distribution's source package."""

import os
import re
import shutil
from pathlib import Path

from pudica.targets.host.cache import Progress, ensure, entry, run_step
from pudica.validators.errors import PudicaError

CONFIG = Path(__file__).with_name("kernel.config")
# What booting, reading dumps and building a module need; the rest of the tree is over 1 GB.
KEPT = (
    *(".config", "Makefile", "Module.symvers", "System.map", "types.btf", "include", "scripts"),
    *("arch/x86/Makefile", "arch/x86/include", "arch/x86/boot/bzImage", "tools/objtool"),
)
# Options that a kernel needs besides kernel.config, if it is older than the version.
NEEDED_BEFORE = {(5, 18): ["CONFIG_DEBUG_INFO=y"]}  # since then, a DWARF version implies it


def source_archive() -> Path | None:
    """Return the oldest Linux source archive installed, which is the distribution's default."""
    archives = Path("/usr/src").glob("linux-source-*.tar.*")
    return min(archives, key=_version, default=None)


def _version(archive: Path) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", archive.name.partition(".tar")[0])))


def configuration(archive: Path) -> str:
    """Return the options to merge over tinyconfig, for the version in the archive's name."""
    needed = (options for since, options in NEEDED_BEFORE.items() if _version(archive) < since)
    return CONFIG.read_text() + "".join(f"{option}\n" for options in needed for option in options)


def kernel_folder(archive: Path) -> Path:
    """Return the cache's folder for this archive's kernel, whether or not it is built."""
    # The archive's end holds its checksums, and reading it all would slow every run.
    with archive.open("rb") as stream:
        stream.seek(max(archive.stat().st_size - 65536, 0))
        return entry("kernel", [stream.read(), configuration(archive).encode()])


def build_kernel(archive: Path, progress: Progress) -> Path:
    """Build the kernel unless it is cached, and return its folder."""
    return ensure(kernel_folder(archive), lambda out: _build(archive, out, progress), progress)


def _build(archive: Path, out: Path, progress: Progress) -> None:
    (tree := out / "tree").mkdir()
    make = ["make", f"-j{len(os.sched_getaffinity(0))}", "KBUILD_BUILD_USER=pudica"]
    make += ["KBUILD_BUILD_HOST=guest"]
    merge = ["scripts/kconfig/merge_config.sh", "-m", ".config", "pudica.config"]
    run_step("unpacking Linux", ["tar", "xf", archive, "--strip-components=1"], tree, progress)
    (tree / "pudica.config").write_text(configuration(archive))
    for argv in ([*make, "tinyconfig"], merge, [*make, "olddefconfig"]):
        run_step("configuring Linux", argv, tree, progress)
    # Kconfig drops an option silently when something that it depends on is off.
    wanted = set(re.findall(r"^CONFIG_.*", configuration(archive), re.M))
    if dropped := wanted - set((tree / ".config").read_text().splitlines()):
        raise PudicaError(f"{archive.name} does not take {', '.join(sorted(dropped))}")
    run_step("building Linux", [*make, "bzImage", "modules"], tree, progress)
    types = ["pahole", "--btf_encode_detached=types.btf", "vmlinux"]
    run_step("extracting its types", types, tree, progress)
    for name in KEPT:
        if (tree / name).exists():
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).rename(out / name)
    shutil.rmtree(tree)
