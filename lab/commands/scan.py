from pathlib import Path
from typing import Annotated

import typer

from pudica.lab.commands.common import (
    Json,
    Keys,
    Out,
    PasswordFile,
    RequireComplete,
    finish,
    prepare_folder,
    tell,
)
from pudica.lab.passphrases import key_password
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
    from pudica.lab.check.scenario import Scenario, load_scenario
    from pudica.lab.scanning import scan_dumps
    from pudica.validators.blocks import Detector
    from pudica.validators.divisors import DivisorDetector
    from pudica.validators.scanner import Scanner
    from pudica.validators.unknown_aes import UnknownAesDetector
    from pudica.validators.user_keys import load_moduli, load_user_key

    if not (keys or certificates or find_aes):
        raise InputError("say what to search for, with --key, --cert or --find-aes")
    if [*dumps, *(keys or ()), password_file].count(Path("-")) > 1:
        raise InputError("stdin can serve only one purpose")
    loaded = [load_user_key(p, lambda name: key_password(password_file, name)) for p in keys or ()]
    detectors: list[Detector] = [
        DivisorDetector(n, str(p)) for p in certificates or () for n in load_moduli(p)
    ]
    detectors += [UnknownAesDetector()] * find_aes
    rules = (load_scenario(policy) if policy else Scenario()).policy
    prepare_folder(out)
    scanner = Scanner([secret for key in loaded for secret in key.secrets], detectors)
    report = scan_dumps(
        dumps, scanner, rules, require is not None, bool(certificates), tell, symbols
    )
    finish(report, as_json, out)
