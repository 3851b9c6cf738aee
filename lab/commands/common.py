"""Options and output that several commands share."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from pudica.lab.overall import EXIT_CODES
from pudica.reports.json_file import to_json
from pudica.reports.report import Report
from pudica.reports.text import printable
from pudica.validators.errors import InputError
from pudica.validators.files import write_atomically

Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Write report.json into DIR.")]
PassphraseFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Read the key file's passphrase from FILE; - is stdin."),
]
PasswordFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Read the password of encrypted keys from FILE.")
]
Keys = Annotated[
    list[Path] | None,
    typer.Option("--key", metavar="FILE", help="A private key or other secret. Repeatable."),
]


class Completeness(StrEnum):
    COMPLETE = "complete"


RequireComplete = Annotated[
    Completeness | None, typer.Option(help="Do not pass if a capture leaves memory out.")
]


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def prepare_folder(folder: Path | None) -> None:
    """Before the work, so that a bad path does not waste it."""
    if folder is None:
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"cannot write into the folder {folder}")


def finish(report: Report, as_json: bool, out: Path | None) -> NoReturn:
    try:
        if as_json:
            print(to_json(report), end="", flush=True)
        else:
            from pudica.reports.terminal import print_report

            print_report(report)
    except BrokenPipeError:
        # The reader has seen enough; the file and the exit code still count.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if out:
        write_atomically(out / "report.json", to_json(report).encode())
    raise typer.Exit(EXIT_CODES[report.verdict])
