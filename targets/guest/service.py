"""What all targets that run in a guest share."""

import hashlib
import queue
import random
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pudica.targets.base import Capability, LiveService, Setup, Target
from pudica.targets.guest import snapshot
from pudica.targets.guest.hold import CpuHold
from pudica.targets.guest.image import GuestImage, build_image, guest_lacks
from pudica.targets.guest.kvm import kvm_works
from pudica.targets.guest.model import GuestBus, GuestModel
from pudica.targets.guest.qemu import Guest, receive_exactly
from pudica.targets.guest.ram import KERNEL_TEXT, PAGE, Ram
from pudica.targets.host.cache import cache_folder
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import Machine
from pudica.targets.memory import Span
from pudica.targets.model.transaction import INJECTED_ABORT_RATE, ModelSettings
from pudica.targets.protocol.client import REPLY, Client
from pudica.validators.capture import Namer
from pudica.validators.dumps.owners import owner_namer
from pudica.validators.errors import PudicaError
from pudica.validators.places import Place, Usage

WORKSPACE_PAGES = 4
OPEN_SECONDS = 0.2
LONGEST_HOLD = 15.0  # Linux reports a stalled CPU after 21 s


@dataclass(frozen=True)
class Workspace:
    """Where a workspace lies, by physical address.

    The signature shows that a capture is aimed right.
    """

    pages: list[int]
    signature_address: int
    signature: bytes

    @property
    def busy_address(self) -> int:
        """The physical address of the flag that is set during an operation."""
        return self.signature_address + len(self.signature)


class _Port:
    """One client's turn on a port. A port cannot reconnect, so it must be left between replies."""

    def __init__(self, pool: "queue.Queue[socket.socket]") -> None:
        try:
            self._socket: socket.socket | None = pool.get(timeout=1)
        except queue.Empty:
            raise ConnectionRefusedError("no port of the guest is free") from None
        self._pool, self._reply, self._is_waiting = pool, b"", False

    def sendall(self, data: bytes, /) -> None:
        if self._socket is None:
            raise ConnectionAbortedError
        self._is_waiting = True
        self._socket.sendall(data)
        self._reply = receive_exactly(self._socket, REPLY.size)
        self._reply += receive_exactly(self._socket, REPLY.unpack(self._reply)[2])
        self._is_waiting = False

    def recv(self, size: int, /) -> bytes:
        data, self._reply = self._reply[:size], self._reply[size:]
        return data

    def close(self) -> None:
        if self._socket and not self._is_waiting:
            self._pool.put(self._socket)
        self._socket = None


class GuestService(LiveService):
    """A service in a guest of its own. Subclasses say how it is brought up."""

    def __init__(self, image: GuestImage, program: Path, setup: Setup, evidence: Evidence) -> None:
        self.image, self.program, self.setup = image, program, setup
        self.files: dict[str, bytes] = {}  # given to the guest
        self.cpu_workspaces: list[Workspace] = []  # the last is the one in use
        self.has_open_workspace = False  # it computes there, and no transaction hides that
        self.back_end: dict[str, object] = {}  # for the details, from `bring_up`
        self.model = ModelSettings(INJECTED_ABORT_RATE, randomness=random.Random(setup.seed))
        self.driver: GuestModel | None = None
        self._kvm, self._modelled = evidence is Evidence.NATIVE, evidence is Evidence.MODEL
        self._randomness = random.Random(setup.seed)
        self._ports: queue.Queue[socket.socket] = queue.Queue()
        self._running = ExitStack()

    def __enter__(self) -> Self:
        try:
            self.restart()
        except BaseException as error:
            self.__exit__(type(error), error)
            raise
        return self

    def __exit__(self, _kind: object, error: BaseException | None, *_: object) -> None:
        if error is None and (problem := self.problem()):
            error = PudicaError(problem)
        self._running.close()
        log = self.setup.folder / "console.log"
        if isinstance(error, PudicaError | OSError) and log.exists():
            (logs := cache_folder() / "logs").mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=logs, suffix=".log", delete=False) as kept:
                kept.write(log.read_bytes())
            raise PudicaError(f"{error}; the console's log is {kept.name}") from None

    def restart(self) -> None:
        """End the guest, if there is one, and bring the service up in a fresh one."""
        if self.driver and self.driver.error:
            raise PudicaError(self.problem())
        self._running.close()
        self._ports = queue.Queue()
        files = {n: data for n, data in self.files.items() if self.image.files.get(n) != data}
        # Under KVM a boot is quick; and a file that replaces one of the image's has a part in it.
        must_boot = self._kvm or files.keys() & self.image.files.keys()
        booted = None if must_boot else snapshot.snapshot_of(self.image)
        guest = Guest(
            self.image, {} if booted else files, self.setup.folder, self._kvm, bool(booted)
        )
        self.guest = self._running.enter_context(guest)
        if booted:
            snapshot.restore(guest, booted)
        self.namer = self.namer_for(guest.ram.path)
        self.bus = GuestBus(guest.ram, self.image.symbols()["init_top_pgt"] - KERNEL_TEXT)
        if self._modelled:
            self.driver = self._running.enter_context(GuestModel(guest, self.bus, self.model))
        else:
            self._hold = CpuHold(guest, self._randomness)
        if booted:
            snapshot.equip(guest, files)
        self.bring_up()
        for port in guest.ports:
            self._ports.put(port)

    def bring_up(self) -> None:
        """Start the service in the fresh guest, and set `cpu_workspaces`."""
        raise NotImplementedError

    def wait_for_terminal(self, *endings: bytes) -> bytes:
        """Read the guest's terminal up to one of the endings, and return all that it showed."""
        shown, guest = b"", self.guest
        while not shown.endswith(endings):
            shown += guest.talk(lambda: receive_exactly(guest.terminal, 1))
        return shown

    def connect(self) -> Client:
        return Client(_Port(self._ports))

    def problem(self) -> str:
        if self.driver and self.driver.error:
            return f"the model stopped: {self.driver.error}"
        return self.guest.problem()

    def details(self) -> dict[str, object]:
        digest = hashlib.sha256(self.program.read_bytes()).hexdigest()
        details: dict[str, object] = {
            "program": self.program.name,
            "sha256": digest,
            "kvm": self._kvm,
        }
        return details | self.back_end | (self.model.counts() if self._modelled else {})

    @property
    def memory(self) -> Ram:
        return self.guest.ram

    @property
    def aborts(self) -> ModelSettings:
        return self.model

    def workspaces(self) -> list[Span]:
        place = Place("the workspace", usage=Usage.WORKSPACE)
        return [Span(place, page, PAGE) for page in self.cpu_workspaces[-1].pages]

    def is_busy(self) -> bool:
        """Whether the service's CPU is inside a transaction, or would be if it had them."""
        return bool(self.memory.read_word(self.cpu_workspaces[-1].busy_address))

    def is_mid_operation(self) -> bool:
        """Whether this is a moment for a capture.

        The busy flag is also set before the key is unwrapped, after the wipe and between splits.
        A control that is stopped there has nothing to show, so its workspace must hold a prime.
        """
        if not (self.is_busy() and self.has_open_workspace):
            return self.is_busy()
        workspace = b"".join(self.memory.read(s.address, s.size) for s in self.workspaces())
        return any(prime in workspace for prime in self._primes)

    @cached_property
    def _primes(self) -> list[bytes]:
        """One prime of each key, as the core unwraps it."""
        primes = (key.private_numbers().p for key in self.setup.keys.private.values())
        return [prime.to_bytes(-(-prime.bit_length() // 8), "little") for prime in primes]

    def namer_for(self, dump: Path) -> Namer:
        """Return a namer that says who owns a physical address, going by a dump of this guest."""
        return owner_namer(dump, self.image.symbol_table)

    @contextmanager
    def making_room(self) -> Iterator[None]:
        """Give commands time to run while the service works.

        The model stops both vCPUs between transactions, so those last longer meanwhile.
        """
        if self.driver:
            self.driver.open_seconds = OPEN_SECONDS
        try:
            yield
        finally:
            if self.driver:
                self.driver.open_seconds = 0

    def run_beside(self, command: str) -> str:
        """Run a command while the service works, and return its output."""
        with self.making_room():
            return self.guest.run(command)

    def run_within_operation(self, command: str) -> str:
        """Run a command while the service stands still in mid-operation, and return its output."""
        with self.making_room():
            with self.during_transaction():
                self.guest.begin(command)
                # Not for ever: the kernel may need a word with the CPU that is held.
                self.guest.wait_for_answer(LONGEST_HOLD)
            return self.guest.output_of(command)

    def during_transaction(self) -> AbstractContextManager[None]:
        """Hold the service's CPU in mid-operation, while the other one runs commands."""
        return self._holding(other_runs=True)

    def frozen(self) -> AbstractContextManager[None]:
        """Hold the service's CPU in mid-operation. The guest takes no commands meanwhile."""
        return self._holding(other_runs=False)

    def _holding(self, other_runs: bool) -> AbstractContextManager[None]:
        if self.driver:
            return self.driver.holding()
        return self._hold.holding(self.is_mid_operation, other_runs)


@dataclass(frozen=True, kw_only=True)
class GuestTarget(Target):
    """A target that runs as a GuestService."""

    capabilities: frozenset[Capability] = frozenset({Capability.GUEST})
    transactional: bool = True

    def image(self) -> GuestImage:
        """Return what the guest boots from, building it silently if need be."""
        return build_image(lambda _: None)

    def evidence(self, machine: Machine) -> Evidence:
        kvm = not guest_lacks() and kvm_works(self.image().boot_image)
        if not self.transactional:
            return Evidence.NATIVE if kvm else Evidence.EMULATED
        return Evidence.NATIVE if kvm and machine.rtm else Evidence.MODEL

    def lacks(self, machine: Machine, attack: str) -> str:
        return guest_lacks()

    def prepare(self, machine: Machine, progress: Callable[[str], None]) -> None:
        image = build_image(progress)
        if self.evidence(machine) is not Evidence.NATIVE:
            snapshot.snapshot_of(image)
