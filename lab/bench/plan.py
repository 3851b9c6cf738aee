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
    """The settings of one benchmark, and the contenders and keys that its parts share."""

    machine: Machine
    folder: Path
    rounds: int
    soak_seconds: float
    progress: Progress
    ifma: bool = field(default_factory=contenders.has_ifma)
    cpus: int = field(default_factory=lambda: min(len(os.sched_getaffinity(0)), MAX_THREADS))

    @cached_property
    def keys(self) -> LabKeys:
        """Fresh RSA-2048 keys, for the parts that need no others."""
        return LabKeys.generate(2048)

    @cached_property
    def ours(self) -> list[Contender]:
        """The twin without transactions, and then the protected service."""
        return contenders.ours(self.machine)

    @property
    def subject(self) -> Contender:
        """The protected service if it runs here, and else its twin."""
        return self.ours[-1] if self.machine.rtm else self.ours[0]

    @cached_property
    def openssl(self) -> list[Contender]:
        """OpenSSL as it is and, where the CPU has IFMA, also with that masked."""
        return contenders.openssl(self.ifma)

    @cached_property
    def ours_and_micron(self) -> list[Contender]:
        """Our two services, and the micron, to which the goals do not apply."""
        return [*self.ours, contenders.micron(self.machine)]

    @cached_property
    def peers(self) -> list[Contender]:
        """The libraries that ours are compared with."""
        return [*self.openssl, contenders.mbedtls(self.progress)]

    @property
    def everyone(self) -> list[Contender]:
        """All contenders, also those that cannot be measured here."""
        return [*self.ours_and_micron, *self.peers]
