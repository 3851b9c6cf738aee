"""Puts the model under a guest: a vCPU parks at XBEGIN, and the other one runs on meanwhile."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from pudica.targets.guest.gdb import Debugger
from pudica.targets.guest.qemu import ANSWER_SECONDS, Guest
from pudica.targets.guest.ram import KERNEL_TEXT, PAGE, Ram
from pudica.targets.model.pages import Access, Presence
from pudica.targets.model.transaction import Model, ModelSettings
from pudica.targets.model.wide_registers import run_without_wide
from pudica.validators.errors import PudicaError

SERVICE_THREAD = 2
NO_WIDE_REGISTERS = "QEMU's debugger cannot write these registers"


class GuestBus:
    """A guest's memory by virtual address, through the page tables at `root`."""

    def __init__(self, ram: Ram, root: int) -> None:
        self._ram, self.root = ram, root

    def access(self, page: int) -> Access | None:
        found = self._ram.translate(self.root, page)
        return Access(found.writable, found.executable) if found else None

    def presence(self, page: int) -> Presence:
        """Return what can be done with the page without a fault.

        A CPU may abort a transaction to set an Accessed or Dirty bit. The model always does.
        """
        found = self._ram.translate(self.root, page)
        if not found or not found.accessed:
            return Presence.ABSENT
        return Presence.WRITABLE if found.writable and found.dirty else Presence.READABLE

    def read(self, address: int, size: int) -> bytes:
        data = b""
        while len(data) < size and (found := self._ram.translate(self.root, address + len(data))):
            length = min(size - len(data), PAGE - found.physical % PAGE)
            data += self._ram.read(found.physical, length)
        return data

    def physical(self, address: int) -> int:
        """Return the physical address behind a virtual one. Raises if there is none."""
        if (found := self._ram.translate(self.root, address)) is None:
            raise PudicaError(f"the guest has nothing at {address:#x}")
        return found.physical

    def read_hidden(self, address: int) -> None:
        return None

    def write(self, address: int, data: bytes) -> None:
        """Store bytes that lie within one page. If that is not mapped, nothing happens."""
        if found := self._ram.translate(self.root, address):
            self._ram.write(found.physical, data)


class GuestModel:
    """A thread that catches a guest's XBEGINs, and runs each transaction in the model."""

    def __init__(self, guest: Guest, bus: GuestBus, settings: ModelSettings) -> None:
        self.error: Exception | None = None
        self._debugger, self._bus, self._settings = Debugger(guest.debug_link), bus, settings
        self.open_seconds = 0.0  # added to each transaction
        self._sites: list[int] = []
        self._new_sites: queue.Queue[list[int]] = queue.Queue()
        self._hold_wanted, self._held, self._released = (threading.Event() for _ in range(3))
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="model", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._released.set()
        self._thread.join()

    def watch(self, sites: list[int]) -> None:
        """From now on, catch the XBEGINs at these addresses. Emulated, they would not trap."""
        self._new_sites.put(sites)
        while self._new_sites.unfinished_tasks and self._thread.is_alive():
            self._thread.join(0.005)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keep a transaction of the service's CPU open, and then abort it as an NMI would."""
        self._released.clear()
        self._held.clear()
        self._hold_wanted.set()
        try:
            if not self._held.wait(ANSWER_SECONDS):
                raise PudicaError(f"no transaction began within {ANSWER_SECONDS:g} s")
            yield
        finally:
            self._hold_wanted.clear()
            self._released.set()

    def _serve(self) -> None:
        try:
            with suppress(ConnectionError):  # the guest has ended
                self._debugger.ask("qC")
                self._debugger.resume()
                while not self._closing:
                    if not self._new_sites.empty():
                        self._move_breakpoint()
                    elif thread := self._debugger.wait_for_stop(0.02):
                        self._on_stop(thread)
        except Exception as error:
            self.error = error

    def _move_breakpoint(self) -> None:
        self._debugger.interrupt()
        for site in self._sites:
            self._debugger.ask(f"z0,{site:x},1")
        self._sites = self._new_sites.get()
        for site in self._sites:
            self._debugger.ask(f"Z0,{site:x},1")
        self._model = Model(self._bus, self._settings, paging=self._bus.presence)
        self._model.cpu.engine.quicken_stores()
        self._debugger.resume()
        self._new_sites.task_done()

    def _on_stop(self, thread: int) -> None:
        debugger = self._debugger
        registers = debugger.registers(thread)
        if registers["rip"] in self._sites:
            if registers["rip"] >= KERNEL_TEXT:
                registers |= debugger.debug_registers(thread)
            else:
                self._bus.root = registers["cr3"]
            # If the other vCPU reaches XBEGIN too, it stops there, and again when both resume.
            debugger.resume(only=3 - thread)
            if thread == SERVICE_THREAD and self._hold_wanted.is_set():
                self._hold_wanted.clear()
                self._held.set()
                self._released.wait()
                registers = self._model.abort(registers, 0)
            else:
                time.sleep(self.open_seconds)
                registers = run_without_wide(self._model.run, registers, NO_WIDE_REGISTERS)
            debugger.interrupt()
            debugger.set_registers(thread, registers)
        debugger.resume()
