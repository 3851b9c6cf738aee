"""Fills the profile's tables, and holds the counts against the service's own."""

import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path

from pudica.lab.profile import events, perf
from pudica.lab.run.observer import Observer
from pudica.lab.run.settings import Settings
from pudica.lab.verdicts.measurements import judge_profile
from pudica.reports.report import Report
from pudica.targets.base import Capability
from pudica.targets.host.cache_loads import CacheLoad, place, running
from pudica.targets.host.machine import Machine
from pudica.targets.peapods import NOTSX, PEAPODS
from pudica.targets.process.service import ProcessService
from pudica.targets.protocol.client import Statistics
from pudica.targets.protocol.traffic import Traffic
from pudica.targets.replica.base import Replica
from pudica.targets.replica.disturbance import AbortSimulation, Cause
from pudica.targets.replica.names import ProgramNames
from pudica.targets.replica.program import load_program
from pudica.validators.common.native import native_file
from pudica.validators.common.table import Cell, Row, Table
from pudica.validators.errors import PudicaError

SHOWN_SITES, MODEL_OPERATIONS = 8, 40
# Of the starts. perf also sees the XBEGINs of a request that is under way when counting ends.
TOLERANCE = {True: 0.01, False: 0.25}  # by whether the count is exact


@dataclass(frozen=True)
class Choices:
    """What the user chose for a profile, beyond the settings of a run."""

    seconds: float
    load: CacheLoad | None
    rates: dict[Cause, float]  # for the model, per million instructions


@dataclass
class Profile:
    """The tables of a profile, and the facts for its verdict."""

    tables: list[Table] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    wrong: int = 0
    compared: int = 0  # counts, with the service's own

    def add_transactions(
        self,
        source: str,
        counted: dict[str, perf.Count],
        own: Statistics,
        wasted: float | None,
        note: str,
    ) -> None:
        """Add the table of transactions, and a doubt where `counted` and `own` disagree."""
        aborts = own.conflict_aborts + own.capacity_aborts + own.other_aborts
        theirs = {"starts": own.commits + aborts, "commits": own.commits, "aborts": aborts}
        theirs |= {"aborts: conflict": own.conflict_aborts, "aborts: capacity": own.capacity_aborts}
        theirs |= {"aborts: other": own.other_aborts, "operations given up": own.given_up}
        rows: list[Row] = []
        for name in dict.fromkeys([*theirs, *counted]):
            row: Row = {"event": name}
            rows.append(row)
            if found := counted.get(name):
                row |= {"count": _number(found), "source": source}
            if name in theirs:
                row["service"] = theirs[name]
                slack = TOLERANCE[bool(found and found.is_exact)] * theirs["starts"]
                if found and found.value is not None:
                    self.compared += 1
                    if abs(found.value - theirs[name]) > slack:
                        self.doubts.append(f"the {source} and the service disagree on the {name}")
        rows.append({"event": "abort cycle ratio", "count": wasted, "source": source})
        self.tables.append(Table("transactions", f"Transactions ({source})", rows, note))

    def add_sites(self, name: str, title: str, hits: Counter[str], note: str) -> None:
        """Add a table of the sites with the most hits."""
        rows: list[Row] = [
            {"site": site, "hits": number, "share": round(number / hits.total(), 3)}
            for site, number in hits.most_common(SHOWN_SITES)
        ]
        self.tables.append(Table(name, title, rows, note if rows else f"No hits. {note}"))


def _number(count: perf.Count) -> Cell:
    return None if count.value is None else round(count.value)


def abort_cycle_ratio(counts: dict[str, perf.Count]) -> float | None:
    """Return the share of the cycles in transactions that aborts wasted, or None if unknown."""
    inside, committed = counts[events.IN_TRANSACTIONS].value, counts[events.IN_COMMITTED].value
    return round(max(1 - committed / inside, 0), 3) if inside and committed is not None else None


class Profiler:
    """Profiles the service: on the CPU if that has RTM, else in the model and by its twin."""

    def __init__(
        self,
        settings: Settings,
        choices: Choices,
        machine: Machine,
        progress: Callable[[str], None],
    ) -> None:
        self._settings, self._choices, self._machine = settings, choices, machine
        self._progress, self._observer = progress, Observer(settings, machine, progress)
        self._profile = Profile()

    def run(self) -> Report:
        """Take the profile, and return its report."""
        if lacking := self._machine.lacks("ptrace", "aesni"):
            raise PudicaError(lacking)
        if not self._machine.rtm:
            self._in_model()
        self._natively()
        profile = self._profile
        verdict, reason = judge_profile(profile.compared, profile.wrong, profile.doubts)
        machine, seed = asdict(self._machine), self._settings.seed
        return Report("profile", verdict, reason, machine, [], seed=seed, tables=profile.tables)

    def _in_model(self) -> None:
        self._progress("peapods in the model")
        with self._observer.start(PEAPODS, frozenset({Capability.REPLICA}), threads=1) as replica:
            assert isinstance(replica, Replica)
            simulation = AbortSimulation(
                replica, replica.splits, random.Random(self._settings.seed)
            )
            totals = simulation.run(self._choices.rates, MODEL_OPERATIONS)
        counts = {"starts": totals.commits + totals.aborts.total(), "commits": totals.commits}
        counts |= {"aborts": totals.aborts.total(), "operations given up": totals.given_up}
        counts["aborts: conflict"] = 0  # the model has no second thread
        counts["aborts: capacity"] = totals.aborts[Cause.EVICTION]
        counts["aborts: other"] = totals.aborts[Cause.INTERRUPT]
        rates = " and ".join(f"{rate:g} {cause}s" for cause, rate in self._choices.rates.items())
        note = (
            f"No RTM here: {MODEL_OPERATIONS} requests in the model ({simulation.extent}), with "
            f"{rates} per million instructions. The rates are chosen, not measured, and "
            "instructions stand for cycles."
        )
        counted = {name: perf.Count(value, is_exact=True) for name, value in counts.items()}
        own, names = simulation.instance.statistics(), simulation.instance.sandbox.names
        self._profile.add_transactions("model", counted, own, totals.wasted, note)
        self._profile.wrong += totals.wrong
        hits: Counter[str] = Counter()
        for address, number in totals.sites.items():
            hits[names.symbol(address)] += number
        note = "Seeded aborts strike evenly, so these are where the instructions are."
        self._profile.add_sites("abort_sites", "Hottest abort sites (model)", hits, note)

    def _natively(self) -> None:
        target, choices = PEAPODS if self._machine.rtm else NOTSX, self._choices
        self._progress(f"perf on {target.name}")
        with ExitStack() as stack:
            service = stack.enter_context(self._observer.start(target, frozenset(), threads=1))
            assert isinstance(service, ProcessService)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pudica-")))
            if choices.load:
                service.pin_to(place(choices.load).service)
                stack.enter_context(running(choices.load))
            traffic = Traffic(service, self._observer.keys, clients=0)

            def work() -> None:
                with traffic.clients(2):
                    time.sleep(choices.seconds)

            self._count(service, target.name, folder, work)
            self._sample(service, target.program, folder, work)
            self._profile.wrong += traffic.wrong
            self._profile.doubts += filter(None, [service.problem(), *traffic.errors])

    def _count(
        self, service: ProcessService, name: str, folder: Path, work: Callable[[], None]
    ) -> None:
        rtm = events.rtm_events(events.cpu_model())
        # On another CPU, the same numbers would count something else.
        first, *later = events.in_passes(rtm) if self._machine.rtm else [{}]
        asked = {event: event for event in events.GENERAL} | first
        with service.connect() as client:
            before = client.statistics()
            counts = perf.count(asked, service.supervisor.pid, folder, work)
            pairs = zip(astuple(client.statistics()), astuple(before), strict=True)
        for more in later:
            counts |= perf.count(more, service.supervisor.pid, folder, work)
        own = Statistics(*(after - earlier for after, earlier in pairs))
        counts |= {event: perf.Count(None, "no RTM") for event in rtm if event not in counts}
        if self._machine.rtm:
            titles = {"starts": events.STARTS, "commits": events.COMMITS, "aborts": events.ABORTS}
            causes = events.abort_causes(events.cpu_model())
            titles |= {f"aborts: {event.rpartition('_')[2]}": event for event in causes}
            counted = {title: counts[event] for title, event in titles.items()}
            note = "The CPU's causes and cycles come from further passes of the same length."
            self._profile.add_transactions("CPU", counted, own, abort_cycle_ratio(counts), note)
            if (commits := counts[events.COMMITS]).value is None:
                self._profile.doubts.append(f"RTM's events were not counted: {commits.remark}")
        rows: list[Row] = [
            {"event": event, "count": _number(each), "remark": each.remark}
            for event, each in counts.items()
        ]
        note = f"Native, over {own.operations:,} operations in {self._choices.seconds:g} s."
        self._profile.tables.append(Table("perf", f"perf stat on {name}", rows, note))

    def _sample(
        self, service: ProcessService, program: str, folder: Path, work: Callable[[], None]
    ) -> None:
        """Add a table of where the service aborts or, without RTM, where its twin spends time.

        Sampling time would itself abort transactions, so that is for the twin alone.
        """
        name, title = "time_sites", f"Where {NOTSX.name} spends its time"
        ways = {"Native, by perf record.": ["-e", "cpu-clock"]}
        if self._machine.rtm:
            aborts = events.rtm_events(events.cpu_model())[events.ABORTS]
            name, title = "abort_sites", "Hottest abort sites (CPU)"
            ways = {
                "By PEBS.": ["-e", f"{aborts}pp", "-c", "3", "--transaction", "--weight"],
                "Without PEBS, so these are where the aborts landed.": ["-e", aborts, "-c", "3"],
            }
        failed = None
        for note, options in ways.items():
            try:
                samples = perf.sample(options, service.supervisor.pid, folder, work)
            except perf.PerfError as error:
                failed = Table(name, title, [{"site": None}], f"{error}.")
            else:
                self._profile.add_sites(name, title, _with_lines(samples, program), note)
                return
        self._profile.tables += filter(None, [failed])


def _with_lines(samples: Counter[str], program: str) -> Counter[str]:
    loaded = load_program(native_file(program))
    hits: Counter[str] = Counter()
    for symbol, number in samples.items():
        known = loaded.symbols.get(symbol)
        hits[ProgramNames(loaded).symbol(known.address) if known else symbol] += number
    return hits
