"""Carries out one attack on one target, and gathers the facts."""

import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from pudica.attacks.base import Attack, Denied, Scene
from pudica.lab.outcome import Outcome
from pudica.lab.settings import Settings
from pudica.targets.base import Service, Setup, Target
from pudica.targets.evidence import Evidence
from pudica.targets.labkeys import LabKeys
from pudica.targets.load import Load
from pudica.targets.machine import Machine
from pudica.validators.crosscheck import CrossCheck
from pudica.validators.errors import PudicaError
from pudica.validators.scanner import Scanner
from pudica.validators.unknown_aes import UnknownAesDetector


class Observer:
    """Its cases share one set of fresh keys, so a control tests the very same search."""

    def __init__(
        self, settings: Settings, machine: Machine, progress: Callable[[str], None]
    ) -> None:
        self.keys = LabKeys.generate(settings.bits)
        self._settings, self._machine, self._progress = settings, machine, progress
        # The lab does not know the keys that seal split state, but their schedules would show.
        self._scanner = Scanner(self.keys.secrets(), [UnknownAesDetector()])

    @contextmanager
    def start(self, target: Target, attack: Attack | None, threads: int) -> Iterator[Service]:
        settings, needs = self._settings, attack.needs if attack else frozenset()
        with tempfile.TemporaryDirectory(prefix="pudica-") as folder:
            setup = Setup(
                self.keys,
                self._machine,
                Path(folder),
                needs,
                threads,
                settings.splits,
                settings.seed,
            )
            with target.start(setup) as service:
                yield service

    def observe(self, target: Target, attack: Attack, proofs: Sequence[str]) -> Outcome:
        outcome, started = Outcome(), time.monotonic()
        # Once it leaks, the verdict is settled; going on is worthwhile only where it is quick.
        slow = target.evidence(self._machine) is not Evidence.NATIVE
        enough = set(proofs) if slow else None
        try:
            with tempfile.TemporaryDirectory(prefix="pudica-") as folder:
                second = CrossCheck(self.keys.secrets(), Path(folder))
                with self.start(target, attack, threads=2) as service:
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
        load = Load(service, self.keys, settings.clients)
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
                    if load.wrong or (
                        enough is not None and outcome.leaked and enough <= outcome.leaked
                    ):
                        break
                outcome.operations = load.verified
        finally:
            outcome.wrong_results = load.wrong
            outcome.problems += [f"{error} {count} time(s)" for error, count in load.errors.items()]
            outcome.problems += filter(None, [service.problem()])
            outcome.details = service.details() | scene.figures
