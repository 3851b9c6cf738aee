"""What an attack is given, and what it yields."""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import TypeVar

from pudica.targets.base import Capability, Service
from pudica.targets.load import Load
from pudica.validators.capture import Capture
from pudica.validators.errors import PudicaError

S = TypeVar("S", bound=Service)

MIN_OPERATIONS = 20
STALL_SECONDS = 20.0


@dataclass(frozen=True)
class Taken:
    """A capture. It meets its aim only if it is `on_target`; it is searched either way."""

    aim: str
    capture: Capture
    on_target: bool = True


@dataclass(frozen=True)
class Denied:
    """The protection under test stopped the attack at the aimed address."""

    aim: str
    how: str


Observation = Taken | Denied
Observations = Generator[Observation, None, None]


@dataclass
class Scene:
    service: Service
    load: Load
    randomness: random.Random
    operations: int = MIN_OPERATIONS  # that the attack should last
    stall_seconds: float = STALL_SECONDS
    _last_progress: tuple[int, float] = field(default=(-1, 0.0), init=False)

    def service_as(self, kind: type[S]) -> S:
        if not isinstance(self.service, kind):
            raise PudicaError(f"the target does not run as a {kind.__name__}")
        return self.service

    def is_before(self, operations: int) -> bool:
        """Whether fewer operations have been verified. Raises if no more can be expected."""
        if problem := self.service.problem():
            raise PudicaError(problem)
        verified, now = self.load.verified, time.monotonic()
        if verified != self._last_progress[0]:
            self._last_progress = (verified, now)
        elif now - self._last_progress[1] > self.stall_seconds:
            raise PudicaError(f"no operation was verified for {self.stall_seconds:g} s")
        return verified < operations

    def wait_for(self, operations: int) -> None:
        while self.is_before(operations):
            time.sleep(0.002)


class Attack(ABC):
    name: str
    order: int  # of its column in the table
    needs: frozenset[Capability]
    # For a pass, each aim must be captured or denied. The control must leak through the first.
    aims: tuple[str, ...]
    limits: str  # what a pass does not show

    @abstractmethod
    def run(self, scene: Scene) -> Observations: ...
