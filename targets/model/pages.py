"""The model's private copy of the memory that transactions touch."""

import ctypes
import mmap
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import unicorn
from unicorn import Uc

from pudica.targets.model.engine import Engine
from pudica.targets.model.hooks import ModelError

PAGE, LINE = 4096, 64


@dataclass(frozen=True)
class Access:
    """The rights that a page's mapping gives, besides reading."""

    writable: bool
    executable: bool
    hidden: bool = False  # only the parked thread itself can read it


class Presence(IntEnum):
    """What can be done with a mapped page without a fault.

    A fault aborts a transaction and is then forgotten, so only code outside a transaction can bring
    a page in.
    """

    ABSENT = 0
    READABLE = 1  # a write would fault, as for copy-on-write
    WRITABLE = 2  # if its mapping is


Paging = Callable[[int], Presence]  # of the page at an address


def all_present(_page: int) -> Presence:
    """Report every page as present: the paging of a memory that loses none."""
    return Presence.WRITABLE


class Bus(Protocol):
    """The real memory of whatever is being modelled."""

    def access(self, page: int) -> Access | None:
        """Return the rights of the page's mapping, or None if the thread may not read it."""

    def read(self, address: int, size: int) -> bytes: ...

    def read_hidden(self, address: int) -> int | None:
        """Return the aligned 8 bytes at an address in a hidden page, or None on a fault."""

    def write(self, address: int, data: bytes) -> None: ...


class _Page:
    def __init__(self, access: Access, presence: Presence, content: bytes) -> None:
        self.access, self.presence = access, presence
        self.before = content
        self.copy = mmap.mmap(-1, PAGE, flags=mmap.MAP_PRIVATE)
        self.copy[:] = content


def _pages_of(address: int, size: int) -> set[int]:
    return {address & -PAGE, (address + size - 1) & -PAGE}


class PrivatePages:
    """A transaction's view of memory.

    Pages are copied on first use. Writes stay here until `publish`.
    """

    def __init__(self, engine: Engine, bus: Bus, paging: Paging) -> None:
        self.paging = paging
        # Nothing else runs while a transaction does, and the code never changes.
        self.is_alone = False
        self.missing = 0  # an address, for want of whose page the transaction has faulted
        self.faulted = False
        self.error: Exception | None = None
        self._engine, self._bus = engine, bus
        self._pages: dict[int, _Page] = {}
        self._hidden_pages: set[int] = set()
        self._hidden_words: dict[int, int | None] = {}
        self._code: dict[int, bytes] = {}  # as it was vetted, which outlasts a page's absence
        engine.hook_add(unicorn.UC_HOOK_MEM_UNMAPPED, self._on_unmapped)
        engine.hook_add(unicorn.UC_HOOK_MEM_WRITE_PROT, self._on_refused_write)

    def refresh(self) -> None:
        """Start a transaction from the real memory, dropping whatever was not published."""
        self.missing, self.faulted, self.error = 0, False, None
        self._hidden_words.clear()
        for address in [each for each in self._hidden_pages if not self.paging(each)]:
            self._engine.mem_unmap(address, PAGE)
            self._hidden_pages.remove(address)
        for address, page in list(self._pages.items()):
            # Asked first, because reading an absent page would bring it in.
            is_unchanged = self.paging(address) is page.presence
            if is_unchanged and self.is_alone and page.access.executable:
                continue
            if is_unchanged and (content := self._content(address, page.access)):
                page.copy[:] = page.before = content
                continue
            if page.access.executable:
                self._engine.ctl_remove_cache(address, address + PAGE)
            self._engine.mem_unmap(address, PAGE)
            del self._pages[address]

    def read_code(self, address: int, size: int) -> bytes:
        """Return the bytes from an instruction that is being run, up to the first absent page."""
        later_pages = range(address - address % PAGE + PAGE, address + size, PAGE)
        end = next((page for page in later_pages if not self.paging(page)), address + size)
        return self._bus.read(address, end - address)

    def publish(self) -> bool:
        """Write the changed bytes to the real memory, and return True.

        If their cache lines have changed there too, write nothing and return False.
        """
        changes: list[tuple[int, bytes]] = []
        for address, page in self._pages.items():
            if not page.access.writable or (after := page.copy[:]) == page.before:
                continue
            current = self._bus.read(address, PAGE)
            if self.is_alone and current == page.before:
                changes.append((address, after))
                continue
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
        needed = _pages_of(address, size) - self._pages.keys() - self._hidden_pages
        is_mapped = all(map(self._map, needed))
        if self.missing:
            self.missing = max(self.missing, address)
        return is_mapped

    def _on_refused_write(self, _: Uc, _kind: int, address: int, size: int, *_rest: object) -> bool:
        for each in _pages_of(address, size) & self._pages.keys():
            page = self._pages[each]
            if page.access.writable and page.presence is Presence.READABLE:
                self.missing = max(each, address)
        return False

    def _content(self, address: int, access: Access) -> bytes:
        """Return the whole page, or nothing."""
        if len(content := self._bus.read(address, PAGE)) < PAGE:
            return b""
        if access.executable and self._code.setdefault(address, content) != content:
            raise ModelError(f"the code at {address:#x} changed while it was being modelled")
        return content

    def _map(self, address: int) -> bool:
        if (access := self._bus.access(address)) is None:
            return False
        if not (presence := self.paging(address)):
            self.missing = address
            return False
        if access.hidden:
            self._hidden_pages.add(address)
            self._engine.map_device(address, self._read_hidden, "memfd_secret memory")
            return True
        if not (content := self._content(address, access)):
            return False
        page = self._pages[address] = _Page(access, presence, content)
        writable = access.writable and presence is Presence.WRITABLE
        rights = unicorn.UC_PROT_WRITE * writable | unicorn.UC_PROT_EXEC * access.executable
        pointer = ctypes.addressof(ctypes.c_char.from_buffer(page.copy))
        self._engine.mem_map_ptr(address, PAGE, unicorn.UC_PROT_READ | rights, pointer)
        return True

    def _read_hidden(self, start: int, size: int) -> int:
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
                self._engine.emu_stop()
                return 0
            value |= word << 64 * at
        return value >> 8 * (start % 8) & (1 << 8 * size) - 1
