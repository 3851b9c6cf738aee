"""From the options of a scan to its report."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from pudica.lab.inputs.options import ScanOptions
from pudica.lab.scan.budget import budget_beside, resident_memory
from pudica.lab.scan.cases import CaseList
from pudica.lab.scan.files import weighed
from pudica.lab.scan.lanes import Lanes
from pudica.lab.scan.local import LocalSearcher
from pudica.lab.scan.searcher import Searcher
from pudica.lab.scan.walk import Searched, is_secret, timed
from pudica.lab.scan.wanted import build_scanner
from pudica.lab.verdicts.policy import Policy
from pudica.lab.verdicts.run import judge_run
from pudica.lab.verdicts.search import SearchRules, judge_search
from pudica.reports.report import Case, Report
from pudica.targets.host.identity import machine_identity
from pudica.validators.capture import Capture
from pudica.validators.dumps import STDIN, check_readable
from pudica.validators.dumps.container import Container
from pudica.validators.dumps.sharing import ALONE
from pudica.validators.errors import InputError

LIMITS = "the file, not the memory that the file left out"
PROCESS_LIMITS = (
    "the memory and registers of this one process at one moment, not its children or its files"
)
CERTIFICATE_LIMITS = "; from a certificate, only whole primes of equal length, in binary"
ALWAYS_CHECKPOINTED = 100  # cases; a checkpoint takes the longer, the more there are

# What only some options need is imported where it is used: the start is much of a scan's time.


def _name_owners(capture: Capture, path: Path, symbols: Path) -> None:
    from pudica.validators.dumps.owners import owner_namer

    if capture.format not in ("raw", "ELF core", "LiME") or not path.is_file():
        raise InputError(f"--symbols needs a plain raw, ELF or LiME file, which {path} is not")
    capture.namer = owner_namer(path, symbols)


def _policy_in(path: Path | None) -> Policy:
    if path is None:
        return Policy()
    from pudica.lab.inputs.scenario import load_scenario

    return load_scenario(path).policy


def _check_inputs(options: ScanOptions) -> None:
    if options.pid is not None:
        from pudica.targets.tracing.attaching import check_attachable

        check_attachable(options.pid)
    elif not options.dumps:
        raise InputError("name a dump to search, or a process with --pid")
    for path in options.dumps:
        check_readable(path)
    if options.symbols and not options.dumps:
        raise InputError("--symbols is for a dump of a whole machine, not for --pid")
    if options.symbols:
        from pudica.validators.dumps.owners import check_symbols

        check_symbols(options.symbols)
    if options.scheduler:
        from pudica.lab.scan.fleet.addresses import check_scheduler

        check_scheduler(options.scheduler)


class DumpScan:
    """One `pudica scan`. Making it reads the keys and the policy, and refuses bad input."""

    def __init__(self, options: ScanOptions) -> None:
        if [*options.dumps, *options.keys, *options.derived, options.password_file].count(
            STDIN
        ) > 1:
            raise InputError("stdin can serve only one purpose")
        before = resident_memory()
        self._options, self._scanner = options, build_scanner(options)
        self._budget = budget_beside(resident_memory() - before)
        more_limits = CERTIFICATE_LIMITS if options.certificates else ""
        policy = _policy_in(options.policy)
        self._rules = SearchRules(LIMITS + more_limits, policy, options.require_complete)
        self._process_rules = replace(self._rules, limits=PROCESS_LIMITS + more_limits)
        _check_inputs(options)

    def run(self, checkpoint: Callable[[Report], None] = lambda _: None) -> Report:
        """Search the process and each dump. `checkpoint` gets the finished cases as they come."""
        pid, cases, due = self._options.pid, CaseList(), 0.0
        names = [*([] if pid is None else [f"process {pid}"]), *map(str, self._options.dumps)]
        machine: dict[str, object] = dict(machine_identity())
        finished = 0

        def so_far() -> Report:
            done = cases.all()
            return Report("scan", *judge_run(done), machine, done, unfinished=names[finished:])

        checkpoint(so_far())
        try:
            with closing(self._cases()) as coming:
                for case, finished in coming:
                    if case:
                        cases.add(case)
                    is_due = len(cases) < ALWAYS_CHECKPOINTED or time.monotonic() >= due
                    if is_due and finished < len(names):
                        started, report = time.monotonic(), so_far()
                        due = started + 50 * (time.monotonic() - started)
                        checkpoint(report)
        except BaseException:
            checkpoint(so_far())
            raise
        return so_far()

    def _cases(self) -> Generator[tuple[Case | None, int], None, None]:
        """Yield the cases in the report's order, each with the number of inputs now finished."""
        options, searcher = self._options, self._searcher()
        dumps, processes = weighed(options.dumps), int(options.pid is not None)
        side_by_side = not options.symbols  # naming owners takes much memory
        with closing(Lanes(searcher, dumps, self._budget.dictionaries, side_by_side)) as lanes:
            if options.pid is not None:
                yield self._search_process(options.pid, searcher), processes
            for number, dump in enumerate(dumps):
                prepare = partial(self._prepare, dump.path)
                with closing(lanes.results(number, prepare, options.progress)) as results:
                    for searched in results:
                        case = _judged(searched, self._rules)
                        # An archive's own bytes are a case only if there is something to say.
                        is_listed = not (searched.is_container and self._is_silent(case))
                        is_last = case.target == dump.name
                        yield case if is_listed else None, processes + number + is_last

    def _searcher(self) -> Searcher:
        options = self._options
        if not options.scheduler:
            return LocalSearcher(self._scanner, self._budget.threads)
        from pudica.lab.scan.fleet.searcher import FleetSearcher

        return FleetSearcher(
            self._scanner, options.scheduler, options.progress, bool(options.symbols)
        )

    def _prepare(self, path: Path | None, capture: Capture) -> None:
        if path and self._options.symbols:
            _name_owners(capture, path, self._options.symbols)
        if not isinstance(capture, Container):
            self._options.progress(f"scanning {capture.name} ({capture.format})")

    def _search_process(self, pid: int, searcher: Searcher) -> Case:
        from pudica.lab.scan.live import open_process

        with open_process(pid, partial(is_secret, self._scanner)) as (process, problems):
            self._prepare(None, process)
            searched = timed(partial(searcher.search_capture, weight=1, share=ALONE), process)
        return _judged(searched, self._process_rules, problems)

    def _is_silent(self, case: Case) -> bool:
        """Whether a case has nothing to say that its neighbours do not."""
        has_own_gap = any(gap not in self._scanner.gaps for gap in case.gaps)
        return case.has_passed and not (case.finding_count or has_own_gap)


def _judged(searched: Searched, rules: SearchRules, problems: Sequence[str] = ()) -> Case:
    result = searched.result
    case = judge_search(result.capture, "scan", [result], rules, [*problems, *searched.problems])
    return replace(case, seconds=round(searched.seconds, 2))
