"""Options and output that several commands share."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from pudica.lab.verdicts.run import exit_code
from pudica.reports.json_file import to_json
from pudica.reports.report import Report
from pudica.reports.text import printable

if TYPE_CHECKING:
    from pudica.lab.output.checkpoints import Checkpoints

Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Write the report's files into DIR.")]
PassphraseFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Read the key file's passphrase from FILE; - is stdin."),
]

# The command's run, from `prepare_folder` to `finish`, and whether it prints JSON.
_under_way: "tuple[Checkpoints, bool | None] | None" = None


def tell(message: str) -> None:
    """Print a line on stderr, with its control characters escaped."""
    with suppress(OSError):  # a full or closed log must not cost the report
        print(printable(message), file=sys.stderr, flush=True)


def prepare_folder(folder: Path | None, as_json: bool | None = None) -> None:
    """Begin the run's report in `folder`, before the work, so that a bad path does not waste it.

    With `as_json` given, a run that is cut off also prints what it has.
    """
    from pudica.lab.output.checkpoints import Checkpoints

    global _under_way
    _under_way = Checkpoints(folder, ["pudica", *sys.argv[1:]]), as_json
    _under_way[0].begin(sys.argv[1] if sys.argv[1:] else "")


def checkpoint(report: Report) -> None:
    """Record the report so far, in case the run under way is cut off."""
    if _under_way:
        _under_way[0].checkpoint(report)


def abandon(cause: str, bad_input: bool = False) -> None:
    """End the run under way, if any, and leave its finished cases in a report that is no pass."""
    global _under_way
    if not _under_way:
        return
    (checkpoints, as_json), _under_way = _under_way, None
    report = checkpoints.abandon(cause, bad_input)
    if as_json is not None and not bad_input and report.cases:
        with suppress(OSError):
            show(report, as_json)


def show(report: Report, as_json: bool) -> None:
    """Print the report on stdout. A broken pipe is no error."""
    try:
        if as_json:
            print(to_json(report), end="", flush=True)
        else:
            from pudica.reports.terminal import print_report

            print_report(report)
    except OSError as error:
        # Python would fail again on what is left in its buffer.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # After a broken pipe the reader has seen enough; the files and the exit code still count.
        if not isinstance(error, BrokenPipeError):
            raise


def finish(report: Report, as_json: bool, out: Path | None) -> NoReturn:
    """Save and print the final report, and exit by its verdict."""
    global _under_way
    if not _under_way:
        prepare_folder(out)
    assert _under_way
    report = _under_way[0].finish(report)
    _under_way = None
    show(report, as_json)
    raise typer.Exit(exit_code(report))
