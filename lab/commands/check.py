"""`pudica check`: searches the memory of a user's program for its keys."""

from pathlib import Path
from typing import Annotated

import typer

from pudica.lab.commands.common import Json, Out, checkpoint, finish, prepare_folder, progress, tell
from pudica.lab.commands.flags import with_flags_of
from pudica.lab.inputs.options import CheckOptions

CONTEXT_SETTINGS = {"allow_interspersed_args": False}


@with_flags_of(CheckOptions)
def check(
    options: CheckOptions,
    keep_captures: Annotated[
        bool, typer.Option("--keep-captures", help="Keep the cores, which may hold keys.")
    ] = False,
    as_json: Json = False,
    out: Out = None,
) -> None:
    """Run your own program, capture its memory, and search that for its keys."""
    import tempfile

    from pudica.lab.check.checker import check_program
    from pudica.lab.inputs.scenario import scenario_of

    scenario = scenario_of(options)
    prepare_folder(out, as_json)
    kept = Path(tempfile.mkdtemp(prefix="pudica-captures-", dir=out)) if keep_captures else None
    try:
        report = check_program(scenario, kept, progress, checkpoint)
    finally:
        if kept and any(kept.iterdir()):
            tell(f"the captures are in {kept}")
        elif kept:
            kept.rmdir()
    finish(report, as_json, out)
