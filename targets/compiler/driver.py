"""Runs clang as it was asked to, with the pass; and after a link, checks the program."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pudica.targets.compiler import toolchain
from pudica.targets.host.cache import Progress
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

    def __post_init__(self) -> None:
        if self.stack_kib not in STACK_KIB:
            raise InputError(
                f"--region-stack takes {STACK_KIB[0]} to {STACK_KIB[-1]} KiB: "
                "a transaction must fit in the L1 cache"
            )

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
        "-D__PEAPODS__=1",
        *("-isystem", str(toolchain.source_folder() / "include")),
        # The pass needs lines, scopes and types. Lifetime markers would merge the paths out of
        # a scope, and hide which of them have closed their region.
        *("-g", "-Xclang", "-disable-lifetime-markers"),
        *(no_tracking if version >= 17 else []),
        "--end-no-unused-arguments",
    ]


def _link_command(arguments: Sequence[str]) -> list[str]:
    """Return the linker's command line as clang would run it, or nothing if it would not link.

    Only clang knows all its options, so it is asked.
    """
    if _NO_LINK.intersection(arguments):
        return []
    plan = subprocess.run([toolchain.clang(), "-###", *arguments], capture_output=True)
    jobs = [line for line in os.fsdecode(plan.stderr).splitlines() if line.startswith(' "')]
    words = shlex.split(jobs[-1].replace("\\$", "$")) if jobs else []
    return words if "-m" in words and "-o" in words and "-r" not in words else []


def _run(*argv: str | Path) -> bool:
    # make's jobserver and the like arrive as open descriptors.
    with subprocess.Popen(argv, close_fds=False) as process:
        try:
            return process.wait() == 0
        finally:
            process.terminate()


def _passes_audit(program: Path, options: Options) -> bool:
    if not re.search(rb"peapods_(run|require|unprotected)", program.read_bytes()):
        return True
    from pudica.targets.compiler.audit import audit  # slow to import

    refusals = audit(program, options.stack_kib * 1024)
    sys.stderr.writelines(f"{line}\n" for line in refusals)
    return not refusals


def compile_and_link(arguments: Sequence[str], options: Options, progress: Progress) -> bool:
    """Run clang with the pass, audit what it links, and return whether all went well.

    An error or a refusal is on stderr. A program that is refused is deleted.
    """
    command = [*(word for word in arguments if word not in _STRIPS), *_compile_flags(progress)]
    if not (link := _link_command(command)):
        return _run(toolchain.clang(), *command)
    if "-shared" not in link and "-lc" in link:
        command += [f"-Wl,--wrap={name}" for name in toolchain.stand_ins()]
        command += ["-Xlinker", str(toolchain.build_runtime(options.defines(), progress))]
        # Lazy binding would spill the vector registers to the stack, and the regions' tables
        # must be read-only.
        command += ["-Wl,-z,now,-z,relro"]
    program, accepted = Path(link[link.index("-o") + 1]), False
    if not _run(toolchain.clang(), *command):
        return False
    if not program.is_file():  # such as /dev/null
        return True
    try:
        accepted = _passes_audit(program, options)
    finally:
        if not accepted:
            program.unlink()
    return accepted and (_STRIPS.isdisjoint(arguments) or _run("strip", program.absolute()))
