"""Builds the kernel module from the sources that the wheel ships."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from pudica.targets.host.cache import Progress, ensure, entry, run_step
from pudica.validators.common.native import native_file
from pudica.validators.errors import PudicaError

PRODUCTS = ("mimosa.ko", "guest/provoke.ko")


def build_module(headers: Path, faults: Sequence[str], progress: Progress) -> Path:
    """Build the module unless it is cached, and return the folder with mimosa.ko.

    `faults` are PUDICA_LAB_ macros; the real module has none.
    """
    source = native_file("source/Kbuild").parent
    files = sorted(path for path in source.rglob("*") if path.is_file())
    inputs = [str(headers).encode(), (headers / "Module.symvers").read_bytes()]
    inputs += [" ".join(faults).encode(), *(path.read_bytes() for path in files)]

    def build(out: Path) -> None:
        tree = shutil.copytree(source, out / "tree")
        make = ["make", "-s", f"-j{len(os.sched_getaffinity(0))}", "-C", str(headers), f"M={tree}"]
        title = f"building the module ({' '.join(faults) or 'as deployed'})"
        output = run_step(title, [*make, f"LAB={' '.join(faults)}", "modules"], tree, progress)
        (out / "build.log").write_text(output)
        for name in PRODUCTS[: 2 if faults else 1]:
            if not (tree / name).exists():
                raise PudicaError(f"{title} left no {name}")
            (tree / name).rename(out / Path(name).name)
        shutil.rmtree(tree)

    return ensure(entry("module", inputs), build, progress)
