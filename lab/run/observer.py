"""Carries out one attack on one target, and gathers the facts."""

import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

from pudica.attacks.base import Attack, Checked, Denied, Scene
from pudica.lab.run.outcome import Outcome
from pudica.lab.run.settings import Settings
from pudica.targets.base import Capability, Service, Setup, Target
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import Machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.traffic import Traffic
from pudica.validators.common.discretion import without_data
from pudica.validators.errors import PudicaError
from pudica.validators.search.crosscheck import CrossCheck
from pudica.validators.search.scanner import Scanner
from pudica.validators.search.unknown_aes import UnknownAesDetector


def is_own(target: Target, attack: Attack) -> bool:
    """Whether the case runs only Pudica's code, and none of an extension."""
    return all(type(each).__module__.startswith("pudica.") for each in (target, attack))


def _cpu_seconds() -> float:
    """Return the CPU time of this process, and of the services, guests and tools that it ended."""
    return sum(os.times()[:4])


class _KeySearch:
    """Keys, and the search for them."""

    def __init__(self, keys: LabKeys) -> None:
        self.keys = keys
        # The lab does not know the keys that seal split state, but their schedules would show.
        self.scanner = Scanner(keys.secrets(), [UnknownAesDetector()])
        self.cross_checked: set[int] = set()  # pages that earlier cases have cleared


class Observer:
    """Starts targets and attacks them, and leaves the judging to others.

    Its cases share one set of fresh keys, so a control tests the very same search.
    """

    def __init__(
        self, settings: Settings, machine: Machine, progress: Callable[[str], None]
    ) -> None:
        self._settings, self.machine, self._progress = settings, machine, progress
        self._usual = _KeySearch(LabKeys.generate(settings.bits, settings.keys))
        self.keys = self._usual.keys

    @cached_property
    def _varied(self) -> _KeySearch:
        return _KeySearch(LabKeys.varied(self._settings.bits, self._settings.keys))

    def cleared_pages(self, attack: Attack) -> set[int]:
        """Return the set, which grows, of pages in which the cross-check found none of its keys."""
        return self._search(attack).cross_checked

    def can_time(self, target: Target) -> bool:
        """Whether the target runs natively here, as a process.

        Time under the model or under emulation is never throughput.
        """
        return (
            Capability.PROCESS in target.capabilities
            and target.evidence(self.machine) is Evidence.NATIVE
            and not target.lacks(self.machine, "")
        )

    @contextmanager
    def start(
        self,
        listed: Target,
        needs: frozenset[Capability],
        threads: int,
        keys: LabKeys | None = None,
    ) -> Iterator[Service]:
        """Yield a running service of the target, or of its variant that meets the `needs`."""
        settings = self._settings
        if (target := listed.variant_for(needs)) is None:
            raise PudicaError(f"{listed.name} lacks {', '.join(need.name for need in needs)}")
        with tempfile.TemporaryDirectory(prefix="pudica-") as folder:
            setup = Setup(
                keys or self.keys,
                self.machine,
                Path(folder),
                needs,
                threads,
                settings.splits,
                settings.seed,
            )
            with target.start(setup) as service:
                yield service

    def observe(
        self,
        target: Target,
        attack: Attack,
        proofs: Sequence[str],
        progress: Callable[[str], None] | None = None,
    ) -> Outcome:
        """Make the attack, and return the facts. A PudicaError or OSError becomes a problem.

        For a control, `proofs` names the aims through which it must leak; otherwise it is empty.
        """
        outcome, started = Outcome(), time.monotonic()
        progress, cpu_before = progress or self._progress, _cpu_seconds()
        # Once it leaks, the verdict is settled; going on is worthwhile only where it is quick.
        slow = target.evidence(self.machine) is not Evidence.NATIVE
        slow |= bool(proofs) and target.models_keys(self.machine, attack.needs)
        enough = set(proofs or attack.awaited) if slow else None
        try:
            with tempfile.TemporaryDirectory(prefix="pudica-") as folder:
                search = self._search(attack)
                second = CrossCheck(search.keys.secrets(), Path(folder), search.cross_checked)
                with self.start(target, attack.needs, 2, search.keys) as service:
                    self._attack(target, service, attack, outcome, second, enough)
                if outcome.bytes_scanned and not outcome.finding_count and not outcome.problems:
                    outcome.add_opinions(opinions := second.opinions())
                    for opinion in (opinion for opinion in opinions if not opinion.worked):
                        progress(f"{opinion.tool} missed its own control: no cross-check")
        except (PudicaError, OSError) as error:
            text = str(error) if is_own(target, attack) else without_data(str(error))
            outcome.problems.append(text or type(error).__name__)
        if proofs:
            outcome.tables = []  # a control's figures would only repeat the case's
        outcome.seconds = round(time.monotonic() - started, 2)
        outcome.details["cpu_seconds"] = round(_cpu_seconds() - cpu_before, 2)
        return outcome

    def _search(self, attack: Attack) -> _KeySearch:
        return self._varied if attack.varied_keys else self._usual

    def _attack(
        self,
        target: Target,
        service: Service,
        attack: Attack,
        outcome: Outcome,
        second: CrossCheck,
        enough: set[str] | None,
    ) -> None:
        settings, search = self._settings, self._search(attack)
        traffic = Traffic(service, search.keys, settings.clients if attack.needs_clients else 0)
        scene = Scene(
            service,
            traffic,
            random.Random(settings.seed),
            stall_seconds=settings.stall_seconds,
            reads=settings.reads,
            also=lambda need: self.start(target, frozenset({need}), threads=1),
        )
        try:
            with traffic, closing(attack.run(scene)) as observations:
                for seen in observations:
                    outcome.operations = traffic.verified
                    if isinstance(seen, Denied):
                        outcome.denied[seen.aim] = seen.how
                    elif isinstance(seen, Checked):
                        outcome.add_check(seen.aim, seen.findings)
                        continue  # a search may yet name the secret
                    else:
                        needs_no_opinion = seen.derived or outcome.finding_count
                        result = search.scanner.scan(
                            seen.capture, copy_to=None if needs_no_opinion else second.add
                        )
                        outcome.add_scan(seen.aim, result, seen.on_target)
                    if traffic.wrong or (
                        enough is not None and outcome.leaked and enough <= outcome.leaked
                    ):
                        break
                outcome.operations = traffic.verified
        finally:
            outcome.wrong_results = traffic.wrong
            outcome.problems += [
                f"{error} {count} time(s)" for error, count in traffic.errors.items()
            ]
            outcome.problems += filter(None, [service.problem()])
            outcome.details = service.details() | scene.figures
            outcome.tables = scene.tables
