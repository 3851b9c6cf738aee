"""Runs clang as it was asked to, with the pass; and after a link, checks the program."""

import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pudica.targets.compiler import toolchain
from pudica.targets.compiler.jobs import Job, jobs_of
from pudica.targets.compiler.microns import DEFAULT_STACK_KIB, MICRON_STACK_KIB
from pudica.targets.compiler.microns.sizes import sizes_compiled
from pudica.targets.host.cache import Progress
from pudica.validators.common.native import native_file
from pudica.validators.errors import InputError

STACK_KIB = range(2, 29)
_NO_LINK = {"-c", "-S", "-E", "-M", "-MM", "-fsyntax-only", "-r", "-###"}
# The check needs the symbols and lines, so these take effect after it.
_STRIPS = {"-s", "-Wl,-s", "-Wl,--strip-all"}


@dataclass(frozen=True)
class Options:
    """The options of `pudica cc` itself, as opposed to those that go to clang."""

    stack_kib: int
    accept_weak_storage: bool = False
    faults: Sequence[str] = ()  # PUDICA_LAB_ macros, for the lab's controls
    micron_stack_kib: int = DEFAULT_STACK_KIB
    shows_microns: bool = False
    micron_runtime: Path | None = None  # in place of the deployed one, likewise

    def __post_init__(self) -> None:
        if self.stack_kib not in STACK_KIB:
            raise InputError(
                f"--region-stack takes {STACK_KIB[0]} to {STACK_KIB[-1]} KiB: "
                "a transaction must fit in the L1 cache"
            )
        if self.micron_stack_kib not in MICRON_STACK_KIB:
            sizes = f"{MICRON_STACK_KIB[0]} to {MICRON_STACK_KIB[-1]}"
            raise InputError(f"--micron-stack takes {sizes} KiB")

    def defines(self) -> list[str]:
        """Return the -D flags with which the runtime is built for these options."""
        return [
            f"-DPEAPODS_STACK_SIZE={self.stack_kib * 1024}",
            f"-DPEAPODS_ACCEPT_WEAK_STORAGE={self.accept_weak_storage:d}",
            *(f"-D{fault}" for fault in self.faults),
        ]


def _compile_flags(progress: Progress) -> list[str]:
    # From 17 on, it would take the place of the declarations in the debug information.
    no_tracking = ["-Xclang", "-fexperimental-assignment-tracking=disabled"]
    version = toolchain.llvm_version(toolchain.clang()) or 0
    return [
        "--start-no-unused-arguments",
        f"-fpass-plugin={toolchain.build_pass(progress)}",
        *("-D__PEAPODS__=1", "-D__MICRON__=1"),
        *("-isystem", str(toolchain.source_folder() / "include")),
        # The pass needs lines, scopes and types. Lifetime markers would merge the paths out of
        # a scope, and hide which of them have closed their region.
        *("-g", "-Xclang", "-disable-lifetime-markers"),
        *(no_tracking if version >= 17 else []),
        "--end-no-unused-arguments",
    ]


def _link_command(arguments: Sequence[str], jobs: Sequence[Job]) -> Job:
    """Return the linker's command line, or nothing if clang would not link."""
    words = jobs[-1] if jobs and _NO_LINK.isdisjoint(arguments) else []
    return words if "-m" in words and "-o" in words and "-r" not in words else []


def _run(*argv: str | Path) -> bool:
    # make's jobserver and the like arrive as open descriptors.
    with subprocess.Popen(argv, close_fds=False) as process:
        try:
            return process.wait() == 0
        finally:
            process.terminate()


def _refusals(program: Path, options: Options) -> list[str]:
    """Check a linked program as its marks require, and give it its microns, if it has any."""
    content, refusals = program.read_bytes(), []
    # Both are slow to import.
    if re.search(rb"peapods_(run|require|unprotected)", content):
        from pudica.targets.compiler.audit import audit

        refusals += audit(program, options.stack_kib * 1024)
    if re.search(rb"micron_(call_v1|unsplit)|\"micron\":\"[^\"]|no microns: link", content):
        from pudica.targets.compiler.microns.linking import LinkChoices, split_program

        choices = LinkChoices(options.micron_stack_kib * 1024, options.accept_weak_storage)
        outcome = split_program(program, choices)
        refusals += outcome.refusals
        if options.shows_microns:
            print(*outcome.description, sep="\n")
    elif options.shows_microns:
        print("This program has no microns.")
    return refusals


def compile_and_link(arguments: Sequence[str], options: Options, progress: Progress) -> bool:
    """Run clang with the pass, check what it links, and return whether all went well.

    An error or a refusal is on stderr. A program that is refused is deleted.
    """
    command = [*(word for word in arguments if word not in _STRIPS), *_compile_flags(progress)]
    if "-w" in command:  # it would also silence the errors that keep a mark from doing nothing
        command = [*(word for word in command if word != "-w"), "-Wno-everything"]
    jobs = jobs_of(toolchain.clang(), command)
    link = _link_command(command, jobs)
    if "-shared" not in link and "-lc" in link:
        command += [f"-Wl,--wrap={name}" for name in toolchain.stand_ins()]
        command += ["-Xlinker", str(options.micron_runtime or native_file("libmicron.a"))]
        command += ["-Xlinker", str(toolchain.build_runtime(options.defines(), progress))]
        # Lazy binding would spill the vector registers to the stack, and the regions' tables
        # must be read-only.
        command += ["-Wl,-z,now,-z,relro"]
    with sizes_compiled(jobs) as flags:
        if not _run(toolchain.clang(), *command, *flags):
            return False
    if not link or not (program := Path(link[link.index("-o") + 1])).is_file():  # as /dev/null
        return True
    accepted = False
    try:
        refusals = _refusals(program, options)
        sys.stderr.writelines(f"{line}\n" for line in refusals)
        accepted = not refusals
    finally:
        if not accepted:
            program.unlink()
    return accepted and (_STRIPS.isdisjoint(arguments) or _run("strip", program.absolute()))
