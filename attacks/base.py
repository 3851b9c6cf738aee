"""What an attack is given, and what it yields."""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TypeVar

from pudica.targets.base import Capability, Service
from pudica.targets.host.cache_loads import CacheLoad
from pudica.targets.protocol.limits import DEFAULT_READS
from pudica.targets.protocol.traffic import Traffic
from pudica.validators.capture import Capture
from pudica.validators.common.table import Table
from pudica.validators.errors import PudicaError
from pudica.validators.findings import Finding

S = TypeVar("S", bound=Service)

MIN_OPERATIONS = 20
STALL_SECONDS = 20.0


@dataclass(frozen=True)
class Taken:
    """A capture. It meets its aim only if it is `on_target`; it is searched either way."""

    aim: str
    capture: Capture
    on_target: bool = True
    derived: bool = False  # from another capture, so a second opinion on it adds nothing


@dataclass(frozen=True)
class Denied:
    """The protection under test stopped the attack at the aimed address."""

    aim: str
    how: str


@dataclass(frozen=True)
class Checked:
    """An aim that is met by other means than a search, with whatever went wrong there."""

    aim: str
    findings: Sequence[Finding] = ()


Observation = Taken | Denied | Checked
Observations = Generator[Observation, None, None]


@dataclass
class Scene:
    """What an attack works with: the running target, its traffic, and room for figures."""

    service: Service
    load: Traffic
    randomness: random.Random
    operations: int = MIN_OPERATIONS  # that the attack should last
    stall_seconds: float = STALL_SECONDS
    reads: int = DEFAULT_READS
    figures: dict[str, object] = field(default_factory=dict)  # for the report
    tables: list[Table] = field(default_factory=list)  # likewise
    # Starts the same target once more, with another capability.
    also: Callable[[Capability], AbstractContextManager[Service]] = field(kw_only=True)
    _last_progress: tuple[int, float] = field(default=(-1, 0.0), init=False)

    def service_as(self, kind: type[S]) -> S:
        """Return the service, which must be of this kind."""
        if not isinstance(self.service, kind):
            raise PudicaError(f"the target does not run as a {kind.__name__}")
        return self.service

    def is_before(self, operations: int) -> bool:
        """Whether fewer operations have been verified. Raises if the service fails or stalls."""
        if problem := self.service.problem():
            raise PudicaError(problem)
        verified, now = self.load.verified, time.monotonic()
        if verified != self._last_progress[0]:
            self._last_progress = (verified, now)
        elif now - self._last_progress[1] > self.stall_seconds:
            raise PudicaError(f"no operation was verified for {self.stall_seconds:g} s")
        return verified < operations

    def wait_for(self, operations: int) -> None:
        """Wait until so many operations have been verified in all."""
        while self.is_before(operations):
            time.sleep(0.002)


class Attack(ABC):
    """One way to go for a target's keys, with the aims that it must reach for a pass."""

    name: str
    order: int  # of its column in the table
    needs: frozenset[Capability]
    aims: tuple[str, ...]  # for a pass, each must be captured or denied
    # The twin must leak through all of these, and the model's control through the first aim.
    proofs: tuple[str, ...]
    awaited: tuple[str, ...] = ()  # a slow target that has leaked goes on until these leak too
    guarded: tuple[str, ...] = ()  # behind a protection key, whose model's control must leak them
    limits: str  # what a pass does not show
    needs_clients: bool = True  # otherwise it makes its own requests, and counts them in the load
    only_in_model: bool = False  # even on RTM hardware
    loads: tuple[CacheLoad, ...] = ()  # under which the run also measures throughput
    varied_keys: bool = False  # the target gets several, of unusual shapes and sizes
    slow: bool = False
    like: str = ""  # targets that claim that attack claim this one too

    @property
    def quick(self) -> bool:
        """Whether plain `pudica run` includes it."""
        return not self.slow and Capability.GUEST not in self.needs

    @abstractmethod
    def run(self, scene: Scene) -> Observations:
        """Attack the scene's service, and yield what was taken, denied or checked."""
