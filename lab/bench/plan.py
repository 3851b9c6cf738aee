"""What all parts of the benchmark are given."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pudica.lab.bench import contenders
from pudica.lab.bench.contenders import Contender
from pudica.lab.bench.cost.launcher import Launcher
from pudica.lab.bench.libraries import Libcrypto, find_libraries
from pudica.targets.host.cache import Progress
from pudica.targets.host.machine import Machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.limits import MAX_THREADS
from pudica.validators.common.table import Row


@dataclass(frozen=True)
class BenchPlan:
    """The settings of one benchmark, and the contenders and keys that its parts share."""

    machine: Machine
    folder: Path
    rounds: int
    soak_seconds: float
    progress: Progress
    libcrypto: Sequence[Path] = ()  # to be timed beside the system's
    cpus: int = field(default_factory=lambda: min(len(os.sched_getaffinity(0)), MAX_THREADS))
    launcher: Launcher | None = None
    loopback: bool = False  # its workloads listen there, and not on unix sockets
    earlier_rows: Mapping[str, Row] = field(default_factory=dict)  # a baseline's, by `row_name`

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
    def libraries(self) -> list[Libcrypto]:
        """The system's libcrypto, and then those that were named."""
        return find_libraries(self.libcrypto, self.keys)

    @cached_property
    def openssl(self) -> list[Contender]:
        """The service on each of the libraries. Goals are held against the fastest."""
        return [library.contender for library in self.libraries]

    @cached_property
    def micron(self) -> Contender:
        """What `pudica serve --micron` starts."""
        return contenders.micron(self.machine)

    @property
    def ours_and_micron(self) -> list[Contender]:
        """All of ours that have goals."""
        return [*self.ours, self.micron]

    @property
    def all_of_ours(self) -> list[Contender]:
        """Those, and on a CPU with IFMA also the subject without it."""
        on_adx = [contenders.on_adx(self.subject)] if self.machine.ifma else []
        return [*self.ours_and_micron, *on_adx]

    @cached_property
    def mbedtls(self) -> Contender:
        """The papers' peer, in today's form."""
        return contenders.mbedtls(self.progress)

    @property
    def peers(self) -> list[Contender]:
        """The libraries that ours are compared with."""
        masked = [contenders.without_ifma(self.openssl[0])] if self.machine.ifma else []
        return [*self.openssl, *masked, self.mbedtls]

    @property
    def everyone(self) -> list[Contender]:
        """All contenders, also those that cannot be measured here."""
        return [*self.all_of_ours, *self.peers]
