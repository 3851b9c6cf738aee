"""What the runner and the attacks know of any target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import Machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.memory import Memory, Span
from pudica.targets.protocol.client import Client


class Capability(Enum):
    """What a target offers. An attack runs on the targets that offer all that it needs."""

    PROCESS = auto()  # it runs as a ProcessService
    HEARTBEAT = auto()  # its lab build has the over-read
    GUEST = auto()  # it runs as a GuestService
    MODULE = auto()  # it keeps its master key in the debug registers
    REPLICA = auto()  # its compiled code runs as a Replica, wholly in the model
    CHANNEL = auto()  # its key is in a second process, behind a channel
    RSA_CORE = auto()  # it runs Pudica's core, and counts its transactions
    LONG_RUN = auto()  # it can run at full speed without RTM, with all its output kept
    BOUNDARIES = auto()  # its Replica has transactions, and can be stopped before each
    PROCESSOR = auto()  # it runs as a ProcessorService, under an operating system of the lab's


@dataclass(frozen=True)
class Setup:
    """All that a target is started with."""

    keys: LabKeys
    machine: Machine
    folder: Path  # private, and removed afterwards
    needs: frozenset[Capability] = frozenset()
    threads: int = 2
    splits: int | None = None  # by default, the target's own
    seed: int = 0


class Service(ABC):
    """A target while it runs."""

    @abstractmethod
    def connect(self) -> Client:
        """Return a new client of the service."""

    @abstractmethod
    def problem(self) -> str:
        """Return why it no longer serves, or nothing."""

    def details(self) -> dict[str, object]:
        """Return what the report should record about this run of the service."""
        return {}


class AbortControl(Protocol):
    """What an attack can see and set of the model that runs a service's transactions."""

    abort_rate: float
    commits: int  # zero, where the CPU runs them


class LiveService(Service):
    """A service whose memory can be watched while it answers clients."""

    @property
    @abstractmethod
    def memory(self) -> Memory:
        """The address space in which the workspaces lie."""

    @property
    @abstractmethod
    def aborts(self) -> AbortControl:
        """The abort rate and commit count of the model that runs its transactions."""

    @abstractmethod
    def workspaces(self) -> list[Span]:
        """Return where the plaintext key is during an operation."""

    @abstractmethod
    def is_busy(self) -> bool:
        """Return whether a private-key operation is under way."""

    def pin_to(self, cpu: int) -> None:
        """Keep it on one of the host's CPUs, where the lab can choose that."""


@dataclass(frozen=True, kw_only=True)
class Target(ABC):
    """Something to attack: how to start it, what it claims to resist, and its controls."""

    name: str
    summary: str
    capabilities: frozenset[Capability]
    claims: frozenset[str] = frozenset()  # the attacks that it says it resists
    twin: "Target | None" = None  # the same without the protection: the control
    other_twins: "Mapping[str, Target]" = field(default_factory=dict)  # for single attacks
    unwiped: "Target | None" = None  # the same without the wipe: the model's control
    unguarded: "Target | None" = None  # the same with its protection keys left open: likewise
    variants: "tuple[Target, ...]" = ()  # the same, under the same name, with other capabilities
    control_only: bool = False  # it runs only where a case brings it along, or by name
    slow: bool = False  # plain `pudica run` leaves it out, even for a quick attack

    def variant_for(self, needs: frozenset[Capability]) -> "Target | None":
        """Return this target, or else its first variant, that meets all the needs; or None."""
        return next((t for t in (self, *self.variants) if needs <= t.capabilities), None)

    @abstractmethod
    def evidence(self, machine: Machine) -> Evidence:
        """Return how directly its cases can be observed on this machine."""

    def models_transactions(self, machine: Machine) -> bool:
        """Whether the RTM model runs it. That model needs a control of its own."""
        return self.evidence(machine) is Evidence.MODEL

    def models_keys(self, machine: Machine, needs: frozenset[Capability]) -> bool:
        """Whether an attack with these needs meets modelled protection keys, and so is `model`."""
        return False

    @abstractmethod
    def lacks(self, machine: Machine, attack: str) -> str:
        """Return what the machine lacks for this case, with the fix; or nothing."""

    def prepare(self, machine: Machine, progress: Callable[[str], None]) -> None:  # noqa: B027
        """Build whatever takes long enough to need a word of progress."""

    @abstractmethod
    def start(self, setup: Setup) -> AbstractContextManager[Service]:
        """Return a context manager within which the target runs."""
