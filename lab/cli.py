"""The `pudica` command. Each subcommand loads what it needs only when it runs."""

import errno
import importlib
import io
import os
import pkgutil
import signal
import sys
import traceback
from typing import Annotated

import typer

from pudica.lab import commands
from pudica.lab.commands.arguments import DiscreetStream, withdraw_earlier_pass
from pudica.lab.commands.common import abandon, tell
from pudica.lab.verdicts.run import EXIT_BAD_INPUT, EXIT_INCONCLUSIVE
from pudica.validators.common.discretion import without_arguments
from pudica.validators.errors import InputError, PudicaError

MAIN_COMMANDS = ["run", "scan", "check"]
BAD_PATH_ERRORS = (errno.ENAMETOOLONG, errno.ELOOP, errno.ENOTDIR, errno.EACCES)

# Typer's own tracebacks would print local variables, and so keys.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _add_commands() -> None:
    """Register the subcommands, the main ones first.

    Each is a file in commands/, with a function of the file's name or a group named `app`.
    """
    names = [found.name for found in pkgutil.iter_modules(commands.__path__)]
    for name in MAIN_COMMANDS + [name for name in names if name not in MAIN_COMMANDS]:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        elif hasattr(module, name):
            settings = getattr(module, "CONTEXT_SETTINGS", None)
            app.command(name, context_settings=settings)(getattr(module, name))


_add_commands()


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"pudica {version('pudica')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Can this service's private key be read out of memory?

    Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive.
    """


class _Interrupted(SystemExit):
    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.name = signal.Signals(number).name


def _interrupt(number: int, _: object) -> None:
    """Handle a signal by unwinding, so that processes and captures are cleaned up.

    Further signals are ignored, as a second one must not cut in.
    """
    for other in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(other, signal.SIG_IGN)
    raise _Interrupted(number)


def main() -> None:
    """Run the command line, and turn signals and errors into exit codes that are no pass."""
    if sys.stdin is None:  # closed; the next file opened would take its place
        os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
        sys.stdin = os.fdopen(0)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    if sys.stderr:
        sys.stderr = DiscreetStream(sys.stderr, sys.argv[1:])
    try:
        withdraw_earlier_pass(sys.argv[1:])
        app(prog_name="pudica")
    except _Interrupted as interruption:
        abandon(f"cut off by {interruption.name}")
        raise
    except SystemExit as end:
        # An extension's sys.exit would read as a verdict, and print what it was given.
        *_, (frame, _) = traceback.walk_tb(end.__traceback__)
        if frame.f_globals["__name__"].partition(".")[0] in ("typer", "click", "pudica"):
            raise
        tell("pudica: an extension ended the command")
        abandon("cut off by an extension")
        sys.exit(EXIT_INCONCLUSIVE)
    except (PudicaError, OSError) as error:
        bad = isinstance(error, InputError) or getattr(error, "errno", None) in BAD_PATH_ERRORS
        cause = without_arguments(str(error), sys.argv[1:])
        tell(f"pudica: {cause}")
        abandon(f"cut off: {cause}", bad)
        sys.exit(EXIT_BAD_INPUT if bad else EXIT_INCONCLUSIVE)
    except Exception as error:
        # A bug. Python's own exit status would read as the verdict "fail".
        print("Traceback (most recent call last):", file=sys.stderr)
        traceback.print_tb(error.__traceback__)
        tell(f"{type(error).__name__} (its text is withheld, as it might show a key)")
        abandon("cut off by an error in Pudica or in an extension")
        sys.exit(EXIT_INCONCLUSIVE)
