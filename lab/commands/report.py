"""`pudica report`: shows a saved report again, or compares two."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pudica.lab.commands.common import Json, Out, show
from pudica.lab.output.saved import load_report
from pudica.lab.verdicts.run import exit_code
from pudica.reports.folder import write_report
from pudica.reports.json_file import json_schema


def _print_schema(wanted: bool) -> None:
    if wanted:
        print(json.dumps(json_schema(), indent=2))
        raise typer.Exit


def report(
    saved: Annotated[
        Path, typer.Argument(metavar="REPORT", help="A report.json, or the folder that holds it.")
    ],
    earlier: Annotated[
        Path | None,
        typer.Option(
            "--compare", metavar="EARLIER", help="List new, fixed and unchanged findings."
        ),
    ] = None,
    schema: Annotated[
        bool,
        typer.Option(
            "--schema", callback=_print_schema, is_eager=True, help="Print the JSON Schema."
        ),
    ] = False,
    as_json: Json = False,
    out: Out = None,
) -> None:
    """Show a saved report again, or compare it with an earlier one. Exits by its verdict."""
    from pudica.reports.comparison import compare
    from pudica.reports.next_step import saved_detail

    loaded = load_report(saved)
    if earlier:
        loaded = compare(load_report(earlier), loaded)
    if out:
        write_report(loaded, out)
    show(loaded, as_json, saved_detail(saved, out))
    raise typer.Exit(exit_code(loaded))
