"""From the options of a scan to its report."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pudica.lab.inputs.options import ScanOptions
from pudica.lab.inputs.scenario import load_scenario
from pudica.lab.scan.wanted import build_scanner
from pudica.lab.verdicts.policy import Policy
from pudica.lab.verdicts.run import judge_run
from pudica.lab.verdicts.search import SearchRules, judge_search
from pudica.reports.report import Case, Report
from pudica.targets.host.identity import machine_identity
from pudica.validators.capture import Capture
from pudica.validators.dumps import STDIN, check_readable, open_dump
from pudica.validators.dumps.owners import check_symbols, owner_namer
from pudica.validators.errors import InputError

LIMITS = "the file, not the memory that the file left out"
CERTIFICATE_LIMITS = "; from a certificate, only whole primes of equal length, in binary"


def _name_owners(capture: Capture, path: Path, symbols: Path) -> None:
    if capture.format not in ("raw", "ELF core", "LiME") or not path.is_file():
        raise InputError(f"--symbols needs a plain raw, ELF or LiME file, which {path} is not")
    capture.namer = owner_namer(path, symbols)


class DumpScan:
    """One `pudica scan`. Making it reads the keys and the policy, and refuses bad input."""

    def __init__(self, options: ScanOptions) -> None:
        if [*options.dumps, *options.keys, *options.derived, options.password_file].count(
            STDIN
        ) > 1:
            raise InputError("stdin can serve only one purpose")
        self._options, self._scanner = options, build_scanner(options)
        policy = load_scenario(options.policy).policy if options.policy else Policy()
        limits = LIMITS + CERTIFICATE_LIMITS if options.certificates else LIMITS
        self._rules = SearchRules(limits, policy, options.require_complete)
        if not options.dumps:
            raise InputError("name a dump to search")
        for path in options.dumps:
            check_readable(path)
        if options.symbols:
            check_symbols(options.symbols)

    def run(self, checkpoint: Callable[[Report], None] = lambda _: None) -> Report:
        """Search each dump in turn. `checkpoint` gets the finished cases before each."""
        dumps, cases = self._options.dumps, list[Case]()
        names = [*map(str, dumps)]
        machine: dict[str, object] = dict(machine_identity())

        def so_far() -> Report:
            waiting = names[len(cases) :]
            return Report("scan", *judge_run(cases), machine, cases.copy(), unfinished=waiting)

        for path in dumps:
            checkpoint(so_far())
            cases.append(self._search(path))
        return so_far()

    def _search(self, path: Path) -> Case:
        started = time.monotonic()
        with open_dump(path) as capture:
            if self._options.symbols:
                _name_owners(capture, path, self._options.symbols)
            self._options.progress(f"scanning {capture.name} ({capture.format})")
            result = self._scanner.scan(capture)
        case = judge_search(result.capture, "scan", [result], self._rules)
        return replace(case, seconds=round(time.monotonic() - started, 2))
