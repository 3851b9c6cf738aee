"""Builds of `peapods` with one seeded defect each. The patches are in native/defects."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from pudica.targets.base import Target
from pudica.targets.host.cache import Progress, ensure, entry, run_step
from pudica.targets.peapods import PEAPODS, replica_of
from pudica.validators.common.native import native_file
from pudica.validators.errors import InputError, PudicaError

FOLDERS = ("core", "requests", "service")
PROGRAMS = ("pudica-service", "lab-peapods")


@dataclass(frozen=True)
class Defect:
    """A patch that seeds one fault into the service's source."""

    name: str
    summary: str
    patch: Path


def all_defects() -> dict[str, Defect]:
    """Return the shipped defects by name. A patch's first line is its summary."""
    patches = sorted(native_file("defects/Makefile").parent.glob("*.patch"))
    return {p.stem: Defect(p.stem, p.read_text().partition("\n")[0], p) for p in patches}


def defect_named(name: str) -> Defect:
    """Return the defect, or raise an InputError that lists the known ones."""
    if name not in (known := all_defects()):
        raise InputError(f"there is no defect {name!r}: choose from {', '.join(known)}")
    return known[name]


def _require_tools() -> None:
    packages = {"cc": "gcc", "make": "make", "patch": "patch"}
    if missing := [package for tool, package in packages.items() if not shutil.which(tool)]:
        raise PudicaError(f"the build needs more tools: apt-get install {' '.join(missing)}")


def _make(tree: Path, title: str, progress: Progress, *flags: str) -> None:
    run_step(title, ["make", "-s", f"-j{len(os.sched_getaffinity(0))}", *flags], tree, progress)


def _sound_tree(progress: Progress) -> Path:
    """Return the service's source without a defect.

    It is built, so that a copy of it recompiles only what a patch changes.
    """
    _require_tools()
    source, makefile = native_file("source/Kbuild").parent, native_file("defects/Makefile")
    files = [makefile, *sorted(path for name in FOLDERS for path in (source / name).iterdir())]

    def build(out: Path) -> None:
        shutil.copyfile(makefile, out / "Makefile")
        for name in FOLDERS:
            shutil.copytree(source / name, out / name, copy_function=shutil.copyfile)
        _make(out, "building the service from its source", progress)

    return ensure(entry("service", map(Path.read_bytes, files)), build, progress)


def check_out(defect: Defect | None, folder: Path, progress: Progress) -> None:
    """Fill an empty folder with the service's source, defect included."""
    shutil.copytree(_sound_tree(progress), folder, dirs_exist_ok=True)
    if defect is None:
        return
    argv = [
        "patch",
        "-p1",
        "--batch",
        "--forward",
        "--no-backup-if-mismatch",
        "-i",
        str(defect.patch),
    ]
    run_step(f"applying {defect.name}", argv, folder, lambda _: None)


def defective_target(defect: Defect | None, progress: Progress) -> Target:
    """Build `peapods` with the defect, and return it as a target.

    Without a defect, it shows that this way of building is not what the attacks catch.
    """
    sound = _sound_tree(progress)
    if defect is None:
        return _target("none", sound / "build")

    def build(out: Path) -> None:
        check_out(defect, out / "tree", progress)
        _make(out / "tree", f"building {defect.name}", progress)
        for program in PROGRAMS:
            (out / "tree" / "build" / program).rename(out / program)
        shutil.rmtree(out / "tree")

    inputs = sound.name.encode(), defect.patch.read_bytes()
    return _target(defect.name, ensure(entry("defect", inputs), build, progress))


def edited_target(tree: Path, progress: Progress) -> Target:
    """Build a folder that `check_out` filled, and return it as a target."""
    if not all((tree / name).exists() for name in ("Makefile", *FOLDERS)):
        raise InputError(f"{tree} is no folder that `pudica defects checkout` made")
    _require_tools()
    try:
        # Times cannot be trusted: an edit may be copied in with an old one, or change the flags.
        _make(tree, "building", progress, "--always-make")
    except PudicaError as error:
        raise InputError(str(error)) from None
    return _target("edited", tree.absolute() / "build")


def _target(name: str, folder: Path) -> Target:
    program, lab_program = (str(folder / each) for each in PROGRAMS)
    variants = (replica_of(name, program),)
    return replace(PEAPODS, name=name, program=program, lab_program=lab_program, variants=variants)
