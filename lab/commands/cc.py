"""`pudica cc`: compiles C, and protects what it marks with peapods.h or micron.h."""

from typing import Annotated

import typer

from pudica.lab.commands.common import tell
from pudica.lab.verdicts.run import EXIT_BAD_INPUT
from pudica.targets.compiler.microns import DEFAULT_STACK_KIB

CONTEXT_SETTINGS = {"ignore_unknown_options": True}


def cc(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="CLANG_ARG...", help="As for clang.")
    ] = None,
    region_stack: Annotated[
        int, typer.Option(metavar="KIB", help="When linking: the stack that regions run on.")
    ] = 8,
    micron_stack: Annotated[
        int, typer.Option(metavar="KIB", help="When linking: the stack of each thread in a micron.")
    ] = DEFAULT_STACK_KIB,
    show_microns: Annotated[
        bool, typer.Option("--show-microns", help="When linking: print what went into each micron.")
    ] = False,
    accept_weak_storage: Annotated[
        bool,
        typer.Option(
            "--accept-weak-storage",
            help="When linking: let the program run without memfd_secret or protection keys.",
        ),
    ] = False,
    include_dir: Annotated[
        bool, typer.Option("--print-include-dir", help="Print the folder of both headers.")
    ] = False,
) -> None:
    """Compile C as clang does, and protect what it marks with peapods.h or micron.h."""
    from pudica.targets.compiler.driver import Options, compile_and_link
    from pudica.targets.compiler.toolchain import source_folder

    if include_dir:
        print(source_folder() / "include")
        return
    options = Options(
        region_stack, accept_weak_storage, micron_stack_kib=micron_stack, shows_microns=show_microns
    )
    if not compile_and_link(arguments or (), options, tell):
        raise typer.Exit(EXIT_BAD_INPUT)
