"""The `pudica` command. Each subcommand loads what it needs only when it runs."""

import errno
import io
import os
import signal
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typer import Typer

    app: Typer

__all__ = ["BAD_PATH_ERRORS", "MAIN_COMMANDS", "app", "main"]

MAIN_COMMANDS = ["run", "scan", "check"]
BAD_PATH_ERRORS = (errno.ENAMETOOLONG, errno.ELOOP, errno.ENOTDIR, errno.EACCES)


def __getattr__(name: str) -> "Typer":
    """Make `app`, with all commands, for whoever asks for it."""
    if name != "app":
        raise AttributeError(name)
    from pudica.lab.commands.application import make_app

    return globals().setdefault(name, make_app(MAIN_COMMANDS))  # type: ignore[no-any-return]


def _run(arguments: list[str]) -> None:
    """Run a command. The parser is slow to load, so a plain scan does without it."""
    if arguments[:1] == ["scan"]:
        from pudica.lab.commands.plain_scan import read_plain_scan, run_scan
        from pudica.lab.inputs.kinds import apart_from_stdin

        arguments = [str(apart_from_stdin(word)) for word in arguments]
        if plain := read_plain_scan(arguments[1:]):
            run_scan(*plain)
    from pudica.lab.commands.application import make_app

    make_app(MAIN_COMMANDS, *arguments[:1])(arguments, prog_name="pudica")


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


def _package_that_raised(error: BaseException) -> str:
    place = error.__traceback__
    while place and place.tb_next:
        place = place.tb_next
    return str(place.tb_frame.f_globals["__name__"]).partition(".")[0] if place else ""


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
    # Only now, so that Ctrl-C prints no traceback while they load.
    from pudica.lab.commands.arguments import DiscreetStream, withdraw_earlier_pass
    from pudica.lab.commands.console import abandon, tell
    from pudica.lab.verdicts.run import EXIT_BAD_INPUT, EXIT_INCONCLUSIVE
    from pudica.validators.common.discretion import without_arguments
    from pudica.validators.errors import InputError, PudicaError

    if sys.stderr:
        sys.stderr = DiscreetStream(sys.stderr, sys.argv[1:])
    try:
        withdraw_earlier_pass(sys.argv[1:])
        _run(sys.argv[1:])
    except _Interrupted as interruption:
        abandon(f"cut off by {interruption.name}")
        raise
    except SystemExit as end:
        # An extension's sys.exit would read as a verdict, and print what it was given.
        if _package_that_raised(end) in ("typer", "click", "pudica"):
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
        import traceback

        print("Traceback (most recent call last):", file=sys.stderr)
        traceback.print_tb(error.__traceback__)
        tell(f"{type(error).__name__} (its text is withheld, as it might show a key)")
        abandon("cut off by an error in Pudica or in an extension")
        sys.exit(EXIT_INCONCLUSIVE)
