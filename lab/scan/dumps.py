"""From the options of a scan to its report."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pudica.lab.inputs.options import ScanOptions
from pudica.lab.inputs.scenario import load_scenario
from pudica.lab.scan.cases import CaseList
from pudica.lab.scan.live import PROCESS_LIMITS, open_process
from pudica.lab.scan.wanted import build_scanner
from pudica.lab.verdicts.policy import Policy
from pudica.lab.verdicts.run import judge_run
from pudica.lab.verdicts.search import SearchRules, judge_search
from pudica.reports.report import Case, Report
from pudica.targets.host.identity import machine_identity
from pudica.targets.tracing.attaching import check_attachable
from pudica.validators.capture import Capture, MemoryCapture
from pudica.validators.dumps import STDIN, check_readable, dump_name, dumps_in
from pudica.validators.dumps.container import Container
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
        more_limits = CERTIFICATE_LIMITS if options.certificates else ""
        self._rules = SearchRules(LIMITS + more_limits, policy, options.require_complete)
        self._process_rules = replace(self._rules, limits=PROCESS_LIMITS + more_limits)
        if options.pid is not None:
            check_attachable(options.pid)
        elif not options.dumps:
            raise InputError("name a dump to search, or a process with --pid")
        for path in options.dumps:
            check_readable(path)
        if options.symbols and not options.dumps:
            raise InputError("--symbols is for a dump of a whole machine, not for --pid")
        if options.symbols:
            check_symbols(options.symbols)

    def run(self, checkpoint: Callable[[Report], None] = lambda _: None) -> Report:
        """Search the process and each dump. `checkpoint` gets the finished cases before each."""
        dumps, cases = self._options.dumps, CaseList()
        machine: dict[str, object] = dict(machine_identity())

        def so_far(waiting: Sequence[Path | str]) -> Report:
            done, names = cases.all(), [*map(str, waiting)]
            return Report("scan", *judge_run(done), machine, done, unfinished=names)

        if (pid := self._options.pid) is not None:
            checkpoint(so_far([f"process {pid}", *dumps]))
            with open_process(pid, self._is_secret) as (process, problems):
                cases.add(self._search(process, self._process_rules, problems))
        for number, path in enumerate(dumps):
            checkpoint(so_far(dumps[number:]))
            with closing(dumps_in(path)) as captures:
                for count, capture in enumerate(captures, 1):
                    is_member = capture.name != dump_name(path)
                    if is_member and self._is_secret(capture.name.removeprefix(dump_name(path))):
                        capture.name = f"{dump_name(path)}:(member {count}, whose name is secret)"
                    if self._options.symbols:
                        _name_owners(capture, path, self._options.symbols)
                    case = self._search(capture, self._rules)
                    # An archive's own bytes are a case only if there is something to say of them.
                    if not isinstance(capture, Container) or not self._is_silent(case):
                        cases.add(case)
                    # A checkpoint takes the longer, the more cases there are.
                    if is_member and (count < 100 or count % 100 == 0):
                        checkpoint(so_far(dumps[number:]))
        return so_far(())

    def _is_silent(self, case: Case) -> bool:
        """Whether a case has nothing to say that its neighbours do not."""
        has_own_gap = any(gap not in self._scanner.gaps for gap in case.gaps)
        return case.has_passed and not (case.finding_count or has_own_gap)

    def _is_secret(self, name: str) -> bool:
        """Whether a member's or a process's name gives a key away, and must not be shown."""
        capture = MemoryCapture("name")
        capture.add(name.encode(errors="surrogateescape"), "name")
        return self._scanner.scan(capture).count > 0

    def _search(self, capture: Capture, rules: SearchRules, problems: Sequence[str] = ()) -> Case:
        started = time.monotonic()
        if not isinstance(capture, Container):
            self._options.progress(f"scanning {capture.name} ({capture.format})")
        result = self._scanner.scan(capture)
        case = judge_search(result.capture, "scan", [result], rules, problems)
        return replace(case, seconds=round(time.monotonic() - started, 2))
