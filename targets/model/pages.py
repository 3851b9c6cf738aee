"""The model's private copy of the memory that transactions touch."""

import ctypes
import mmap
import re
from dataclasses import dataclass
from typing import Protocol

import unicorn
from unicorn import Uc

from pudica.targets.model.hooks import ModelError

PAGE, LINE = 4096, 64


@dataclass(frozen=True)
class Access:
    writable: bool
    executable: bool
    hidden: bool = False  # only the parked thread itself can read it


class Bus(Protocol):
    """The real memory of whatever is being modelled."""

    def access(self, page: int) -> Access | None:
        """None where the thread would fault."""

    def read(self, address: int, size: int) -> bytes: ...

    def read_hidden(self, address: int) -> int | None:
        """The aligned 8 bytes at the address, or None on a fault."""

    def write(self, address: int, data: bytes) -> None: ...


class _Page:
    def __init__(self, access: Access, content: bytes) -> None:
        self.access = access
        self.before = content
        self.copy = mmap.mmap(-1, PAGE, flags=mmap.MAP_PRIVATE)
        self.copy[:] = content


class PrivatePages:
    """Pages are copied on first use. Writes stay here until `publish`."""

    def __init__(self, engine: Uc, bus: Bus) -> None:
        self.faulted = False
        self.error: Exception | None = None
        self._engine, self._bus = engine, bus
        self._pages: dict[int, _Page] = {}
        self._hidden_words: dict[int, int | None] = {}
        engine.hook_add(unicorn.UC_HOOK_MEM_UNMAPPED, self._on_unmapped)

    def refresh(self) -> None:
        """Starts a transaction from the real memory, dropping whatever was not published."""
        self.faulted, self.error = False, None
        self._hidden_words.clear()
        for address, page in list(self._pages.items()):
            content = self._bus.read(address, PAGE)
            if page.access.executable and content != page.before:
                raise ModelError(f"the code at {address:#x} changed while it was being modelled")
            if len(content) == PAGE:
                page.copy[:] = page.before = content
            else:
                self._engine.mem_unmap(address, PAGE)
                del self._pages[address]

    def publish(self) -> bool:
        """Writes the changed bytes. False, with nothing written, if their lines changed too."""
        changes: list[tuple[int, bytes]] = []
        for address, page in self._pages.items():
            if not page.access.writable or (after := page.copy[:]) == page.before:
                continue
            current = self._bus.read(address, PAGE)
            difference = (int.from_bytes(after) ^ int.from_bytes(page.before)).to_bytes(PAGE)
            for run in re.finditer(rb"[^\0]+(?:\0{1,7}[^\0]+)*", difference):
                lines = slice(run.start() // LINE * LINE, -(-run.end() // LINE) * LINE)
                if current[lines] != page.before[lines]:
                    return False
                changes.append((address + run.start(), after[run.start() : run.end()]))
        for address, data in changes:
            self._bus.write(address, data)
        return True

    def _on_unmapped(self, _: Uc, _kind: int, address: int, size: int, *_rest: object) -> bool:
        needed = {address & -PAGE, (address + size - 1) & -PAGE} - self._pages.keys()
        return all(map(self._map, needed))

    def _map(self, address: int) -> bool:
        if (access := self._bus.access(address)) is None:
            return False
        if access.hidden:
            self._engine.mmio_map(address, PAGE, self._read_hidden, address, self._refuse, None)
            return True
        if len(content := self._bus.read(address, PAGE)) < PAGE:
            return False
        page = self._pages[address] = _Page(access, content)
        rights = unicorn.UC_PROT_WRITE * access.writable | unicorn.UC_PROT_EXEC * access.executable
        pointer = ctypes.addressof(ctypes.c_char.from_buffer(page.copy))
        self._engine.mem_map_ptr(address, PAGE, unicorn.UC_PROT_READ | rights, pointer)
        return True

    def _read_hidden(self, engine: Uc, offset: int, size: int, page: int) -> int:
        start = page + offset
        value = 0
        for at, address in enumerate(range(start & -8, start + size, 8)):
            if address not in self._hidden_words:
                self._hidden_words[address] = None
                # Unicorn's binding cannot carry an exception out of this callback.
                try:
                    self._hidden_words[address] = self._bus.read_hidden(address)
                except Exception as error:
                    self.error = error
            if (word := self._hidden_words[address]) is None:
                self.faulted = True
                engine.emu_stop()
                return 0
            value |= word << 64 * at
        return value >> 8 * (start % 8) & (1 << 8 * size) - 1

    def _refuse(self, *_: object) -> None:
        raise ModelError("a transaction wrote to memfd_secret memory, which the model cannot do")
