"""What all parts of the benchmark are given."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pudica.lab.bench import contenders
from pudica.lab.bench.contenders import Contender
from pudica.targets.host.cache import Progress
from pudica.targets.host.machine import Machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.limits import MAX_THREADS


@dataclass(frozen=True)
class BenchPlan:
    machine: Machine
    folder: Path
    rounds: int
    soak_seconds: float
    progress: Progress
    ifma: bool = field(default_factory=contenders.has_ifma)
    cpus: int = field(default_factory=lambda: min(len(os.sched_getaffinity(0)), MAX_THREADS))

    @cached_property
    def keys(self) -> LabKeys:
        return LabKeys.generate(2048)

    @cached_property
    def ours(self) -> list[Contender]:
        return contenders.ours(self.machine)

    @property
    def subject(self) -> Contender:
        """The protected service if it runs here, and else its twin."""
        return self.ours[-1] if self.machine.rtm else self.ours[0]

    @cached_property
    def openssl(self) -> list[Contender]:
        return contenders.openssl(self.ifma)

    @cached_property
    def ours_and_micron(self) -> list[Contender]:
        """The goals are not the micron's."""
        return [*self.ours, contenders.micron(self.machine)]

    @cached_property
    def peers(self) -> list[Contender]:
        return [*self.openssl, contenders.mbedtls(self.progress)]

    @property
    def everyone(self) -> list[Contender]:
        return [*self.ours_and_micron, *self.peers]
