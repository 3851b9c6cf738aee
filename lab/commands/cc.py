"""`pudica cc`: compiles C, and protects what it marks with peapods.h."""

from typing import Annotated

import typer

from pudica.lab.commands.common import tell
from pudica.lab.verdicts.run import EXIT_BAD_INPUT

CONTEXT_SETTINGS = {"ignore_unknown_options": True}


def cc(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="CLANG_ARG...", help="As for clang.")
    ] = None,
    region_stack: Annotated[
        int, typer.Option(metavar="KIB", help="When linking: the stack that regions run on.")
    ] = 8,
    accept_weak_storage: Annotated[
        bool,
        typer.Option(
            "--accept-weak-storage",
            help="When linking: let the program run without memfd_secret or protection keys.",
        ),
    ] = False,
    include_dir: Annotated[
        bool, typer.Option("--print-include-dir", help="Print the folder of peapods.h.")
    ] = False,
) -> None:
    """Compile C as clang does, and protect what it marks with peapods.h."""
    from pudica.targets.compiler.driver import Options, compile_and_link
    from pudica.targets.compiler.toolchain import source_folder

    if include_dir:
        print(source_folder() / "include")
    elif not compile_and_link(arguments or (), Options(region_stack, accept_weak_storage), tell):
        raise typer.Exit(EXIT_BAD_INPUT)
