"""Pairs targets with attacks, brings their controls along, and judges each case."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import product

from pudica.attacks.base import Attack
from pudica.lab.observer import Observer
from pudica.lab.outcome import Outcome
from pudica.lab.overall import judge_run
from pudica.lab.pressure import measure_pressure
from pudica.lab.settings import Settings
from pudica.lab.throughput import WrongResultError, measure_throughput
from pudica.lab.verdicts import Control, judge
from pudica.reports.report import Case, Report, Throughput, Verdict
from pudica.targets.base import Target
from pudica.targets.evidence import Evidence
from pudica.targets.machine import Machine, this_machine
from pudica.validators.errors import InputError, PudicaError


class Runner:
    def __init__(
        self,
        settings: Settings,
        machine: Machine | None = None,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._settings, self._progress = settings, progress
        self._machine = machine or this_machine()
        self._observer = Observer(settings, self._machine, progress)

    def run(self, targets: Sequence[Target], attacks: Sequence[Attack]) -> Report:
        pairs = self._pair(targets, attacks)
        proofs = {
            (control.name, attack.name): aims
            for target, attack in pairs
            for control, aims in self._controls(target, attack)
            if control
        }
        outcomes: dict[tuple[str, str], Outcome] = {}
        for number, (target, attack) in enumerate(pairs, 1):
            if not target.lacks(self._machine, attack.name):
                title = f"[{number}/{len(pairs)}] {attack.name} on {target.name}"
                self._progress(f"{title} ({target.evidence(self._machine)})")
                pair = target.name, attack.name
                outcomes[pair] = self._observer.observe(target, attack, proofs.get(pair, ()))
        cases = [self._case(target, attack, outcomes) for target, attack in pairs]
        settings = self._settings
        verdict, reason = judge_run(cases, settings.named, settings.require_native)
        try:
            throughput = self._throughput([target for target, _ in pairs])
            tables = measure_pressure(self._observer, pairs) if settings.throughput else []
        except PudicaError as error:
            throughput, tables, reason = [], [], f"{reason}; throughput was not measured: {error}"
            failed = verdict is Verdict.FAIL or isinstance(error, WrongResultError)
            verdict = Verdict.FAIL if failed else Verdict.INCONCLUSIVE
        machine = asdict(self._machine)
        return Report(
            "run", verdict, reason, machine, cases, throughput, settings.seed, tables=tables
        )

    def _prepare(self, target: Target, attack: Attack) -> None:
        if not target.lacks(self._machine, attack.name):
            target.prepare(self._machine, self._progress)

    def _controls(
        self, target: Target, attack: Attack
    ) -> list[tuple[Target | None, Sequence[str]]]:
        """Each with the aims through which it must leak."""
        if attack.name not in target.claims:
            return []
        twin = (target.other_twins.get(attack.name, target.twin), attack.proofs)
        modelled = target.evidence(self._machine) is Evidence.MODEL
        return [twin, (target.unwiped, attack.aims[:1])] if modelled else [twin]

    def _pair(
        self, targets: Sequence[Target], attacks: Sequence[Attack]
    ) -> list[tuple[Target, Attack]]:
        pairs: dict[tuple[str, str], tuple[Target, Attack]] = {}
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

    def _case(
        self, target: Target, attack: Attack, outcomes: dict[tuple[str, str], Outcome]
    ) -> Case:
        evidence = target.evidence(self._machine)
        if (outcome := outcomes.get((target.name, attack.name))) is None:
            reason = target.lacks(self._machine, attack.name)
            return Case(target.name, attack.name, Verdict.SKIPPED, evidence, reason)
        controls = {
            (name := control.name if control else "(missing)"): Control(
                outcomes.get((name, attack.name)), aims
            )
            for control, aims in self._controls(target, attack)
        }
        verdict, reason = judge(outcome, attack.aims, attack.name in target.claims, controls)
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
        timed = {
            target.name: self._observer.start(target, frozenset(), threads=1)
            for target in targets
            if self._observer.can_time(target)
        }
        if not (self._settings.throughput and timed):
            return []
        self._progress(f"throughput of {', '.join(timed)}")
        return measure_throughput(timed, self._observer.keys)
