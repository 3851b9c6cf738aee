"""What a target tells the lab so that its compiled code can run in a Sandbox."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pudica.targets.base import Service, Setup
from pudica.targets.host.machine import BackEnd
from pudica.targets.keys.wrapping import WrappedKey
from pudica.targets.model.hooks import ModelError
from pudica.targets.protocol.client import Client, Status
from pudica.targets.replica.layouts import Layout
from pudica.targets.replica.program import load_program
from pudica.targets.replica.requests import KnownRequest
from pudica.targets.replica.sandbox import Sandbox
from pudica.validators.traces.recording import Content, Declared, Seal, Sealing


@dataclass(frozen=True)
class StartState:
    """The keys and options that a replica is set up with."""

    keys: Sequence[WrappedKey]
    master: bytes = field(repr=False)
    splits: int
    back_end: BackEnd | None = BackEnd.ADX  # None: its own choice, on a CPU that has them all
    most_splits: int = 0  # up to which the target may raise them
    trial_fails: bool = False  # at start-up, every transaction on the fastest back end aborts


@dataclass(frozen=True)
class Tampering:
    """A flip of bits in one byte, after which the request must be refused."""

    address: int
    bits: int
    transaction: int  # before which it happens
    refusal: Status = Status.TAMPERED
    lasts: bool = False  # beyond the request, unless it is undone


@dataclass(frozen=True)
class Ready:
    """A target that is set up in a sandbox: how to ask it, and what lies where in its memory."""

    begin: Callable[[bytes], None]  # takes a request of the socket's protocol
    finish: Callable[[], bytes]  # runs on, and gives the whole reply
    declared: list[Declared]
    ordered: Callable[[], KnownRequest]  # what the memory asks of the transactions now
    workspaces: dict[int, Layout]  # by address: all that holds plaintext in a transaction
    # Addresses that reach a transaction in a register, having come from writable memory.
    passed_pointers: dict[str, int] = field(default_factory=dict)
    tamperings: dict[str, Tampering] = field(default_factory=dict)
    # Works out how the last commit should have sealed. By default, with the master key itself.
    sealing: Callable[[Sequence[Seal]], Sealing] | None = None
    # Stands in for a restart, if giving an operation up ends the target.
    restart: Callable[[], None] = lambda: None
    _places: dict[tuple[Content, ...], dict[Declared, int]] = field(
        default_factory=dict, init=False
    )

    def answer(self, request: bytes) -> bytes:
        """Run a packed request to its end, and return the whole reply."""
        self.begin(request)
        return self.finish()

    def places(self, *contents: Content) -> dict[Declared, int]:
        """Return the addresses of the declared ranges with these contents that are in memory."""
        if contents not in self._places:
            found = {d: d.address for d in self.declared if d.content in contents and d.address}
            self._places[contents] = found
        return self._places[contents]


class Replica(Service):
    """A target's compiled code, to be run wholly in the model.

    Each sandbox that it sets up is a fresh copy of the target.
    """

    default_splits = 1
    back_ends: tuple[BackEnd, ...] = (BackEnd.ADX, BackEnd.PORTABLE)  # from the fastest
    probes_at_start = False  # for the fastest back end, if its start state names none
    # Whether it holds several keys, answers the whole protocol, and carries an operation across
    # splits as the core does. Otherwise it has one key, and takes raw blocks below the modulus.
    runs_whole_core = False
    adapts_splits = False  # to its aborts, if its start state lets it
    reads_once = False  # the same code also runs without transactions, where memory can change

    def __init__(self, path: Path, setup: Setup) -> None:
        self.program, self.setup = load_program(path), setup
        self.splits = setup.splits or self.default_splits

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    @abstractmethod
    def set_up(self, sandbox: Sandbox, start: StartState) -> Ready:
        """Run the target's start-up, or stand in for it. What it leaves undeclared is visible."""

    def connect(self) -> Client:
        raise ModelError("a replica takes no clients")

    def problem(self) -> str:
        return ""

    def details(self) -> dict[str, object]:
        path = self.program.path
        return {"program": path.name, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}


def declare(
    name: str, address: int, layout: Layout, contents: dict[str, Content]
) -> list[Declared]:
    """Return a declared range for each member that `contents` names, of one structure."""
    members = ((path, content, layout.find(path)) for path, content in contents.items())
    return [Declared(f"{name}.{p}", what, address + m.offset, m.size) for p, what, m in members]
