"""The parser of the command line, with the commands that it needs."""

import importlib
import pkgutil
from collections.abc import Sequence
from typing import Annotated

import typer

from pudica.lab import commands


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"pudica {version('pudica')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Can this service's private key be read out of memory?

    Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive.
    """


def _add_command(app: typer.Typer, name: str) -> bool:
    """Register the file of this name if it has a function of that name, or a group named `app`."""
    module = importlib.import_module(f"{commands.__name__}.{name}")
    if hasattr(module, "app"):
        app.add_typer(module.app, name=name)
    elif hasattr(module, name):
        settings = getattr(module, "CONTEXT_SETTINGS", None)
        app.command(name, context_settings=settings)(getattr(module, name))
    return hasattr(module, "app") or hasattr(module, name)


def make_app(first: Sequence[str], wanted: str = "") -> typer.Typer:
    """Return a parser for the `wanted` command, or if there is none for all, with these `first`."""
    # Typer's own tracebacks would print local variables, and so keys.
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_options)
    names = [found.name for found in pkgutil.iter_modules(commands.__path__)]
    if not (wanted in names and _add_command(app, wanted)):
        for name in dict.fromkeys([*first, *names]):
            _add_command(app, name)
    return app
