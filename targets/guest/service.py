"""The kernel module, loaded and unlocked in a guest."""

import hashlib
import queue
import random
import re
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from iced_x86 import Decoder, Mnemonic

from pudica.targets.base import Service, Setup
from pudica.targets.client import REPLY, Client
from pudica.targets.guest import qemu
from pudica.targets.guest.cache import cache_folder
from pudica.targets.guest.image import GuestImage
from pudica.targets.guest.model import GuestBus, GuestModel
from pudica.targets.guest.qemu import Guest, receive_exactly
from pudica.targets.guest.ram import KERNEL_TEXT, PAGE
from pudica.targets.model.transaction import INJECTED_ABORT_RATE, ModelSettings
from pudica.targets.unlocking import unlock_bundle
from pudica.validators.errors import PudicaError
from pudica.validators.owners import Namer, owner_namer

# struct cpu_space in native/kernel/workers.c: the workspace, a signature, and the busy flag.
WORKSPACE_SIZE, SIGNATURE = 11264, b"mimosa!!"
SERVICE_CPU = 1


@dataclass(frozen=True)
class Workspace:
    cpu: int
    pages: list[int]  # physical, and not in a row

    @property
    def signature_address(self) -> int:
        return self.pages[WORKSPACE_SIZE // PAGE] + WORKSPACE_SIZE % PAGE

    @property
    def busy_address(self) -> int:
        return self.signature_address + len(SIGNATURE)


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


class GuestService(Service):
    def __init__(
        self, image: GuestImage, module: Path, setup: Setup, kvm: bool, modelled: bool
    ) -> None:
        self.image = image
        self.files: dict[str, bytes] = {"/mimosa.ko": module.read_bytes()}  # given to the guest
        self.files["/bundle"] = unlock_bundle(setup.keys.file)
        self.model = ModelSettings(INJECTED_ABORT_RATE, randomness=random.Random(setup.seed))
        self._setup, self._kvm, self._modelled = setup, kvm, modelled
        self._page_tables = image.symbols()["init_top_pgt"] - KERNEL_TEXT
        self._driver: GuestModel | None = None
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
        self._running.close()
        log = self._setup.folder / "console.log"
        if isinstance(error, PudicaError | OSError) and log.exists():
            (logs := cache_folder() / "logs").mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=logs, suffix=".log", delete=False) as kept:
                kept.write(log.read_bytes())
            raise PudicaError(f"{error}; the console's log is {kept.name}") from None

    def restart(self) -> None:
        self._running.close()
        self._ports = queue.Queue()
        guest = Guest(self.image, self.files, self._setup.folder, self._kvm, self._modelled)
        self.guest = self._running.enter_context(guest)
        self.namer = self.namer_for(guest.ram.path)
        self._bus = GuestBus(guest.ram, self._page_tables)
        if self._modelled:
            self._driver = self._running.enter_context(GuestModel(guest, self._bus, self.model))
        self.load_module()
        status, said = self.unlock(self._setup.keys.passphrase)
        if status:
            raise PudicaError(self.problem() or f"the module was not unlocked: {said.strip()}")
        for port in guest.ports:
            self._ports.put(port)

    def load_module(self) -> None:
        self.guest.run(f"insmod /mimosa.ko splits={self._setup.splits or 1}")
        listing = self.guest.run("grep -E 'mimosa_spaces|pudica_transact' /proc/kallsyms")
        symbols = {row.split()[2]: int(row.split()[0], 16) for row in listing.splitlines()}
        spaces = self._word(symbols["mimosa_spaces"])
        self.workspaces = [self._workspace(cpu, self._word(spaces + 8 * cpu)) for cpu in (0, 1)]
        if self._driver:
            start = symbols["pudica_transact"]
            code = Decoder(64, self._bus.read(start, 128), ip=start)
            if not (sites := [each.ip for each in code if each.mnemonic == Mnemonic.XBEGIN]):
                raise PudicaError("the module has no XBEGIN where the model expects one")
            self._driver.watch(sites[0])

    def unlock(self, passphrase: bytes) -> tuple[int, str]:
        """It is typed on a serial terminal, as a file or a pipe would leave it in RAM."""
        guest = self.guest
        say_so = "{ s=$?; echo 'No: ' >/dev/ttyS1; exit $s; }"
        guest.begin(f"unlock /dev/mimosa /bundle /dev/ttyS1 || {say_so}")
        shown = b""
        while not (prompt := re.search(b"(Passphrase|No): $", shown)):
            shown += guest.talk(lambda: receive_exactly(guest.terminal, 1))
        if prompt[1] == b"Passphrase":
            guest.terminal.sendall(passphrase + b"\n")
        status, said = guest.finish()
        while status and not shown.endswith(b"No: "):
            shown += guest.talk(lambda: receive_exactly(guest.terminal, 1))
        return status, said

    def _word(self, address: int) -> int:
        return int.from_bytes(self._bus.read(address, 8), "little")

    def _workspace(self, cpu: int, address: int) -> Workspace:
        if self._bus.read(address + WORKSPACE_SIZE, len(SIGNATURE)) != SIGNATURE:
            raise PudicaError("the module's workspace is not where the lab expects it")
        found = (self.guest.ram.translate(self._page_tables, address + n * PAGE) for n in range(3))
        return Workspace(cpu, [page.physical for page in found if page])

    def connect(self) -> Client:
        return Client(_Port(self._ports))

    def problem(self) -> str:
        if self._driver and self._driver.error:
            return f"the model stopped: {self._driver.error}"
        return self.guest.problem()

    def details(self) -> dict[str, object]:
        digest = hashlib.sha256(self.files["/mimosa.ko"]).hexdigest()
        details: dict[str, object] = {"program": "mimosa.ko", "sha256": digest, "kvm": self._kvm}
        return details | (self.model.counts() if self._modelled else {})

    def is_busy(self) -> bool:
        """Whether the service's CPU is inside a transaction, or would be if it had them."""
        return bool(self.guest.ram.word(self.workspaces[SERVICE_CPU].busy_address))

    def namer_for(self, dump: Path) -> Namer:
        """Says who owns a physical address, going by a dump of this guest."""
        return owner_namer(dump, self.image.kernel / "types.btf", self.image.symbols())

    @contextmanager
    def during_transaction(self) -> Iterator[None]:
        """Under the model the transaction stays open for the block; otherwise it is luck."""
        with self._driver.holding() if self._driver else ExitStack():
            yield

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """The service's CPU stands still, in mid-operation if that can be had."""
        if self._driver:
            with self._driver.holding():
                yield
            return
        deadline = time.monotonic() + qemu.ANSWER_SECONDS / 4
        self.guest.monitor("stop")
        while not self.is_busy() and time.monotonic() < deadline:
            self.guest.monitor("cont")
            time.sleep(0.01)
            self.guest.monitor("stop")
        yield
        self.guest.monitor("cont")
