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


def scan(
    dumps: Annotated[list[Path], typer.Argument(metavar="DUMP...", help="Files; - is stdin.")],
    keys: Keys = None,
    certificates: Annotated[
        list[Path] | None,
        typer.Option("--cert", metavar="FILE", help="Find this RSA certificate's primes."),
    ] = None,
    find_aes: Annotated[
        bool, typer.Option("--find-aes", help="Also find schedules of unknown AES keys.")
    ] = False,
    password_file: PasswordFile = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Apply this scenario file's policy.")
    ] = None,
    symbols: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The kernel's volatility3 symbols, to name owners."),
    ] = None,
    require: RequireComplete = None,
    as_json: Json = False,
    out: Out = None,
) -> None:
    """Search dump files for keys, in every form that programs hold them."""
    from pudica.lab.inputs.scenario import Scenario, load_scenario
    from pudica.lab.scan.dumps import build_scanner, scan_dumps

    if [*dumps, *(keys or ()), password_file].count(Path("-")) > 1:
        raise InputError("stdin can serve only one purpose")
    scanner = build_scanner(keys or (), certificates or (), find_aes, password_file)
    rules = (load_scenario(policy) if policy else Scenario()).policy
    prepare_folder(out, as_json)
    complete, by_certificate = require is not None, bool(certificates)
    report = scan_dumps(dumps, scanner, rules, complete, by_certificate, tell, symbols, checkpoint)
    finish(report, as_json, out)
