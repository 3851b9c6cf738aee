"""Pairs targets with attacks, brings their controls along, and judges each case."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import product

from pudica.attacks.base import Attack
from pudica.lab.bench.answers import WrongResultError
from pudica.lab.bench.pressure import measure_pressure
from pudica.lab.bench.throughput import Starter, measure_throughput
from pudica.lab.run.claims import claim_name, claims_left_out
from pudica.lab.run.observer import Observer
from pudica.lab.run.outcome import Outcome
from pudica.lab.run.settings import Settings
from pudica.lab.verdicts.case import Control, judge_case
from pudica.lab.verdicts.merging import neutral_part
from pudica.lab.verdicts.rule import skipped
from pudica.lab.verdicts.run import after_error, judge_run
from pudica.reports.report import Case, Claim, Report, Throughput
from pudica.targets import openssl
from pudica.targets.base import Target
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import Machine, this_machine
from pudica.validators.common.table import Table
from pudica.validators.errors import InputError, PudicaError

Pair = tuple[Target, Attack]
Outcomes = dict[tuple[str, str], Outcome]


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

        `checkpoint` gets the finished cases before each step, in case the run is cut off.
        """
        self._settings, self._progress, self._checkpoint = settings, progress, checkpoint
        self._machine = machine or this_machine()
        self._observer = Observer(settings, self._machine, progress)

    def run(self, targets: Sequence[Target], attacks: Sequence[Attack]) -> Report:
        """Make each attack on each target that it applies to, and return the judged report."""
        pairs = self._pair(targets, attacks)
        proofs = {
            (control.name, attack.name): aims
            for target, attack in pairs
            for control, aims in self._controls(target, attack)
            if control
        }
        outcomes: Outcomes = {}
        not_run = claims_left_out(targets, attacks)
        for number, (target, attack) in enumerate(pairs, 1):
            if not self._lacks(target, attack):
                self._checkpoint(self._report(pairs, outcomes, not_run))
                title = f"[{number}/{len(pairs)}] {attack.name} on {target.name}"
                self._progress(f"{title} ({self._evidence(target, attack)})")
                pair = target.name, attack.name
                outcomes[pair] = self._observer.observe(target, attack, proofs.get(pair, ()))
        report = self._report(pairs, outcomes, not_run)
        self._checkpoint(report)
        return self._with_timings(report, pairs) if self._settings.throughput else report

    def measure(self, targets: Sequence[Target], attacks: Sequence[Attack]) -> Report:
        """Return a report of only what `run` would time.

        It has no cases, and passes unless the timing goes wrong.
        """
        empty = neutral_part("run", "no case", asdict(self._machine), [])
        return self._with_timings(empty, self._pair(targets, attacks))

    def _report(self, pairs: Sequence[Pair], outcomes: Outcomes, not_run: list[Claim]) -> Report:
        settings, cases, waiting = self._settings, [], []
        for target, attack in pairs:
            if self._is_waiting(target, attack, outcomes):
                waiting.append(f"{target.name}, {attack.name}")
            else:
                cases.append(self._case(target, attack, outcomes))
        verdict, reason = judge_run(cases, require_native=settings.require_native)
        machine = asdict(self._machine)
        return Report(
            "run",
            verdict,
            reason,
            machine,
            cases,
            seed=settings.seed,
            unfinished=waiting,
            not_run=not_run,
        )

    def _with_timings(self, report: Report, pairs: Sequence[Pair]) -> Report:
        try:
            throughput = self._throughput([target for target, _ in pairs])
            tables = self._pressure(pairs)
        except PudicaError as error:
            reason = f"{report.reason}; throughput was not measured: {error}"
            return after_error(report, reason, isinstance(error, WrongResultError))
        return replace(report, throughput=throughput, tables=tables)

    def _lacks(self, target: Target, attack: Attack) -> str:
        return target.lacks(self._machine, claim_name(target, attack))

    def _is_waiting(self, target: Target, attack: Attack, outcomes: Outcomes) -> bool:
        return (target.name, attack.name) not in outcomes and not self._lacks(target, attack)

    def _evidence(self, target: Target, attack: Attack) -> Evidence:
        if attack.only_in_model or target.models_keys(self._machine, attack.needs):
            return Evidence.MODEL
        return target.evidence(self._machine)

    def _prepare(self, target: Target, attack: Attack) -> None:
        if not self._lacks(target, attack):
            target.prepare(self._machine, self._progress)

    def _controls(
        self, target: Target, attack: Attack
    ) -> list[tuple[Target | None, Sequence[str]]]:
        """Return the case's controls, each with the aims through which it must leak."""
        if (claim := claim_name(target, attack)) not in target.claims:
            return []
        controls: list[tuple[Target | None, Sequence[str]]] = [
            (target.other_twins.get(claim, target.twin), attack.proofs)
        ]
        if target.evidence(self._machine) is Evidence.MODEL:
            controls.append((target.unwiped, attack.aims[:1]))
        if attack.guarded and target.models_keys(self._machine, attack.needs):
            controls.append((target.unguarded, attack.guarded))
        return controls

    def _pair(self, targets: Sequence[Target], attacks: Sequence[Attack]) -> list[Pair]:
        pairs: dict[tuple[str, str], Pair] = {}
        for listed, attack in product(targets, attacks):
            if target := listed.variant_for(attack.needs):
                # Which controls it needs can depend on what it builds.
                self._prepare(target, attack)
                pairs[target.name, attack.name] = (target, attack)
                for control in filter(None, (each for each, _ in self._controls(target, attack))):
                    self._prepare(control, attack)
                    pairs[control.name, attack.name] = (control, attack)
        if not pairs:
            raise InputError("none of these attacks applies to any of these targets")
        names = list(dict.fromkeys(name for name, _ in pairs))
        return sorted(pairs.values(), key=lambda pair: (names.index(pair[0].name), pair[1].order))

    def _case(self, target: Target, attack: Attack, outcomes: Outcomes) -> Case:
        evidence = self._evidence(target, attack)
        if (outcome := outcomes.get((target.name, attack.name))) is None:
            verdict, reason = skipped(self._lacks(target, attack))
            return Case(target.name, attack.name, verdict, evidence, reason)
        controls = {
            (name := control.name if control else "(missing)"): Control(
                outcomes.get((name, attack.name)),
                aims,
                control is not None and self._is_waiting(control, attack, outcomes),
            )
            for control, aims in self._controls(target, attack)
        }
        claimed = claim_name(target, attack) in target.claims
        verdict, reason = judge_case(outcome, attack.aims, claimed, controls)
        return Case(
            target.name,
            attack.name,
            verdict,
            evidence,
            reason,
            outcome.operations,
            outcome.bytes_scanned,
            outcome.findings,
            outcome.finding_count,
            outcome.exposures,
            controls=[name for name, control in controls.items() if not control.unproven()],
            limits=attack.limits,
            seconds=outcome.seconds,
            details=outcome.details
            | {"captured": dict(outcome.captured), "denied": outcome.denied},
            tables=outcome.tables,
        )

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

    def _pressure(self, pairs: Sequence[Pair]) -> list[Table]:
        loads = list(dict.fromkeys(load for _, attack in pairs for load in attack.loads))
        timed = [t for t, attack in pairs if attack.loads and self._observer.can_time(t)]
        if not timed:
            return []
        services = {target.name: self._starter(target) for target in (*timed, *openssl.TARGETS)}
        return [measure_pressure(services, self._observer.keys, loads)]

    def _starter(self, target: Target) -> Starter:
        return partial(self._observer.start, target, frozenset(), threads=1)
