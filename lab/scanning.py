"""`pudica scan`: searches dump files."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pudica.lab.overall import judge_run
from pudica.lab.policy import Policy
from pudica.lab.searches import SearchRules, judge_search
from pudica.reports.report import Report
from pudica.targets.identity import machine_identity
from pudica.validators.capture import Capture
from pudica.validators.dumps import STDIN, check_readable, open_dump
from pudica.validators.errors import InputError
from pudica.validators.owners import check_symbols, owner_namer
from pudica.validators.scanner import Scanner

LIMITS = "the file, not the memory that the file left out"
CERTIFICATE_LIMITS = "; from a certificate, only whole primes of equal length, in binary"


def _name_owners(capture: Capture, path: Path, symbols: Path) -> None:
    if capture.format not in ("raw", "ELF core", "LiME") or not path.is_file():
        raise InputError(f"--symbols needs a plain raw, ELF or LiME file, which {path} is not")
    capture.namer = owner_namer(path, symbols)


def scan_dumps(
    dumps: Sequence[Path],
    scanner: Scanner,
    policy: Policy,
    require_complete: bool = False,
    by_certificate: bool = False,
    progress: Callable[[str], None] = lambda _: None,
    symbols: Path | None = None,
) -> Report:
    if dumps.count(STDIN) > 1:
        raise InputError("stdin can be scanned only once")
    for path in dumps:
        check_readable(path)
    if symbols:
        check_symbols(symbols)
    rules = SearchRules(LIMITS + CERTIFICATE_LIMITS * by_certificate, policy, require_complete)
    cases = []
    for path in dumps:
        started = time.monotonic()
        with open_dump(path) as capture:
            if symbols:
                _name_owners(capture, path, symbols)
            progress(f"scanning {capture.name} ({capture.format})")
            result = scanner.scan(capture)
        case = judge_search(result.capture, "scan", [result], rules)
        cases.append(replace(case, seconds=round(time.monotonic() - started, 2)))
    return Report("scan", *judge_run(cases), dict(machine_identity()), cases)
