"""The variant of a target whose compiled code runs in a Sandbox."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pudica.targets.base import Capability, Setup, Target
from pudica.targets.host.cache import Progress
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import Machine
from pudica.targets.replica.base import Replica


@dataclass(frozen=True, kw_only=True)
class ReplicaTarget(Target):
    """A target that runs as a Replica."""

    summary: str = "the same, wholly in the model"
    capabilities: frozenset[Capability] = frozenset({Capability.REPLICA})
    kind: Callable[[Path, Setup], Replica]
    build: Callable[[Progress], Path]  # gives the program
    missing: Callable[[], str] = str  # what the build lacks, with the fix
    transactional: bool = True

    def __post_init__(self) -> None:
        if self.transactional:
            object.__setattr__(self, "capabilities", self.capabilities | {Capability.BOUNDARIES})

    def with_controls(self, twin: Target, unwiped: Target, trusting: Target) -> Self:
        """Return a copy that claims to resist `sweep` and `tamper`, with these controls."""
        claims, others = frozenset({"sweep", "tamper"}), {"tamper": trusting}
        return replace(self, claims=claims, twin=twin, other_twins=others, unwiped=unwiped)

    def evidence(self, machine: Machine) -> Evidence:
        return Evidence.MODEL if self.transactional else Evidence.EMULATED

    def lacks(self, machine: Machine, attack: str) -> str:
        return self.missing()

    def prepare(self, machine: Machine, progress: Progress) -> None:
        self.build(progress)

    def start(self, setup: Setup) -> Replica:
        return self.kind(self.build(lambda _: None), setup)
