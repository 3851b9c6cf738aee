from pathlib import Path
from typing import Annotated

import typer

from pudica.lab.commands.common import (
    Json,
    Keys,
    Out,
    PasswordFile,
    RequireComplete,
    checkpoint,
    finish,
    prepare_folder,
    tell,
)
from pudica.validators.errors import InputError

CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def check(
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="-- PROGRAM ARG...",
            help="{rsa}, {cert}, {p256}, {ed25519} and {aes} become paths of fresh keys.",
        ),
    ] = None,
    scenario: Annotated[
        Path | None, typer.Option(metavar="FILE", help="These options and a policy, as TOML.")
    ] = None,
    keys: Keys = None,
    password_file: PasswordFile = None,
    setup: Annotated[str | None, typer.Option(metavar="CMD", help="Run this first.")] = None,
    ready: Annotated[
        str | None, typer.Option(metavar="CMD", help="Succeeds once the server is ready.")
    ] = None,
    load: Annotated[
        str | None, typer.Option(metavar="CMD", help="Makes the server use its key.")
    ] = None,
    handshake: Annotated[
        bool, typer.Option("--handshake", help="Make TLS handshakes with the server's ports.")
    ] = False,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="For each stage.  [default: 60]")
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=VALUE]", help="Give the program this variable. Repeatable."),
    ] = None,
    require: RequireComplete = None,
    keep_captures: Annotated[
        bool, typer.Option("--keep-captures", help="Keep the cores, which may hold keys.")
    ] = False,
    as_json: Json = False,
    out: Out = None,
) -> None:
    """Run your own program, capture its memory, and search that for its keys."""
    import os
    import tempfile

    from pudica.lab.check.checker import check_program
    from pudica.lab.inputs.scenario import Scenario, load_scenario

    base = load_scenario(scenario) if scenario else Scenario()
    variables = {}
    for name, equals, value in (entry.partition("=") for entry in env or ()):
        if not equals and name not in os.environ:
            raise InputError(f"--env {name}: there is no such variable to pass on")
        variables[name] = value if equals else os.environ[name]
    plan = base.overridden(
        keys or (),
        variables,
        command=command,
        password_file=password_file,
        setup=setup,
        ready=ready,
        load=load,
        handshake=handshake,
        timeout=timeout,
        require_complete=require is not None,
    )
    prepare_folder(out, as_json)
    kept = Path(tempfile.mkdtemp(prefix="pudica-captures-", dir=out)) if keep_captures else None
    try:
        report = check_program(plan, kept, tell, checkpoint)
    finally:
        if kept and any(kept.iterdir()):
            tell(f"the captures are in {kept}")
        elif kept:
            kept.rmdir()
    finish(report, as_json, out)
