"""Pairs targets with attacks, brings their controls along, and judges each case."""

import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pudica.attacks.base import STALL_SECONDS, Attack, Denied, Scene
from pudica.lab.outcome import Outcome
from pudica.lab.overall import judge_run
from pudica.lab.throughput import measure_throughput
from pudica.lab.verdicts import Control, judge
from pudica.reports.report import Case, Report, Throughput, Verdict
from pudica.targets.base import Capability, Service, Setup, Target
from pudica.targets.evidence import Evidence
from pudica.targets.labkeys import LabKeys
from pudica.targets.limits import DEFAULT_READS
from pudica.targets.load import Load
from pudica.targets.machine import Machine, this_machine
from pudica.validators.crosscheck import CrossCheck
from pudica.validators.errors import InputError, PudicaError
from pudica.validators.scanner import Scanner
from pudica.validators.unknown_aes import UnknownAesDetector


@dataclass(frozen=True)
class Settings:
    bits: int = 2048
    splits: int | None = None
    reads: int = DEFAULT_READS
    seed: int = field(default_factory=lambda: random.randrange(1 << 32))
    named: bool = False  # whether the user asked for the cases, by name or with --all
    require_native: bool = False
    throughput: bool = True
    clients: int = 3
    stall_seconds: float = STALL_SECONDS


class Runner:
    def __init__(
        self,
        settings: Settings,
        machine: Machine | None = None,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._settings, self._progress = settings, progress
        self._machine = machine or this_machine()
        self._keys = LabKeys.generate(settings.bits)
        # The lab does not know the keys that seal split state, but their schedules would show.
        self._scanner = Scanner(self._keys.secrets(), [UnknownAesDetector()])

    def run(self, targets: Sequence[Target], attacks: Sequence[Attack]) -> Report:
        for target in targets:
            self._prepare(target, attacks)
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
                outcomes[pair] = self._observe(target, attack, proofs.get(pair, attack.aims[:1]))
        cases = [self._case(target, attack, outcomes) for target, attack in pairs]
        settings = self._settings
        verdict, reason = judge_run(cases, settings.named, settings.require_native)
        try:
            throughput = self._throughput([target for target, _ in pairs])
        except PudicaError as error:
            throughput, reason = [], f"{reason}; throughput was not measured: {error}"
            verdict = Verdict.FAIL if verdict is Verdict.FAIL else Verdict.INCONCLUSIVE
        machine = asdict(self._machine)
        return Report("run", verdict, reason, machine, cases, throughput, settings.seed)

    def _prepare(self, target: Target, attacks: Sequence[Attack]) -> None:
        for attack in attacks:
            if attack.needs <= target.capabilities and not target.lacks(self._machine, attack.name):
                target.prepare(self._machine, self._progress)
                for control, _ in self._controls(target, attack):
                    if control:
                        control.prepare(self._machine, self._progress)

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
        pairs = {
            (member.name, attack.name): (member, attack)
            for target in targets
            for attack in attacks
            if attack.needs <= target.capabilities
            for member in (target, *(control for control, _ in self._controls(target, attack)))
            if member
        }
        if not pairs:
            raise InputError("none of these attacks applies to any of these targets")
        names = list(dict.fromkeys(name for name, _ in pairs))
        return sorted(pairs.values(), key=lambda pair: (names.index(pair[0].name), pair[1].order))

    @contextmanager
    def _start(self, target: Target, attack: Attack | None, threads: int) -> Iterator[Service]:
        settings, needs = self._settings, attack.needs if attack else frozenset()
        with tempfile.TemporaryDirectory(prefix="pudica-") as folder:
            setup = Setup(
                self._keys,
                self._machine,
                Path(folder),
                needs,
                threads,
                settings.splits,
                settings.seed,
            )
            with target.start(setup) as service:
                yield service

    def _observe(self, target: Target, attack: Attack, proofs: Sequence[str]) -> Outcome:
        outcome, started = Outcome(), time.monotonic()
        # Once it leaks, the verdict is settled; going on is worthwhile only where it is quick.
        slow = target.evidence(self._machine) is not Evidence.NATIVE
        enough = set(proofs) if slow else None
        try:
            with tempfile.TemporaryDirectory(prefix="pudica-") as folder:
                second = CrossCheck(self._keys.secrets(), Path(folder))
                with self._start(target, attack, threads=2) as service:
                    self._attack(service, attack, outcome, second, enough)
                if not outcome.exposures and not outcome.problems:
                    outcome.add_opinions(opinions := second.opinions())
                    for opinion in (opinion for opinion in opinions if not opinion.worked):
                        self._progress(f"{opinion.tool} missed its own control: no cross-check")
        except (PudicaError, OSError) as error:
            outcome.problems.append(str(error) or type(error).__name__)
        outcome.seconds = round(time.monotonic() - started, 2)
        return outcome

    def _attack(
        self,
        service: Service,
        attack: Attack,
        outcome: Outcome,
        second: CrossCheck,
        enough: set[str] | None,
    ) -> None:
        settings = self._settings
        load = Load(service, self._keys, settings.clients)
        scene = Scene(
            service,
            load,
            random.Random(settings.seed),
            stall_seconds=settings.stall_seconds,
            reads=settings.reads,
        )
        try:
            with load, closing(attack.run(scene)) as observations:
                for seen in observations:
                    outcome.operations = load.verified
                    if isinstance(seen, Denied):
                        outcome.denied[seen.aim] = seen.how
                    else:
                        result = self._scanner.scan(
                            seen.capture, copy_to=None if seen.derived else second.add
                        )
                        outcome.add_scan(seen.aim, result, seen.on_target)
                    if load.wrong or (enough and enough <= outcome.leaked):
                        break
                outcome.operations = load.verified
        finally:
            outcome.wrong_results = load.wrong
            outcome.problems += [f"{error} {count} time(s)" for error, count in load.errors.items()]
            outcome.problems += filter(None, [service.problem()])
            outcome.details = service.details() | scene.figures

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
            sum(exposure.copies for exposure in outcome.exposures),
            outcome.exposures,
            controls=[name for name, control in controls.items() if not control.unproven()],
            limits=attack.limits,
            seconds=outcome.seconds,
            details=outcome.details
            | {"captured": dict(outcome.captured), "denied": outcome.denied},
        )

    def _throughput(self, targets: list[Target]) -> list[Throughput]:
        """Time under the model or under emulation is never throughput."""
        timed = {
            target.name: self._start(target, None, threads=1)
            for target in targets
            if Capability.PROCESS in target.capabilities
            and target.evidence(self._machine) is Evidence.NATIVE
            and not target.lacks(self._machine, "")
        }
        if not (self._settings.throughput and timed):
            return []
        self._progress(f"throughput of {', '.join(timed)}")
        return measure_throughput(timed, self._keys)
