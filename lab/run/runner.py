"""Has the cases observed and judged, times the targets, and makes the report."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial

from pudica.attacks.base import Attack
from pudica.lab.bench.answers import WrongResultError
from pudica.lab.bench.pressure import measure_pressure
from pudica.lab.bench.throughput import Starter, measure_throughput
from pudica.lab.run.claims import claims_left_out
from pudica.lab.run.observer import Observer
from pudica.lab.run.outcome import Outcome
from pudica.lab.run.schedule import observe_all
from pudica.lab.run.settings import Settings
from pudica.lab.run.tasks import Name, Task, make_tasks
from pudica.lab.verdicts.case import Control, judge_case
from pudica.lab.verdicts.merging import neutral_part
from pudica.lab.verdicts.rule import skipped
from pudica.lab.verdicts.run import after_error, judge_run
from pudica.reports.report import Case, Claim, Report, Throughput
from pudica.targets import openssl
from pudica.targets.base import Target
from pudica.targets.host.machine import Machine, this_machine
from pudica.validators.common.table import Table
from pudica.validators.errors import PudicaError

Outcomes = dict[Name, Outcome]


class Runner:
    """Runs attacks on targets and on their controls, and makes the report."""

    def __init__(
        self,
        settings: Settings,
        machine: Machine | None = None,
        progress: Callable[[str], None] = lambda _: None,
        checkpoint: Callable[[Report], None] = lambda _: None,
    ) -> None:
        """Set up a runner, by default for this machine.

        `checkpoint` gets the finished cases whenever one ends, in case the run is cut off.
        """
        self._settings, self._progress, self._checkpoint = settings, progress, checkpoint
        self._machine = machine or this_machine()
        self._observer = Observer(settings, self._machine, progress)

    def run(self, targets: Sequence[Target], attacks: Sequence[Attack]) -> Report:
        """Make each attack on each target that it applies to, and return the judged report."""
        tasks = make_tasks(targets, attacks, self._machine, self._progress)
        outcomes: Outcomes = {}
        not_run = claims_left_out(targets, attacks)
        numbers = (number for number, task in enumerate(tasks, 1) if not task.lacks)

        def announce(task: Task) -> None:
            title = f"[{next(numbers)}/{len(tasks)}] {task.attack.name} on {task.target.name}"
            self._progress(f"{title} ({task.evidence})")

        self._checkpoint(report := self._report(tasks, outcomes, not_run))
        possible, jobs = [task for task in tasks if not task.lacks], self._settings.jobs
        with closing(observe_all(possible, self._observer, jobs, announce, self._progress)) as ends:
            for task, outcome in ends:
                outcomes[task.name] = outcome
                self._checkpoint(report := self._report(tasks, outcomes, not_run))
        return self._with_timings(report, tasks) if self._settings.throughput else report

    def measure(self, targets: Sequence[Target], attacks: Sequence[Attack]) -> Report:
        """Return a report of only what `run` would time.

        It has no cases, and passes unless the timing goes wrong.
        """
        empty = neutral_part("run", "no case", asdict(self._machine), [])
        tasks = make_tasks(targets, attacks, self._machine, self._progress)
        return self._with_timings(empty, tasks)

    def _report(self, tasks: Sequence[Task], outcomes: Outcomes, not_run: list[Claim]) -> Report:
        waiting = [task.name for task in tasks if not task.lacks and task.name not in outcomes]
        cases = [_case(task, outcomes, waiting) for task in tasks if task.name not in waiting]
        verdict, reason = judge_run(cases, require_native=self._settings.require_native)
        return Report(
            "run",
            verdict,
            reason,
            asdict(self._machine),
            cases,
            seed=self._settings.seed,
            unfinished=[", ".join(name) for name in waiting],
            not_run=not_run,
        )

    def _with_timings(self, report: Report, tasks: Sequence[Task]) -> Report:
        try:
            throughput = self._throughput([task.target for task in tasks])
            tables = self._pressure(tasks)
        except PudicaError as error:
            reason = f"{report.reason}; throughput was not measured: {error}"
            return after_error(report, reason, isinstance(error, WrongResultError))
        return replace(report, throughput=throughput, tables=tables)

    def _throughput(self, targets: list[Target]) -> list[Throughput]:
        # These would only repeat the figures of the targets that they are controls of.
        unguarded = {target.unguarded.name for target in targets if target.unguarded}
        timed = {
            target.name: self._starter(target)
            for target in targets
            if self._observer.can_time(target) and target.name not in unguarded
        }
        if not timed:
            return []
        self._progress(f"throughput of {', '.join(timed)}")
        return measure_throughput(timed, self._observer.keys)

    def _pressure(self, tasks: Sequence[Task]) -> list[Table]:
        loads = list(dict.fromkeys(load for task in tasks for load in task.attack.loads))
        timed = [t.target for t in tasks if t.attack.loads and self._observer.can_time(t.target)]
        if not timed:
            return []
        services = {target.name: self._starter(target) for target in (*timed, *openssl.TARGETS)}
        return [measure_pressure(services, self._observer.keys, loads)]

    def _starter(self, target: Target) -> Starter:
        return partial(self._observer.start, target, frozenset(), threads=1)


def _case(task: Task, outcomes: Outcomes, waiting: Sequence[Name]) -> Case:
    attack = task.attack
    if (outcome := outcomes.get(task.name)) is None:
        verdict, reason = skipped(task.lacks)
        return Case(*task.name, verdict, task.evidence, reason)
    controls = {
        name: Control(outcomes.get((name, attack.name)), aims, (name, attack.name) in waiting)
        for name, aims in task.controls.items()
    }
    verdict, reason = judge_case(outcome, attack.aims, task.is_claimed, controls)
    return Case(
        *task.name,
        verdict,
        task.evidence,
        reason,
        outcome.operations,
        outcome.bytes_scanned,
        outcome.findings,
        outcome.finding_count,
        outcome.exposures,
        controls=[name for name, control in controls.items() if not control.unproven()],
        limits=attack.limits,
        seconds=outcome.seconds,
        details=outcome.details | {"captured": dict(outcome.captured), "denied": outcome.denied},
        tables=outcome.tables,
    )
