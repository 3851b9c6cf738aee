"""What commands print and save, from their start to their exit. It does without the parser."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from pudica.lab.verdicts.run import exit_code
from pudica.reports.json_file import to_json
from pudica.reports.report import Report
from pudica.reports.text import LastingMessage, printable

if TYPE_CHECKING:
    from pudica.lab.output.checkpoints import Checkpoints
    from pudica.reports.next_step import NextStep

# The command's run, from `prepare_folder` to `finish`, and whether it prints JSON.
_under_way: "tuple[Checkpoints, bool | None] | None" = None
_shows_progress = False  # the cursor is at the end of a line that is to be overwritten
_ERASE_LINE, _NO_WRAP, _WRAP = "\r\x1b[K", "\x1b[?7l", "\x1b[?7h"


def _write(text: str) -> None:
    """Write on stderr, in place of the line of progress if there is one."""
    global _shows_progress
    text, _shows_progress = _ERASE_LINE + text if _shows_progress else text, False
    with suppress(OSError):  # a full or closed log must not cost the report
        print(text, end="", file=sys.stderr, flush=True)


def tell(message: str) -> None:
    """Print a line on stderr, with its control characters escaped."""
    _write(f"{printable(message)}\n")


def progress(message: str) -> None:
    """Say what the command is doing: on a terminal in one changing line, in a log line by line."""
    global _shows_progress
    is_terminal = sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    if isinstance(message, LastingMessage) or not is_terminal:
        tell(message)
        return
    # The terminal cuts a long line. If it were cut here, stderr could not recognise a secret in it.
    _write(f"{_NO_WRAP}{printable(message)}{_WRAP}")
    _shows_progress = True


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
    _write("")
    if not _under_way:
        return
    (checkpoints, as_json), _under_way = _under_way, None
    report = checkpoints.abandon(cause, bad_input)
    if as_json is not None and not bad_input and report.cases:
        with suppress(OSError):
            show(report, as_json)


def show(report: Report, as_json: bool, detail: "NextStep | None" = None) -> None:
    """Print the report on stdout, and where its `detail` is. A broken pipe is no error."""
    _write("")
    try:
        if as_json:
            print(to_json(report), end="", flush=True)
        else:
            from pudica.reports.terminal import print_report

            print_report(report, detail=detail)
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
    sys.exit(exit_code(report))
