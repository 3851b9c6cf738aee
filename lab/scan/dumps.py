"""`pudica scan`: searches dump files."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pudica.lab.inputs.passphrases import key_password
from pudica.lab.verdicts.policy import Policy
from pudica.lab.verdicts.run import judge_run
from pudica.lab.verdicts.search import SearchRules, judge_search
from pudica.reports.report import Case, Report
from pudica.targets.host.identity import machine_identity
from pudica.validators.capture import Capture
from pudica.validators.dumps import STDIN, check_readable, open_dump
from pudica.validators.dumps.owners import check_symbols, owner_namer
from pudica.validators.errors import InputError
from pudica.validators.keys.user_keys import load_moduli, load_user_key
from pudica.validators.search.blocks import Detector
from pudica.validators.search.divisors import DivisorDetector
from pudica.validators.search.scanner import Scanner
from pudica.validators.search.unknown_aes import UnknownAesDetector

LIMITS = "the file, not the memory that the file left out"
CERTIFICATE_LIMITS = "; from a certificate, only whole primes of equal length, in binary"


def _name_owners(capture: Capture, path: Path, symbols: Path) -> None:
    if capture.format not in ("raw", "ELF core", "LiME") or not path.is_file():
        raise InputError(f"--symbols needs a plain raw, ELF or LiME file, which {path} is not")
    capture.namer = owner_namer(path, symbols)


def build_scanner(
    keys: Sequence[Path], certificates: Sequence[Path], find_aes: bool, password_file: Path | None
) -> Scanner:
    if not (keys or certificates or find_aes):
        raise InputError("say what to search for, with --key, --cert or --find-aes")
    loaded = [load_user_key(path, lambda name: key_password(password_file, name)) for path in keys]
    detectors: list[Detector] = [
        DivisorDetector(n, str(path)) for path in certificates for n in load_moduli(path)
    ]
    detectors += [UnknownAesDetector()] * find_aes
    return Scanner([secret for key in loaded for secret in key.secrets], detectors)


def scan_dumps(
    dumps: Sequence[Path],
    scanner: Scanner,
    policy: Policy,
    require_complete: bool = False,
    by_certificate: bool = False,
    progress: Callable[[str], None] = lambda _: None,
    symbols: Path | None = None,
    checkpoint: Callable[[Report], None] = lambda _: None,
) -> Report:
    if not dumps:
        raise InputError("name a dump to search")
    if dumps.count(STDIN) > 1:
        raise InputError("stdin can be scanned only once")
    for path in dumps:
        check_readable(path)
    if symbols:
        check_symbols(symbols)
    rules = SearchRules(LIMITS + CERTIFICATE_LIMITS * by_certificate, policy, require_complete)
    names, cases = [*map(str, dumps)], list[Case]()
    machine: dict[str, object] = dict(machine_identity())

    def so_far() -> Report:
        waiting = names[len(cases) :]
        return Report("scan", *judge_run(cases), machine, cases.copy(), unfinished=waiting)

    for path in dumps:
        checkpoint(so_far())
        started = time.monotonic()
        with open_dump(path) as capture:
            if symbols:
                _name_owners(capture, path, symbols)
            progress(f"scanning {capture.name} ({capture.format})")
            result = scanner.scan(capture)
        case = judge_search(result.capture, "scan", [result], rules)
        cases.append(replace(case, seconds=round(time.monotonic() - started, 2)))
    return so_far()
