"""Options and output that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from pudica.lab.commands.console import checkpoint, finish, prepare_folder, progress, show, tell

__all__ = [
    "Json",
    "Out",
    "PassphraseFile",
    "checkpoint",
    "finish",
    "prepare_folder",
    "progress",
    "show",
    "tell",
]

Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Write the report's files into DIR.")]
PassphraseFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Read the key file's passphrase from FILE; - is stdin."),
]
