"""Unicorn with the interpreter of AVX-512 beside it, as one engine.

Whatever is mapped, and whatever is hooked on memory, holds for both. Hooks on code see only the
first of a run of interpreted instructions; the recorder is told of the others directly.
"""

import ctypes
from collections.abc import Callable
from ctypes import c_void_p
from typing import Any, NamedTuple, Self

import unicorn
from unicorn.unicorn_py3.arch.intel import UcIntel

from pudica.targets.model.hooks import Gate, ModelError, add_native_hook
from pudica.targets.model.interpreter import AccessHook, Interpreter, Stop

PAGE = 4096
_ACCESSES = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
_READ_AND_WRITE = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE


class _Kind(NamedTuple):
    """A kind of access: the right that it needs, and the hook and the event for each fault."""

    right: int
    unmapped: tuple[int, int]
    refused: tuple[int, int]


def _kind(name: str, right: int) -> _Kind:
    unmapped, refused = (
        (getattr(unicorn, f"UC_HOOK_MEM_{fault}"), getattr(unicorn, f"UC_MEM_{fault}"))
        for fault in (f"{name}_UNMAPPED", f"{name}_PROT")
    )
    return _Kind(right, unmapped, refused)


_KINDS = {
    unicorn.UC_MEM_READ: _kind("READ", unicorn.UC_PROT_READ),
    unicorn.UC_MEM_WRITE: _kind("WRITE", unicorn.UC_PROT_WRITE),
    unicorn.UC_MEM_FETCH: _kind("FETCH", unicorn.UC_PROT_EXEC),
}


class _Memory(NamedTuple):
    rights: int
    pointer: int


class _Device(NamedTuple):
    read: Callable[[int, int], int]  # takes an address and a size


class Engine(UcIntel):
    """An x86-64 Unicorn that also runs the instructions in native/model/evex.h."""

    def __new__(cls, *_: object) -> Self:
        return object.__new__(cls)  # Unicorn's would return its own class

    def __init__(self, gate: Gate) -> None:
        super().__init__(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
        self.ctl_set_cpu_model(unicorn.x86_const.UC_CPU_X86_BROADWELL)
        self.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)  # for kernel addresses
        self._pages: dict[int, _Memory | _Device] = {}
        self._fault_hooks: list[tuple[int, Callable[..., bool], object]] = []
        self._access_hooks: list[object] = []  # kept alive for the interpreter
        self._fault_handles: list[int] = []  # Unicorn's
        self._plain_pages: set[int] | None = None  # which the fault hooks leave out, if any may be
        self._has_changed = False  # what is mapped, since they were aimed
        self._device_page = ctypes.create_string_buffer(PAGE)
        self._error: BaseException | None = None
        self._is_stopping = False
        blocks_left = ctypes.addressof(gate) + Gate.blocks_left.offset
        self.interpreter = Interpreter.create(self._find_page, blocks_left)
        self.add_native_hook(unicorn.UC_HOOK_BLOCK, "pudica_gate_block", gate)
        self.add_native_hook(unicorn.UC_HOOK_TLB_FILL, "pudica_translate", gate)
        self.add_native_hook(unicorn.UC_HOOK_INSN_INVALID, "pudica_interpret", self.interpreter)

    def run_from(self, address: int) -> Stop:
        """Run until something stops the engine, and return why, if that was the interpreter."""
        interpreter = self.interpreter
        interpreter.stop, self._is_stopping = Stop.RUNNING, False
        if self._has_changed and self._plain_pages is not None:
            self._aim_fault_hooks()
        try:
            self.emu_start(address, 0)
        except unicorn.UcError:
            if not interpreter.stop:
                raise
        finally:
            if error := self._error:
                self._error = None
                raise error
        if not interpreter.stop:
            return Stop.RUNNING
        self.reg_write(unicorn.x86_const.UC_X86_REG_RIP, interpreter.stopped_at)
        return Stop(interpreter.stop)

    def quicken_stores(self) -> None:
        """Take the fault hooks off the pages that cannot fault. No hook on memory may follow.

        Unicorn keeps each store on its slow path while any hook covers the page, which more than
        doubles the time of a transaction. Once off that path, a store would pass a later hook by.
        """
        self._plain_pages, self._has_changed = set(), True

    def _aim_fault_hooks(self) -> None:
        self._has_changed = False
        plain = {
            address
            for address, page in self._pages.items()
            if isinstance(page, _Memory) and page.rights == _READ_AND_WRITE
        }
        if plain == self._plain_pages:
            return
        self._plain_pages, pages = plain, sorted(plain)
        while self._fault_handles:
            self.hook_del(self._fault_handles.pop())
        for start, end in zip(
            [0, *(page + PAGE for page in pages)], [*pages, 1 << 64], strict=True
        ):
            for kinds, callback, user_data in self._fault_hooks if start < end else ():
                handle = super().hook_add(kinds, callback, user_data, start, end - 1)
                self._fault_handles.append(handle)

    def emu_stop(self) -> None:
        self._is_stopping = True
        super().emu_stop()

    def add_native_hook(self, kind: int, name: str, state: ctypes.Structure) -> None:
        """Hook a function of libmodel.so into Unicorn and the interpreter."""
        function = add_native_hook(self, kind, name, state)
        self._observe(kind, function, ctypes.addressof(state))

    def hook_add(
        self,
        htype: int,
        callback: Callable[..., Any],
        user_data: Any = None,
        begin: int = 1,
        end: int = 0,
        aux1: int = 0,
        aux2: int = 0,
    ) -> int:
        def on_access(_: int, event: int, address: int, size: int, *_rest: object) -> None:
            try:
                if begin > end or begin <= address <= end:
                    callback(self, event, address, size, 0, user_data)
            except BaseException as error:
                self._error = error

        if htype & _ACCESSES:
            self._access_hooks.append(hook := AccessHook(on_access))
            self._observe(htype, ctypes.cast(hook, c_void_p), None)
        handle = super().hook_add(htype, callback, user_data, begin, end, aux1, aux2)
        if htype & unicorn.UC_HOOK_MEM_INVALID:
            self._fault_hooks.append((htype, callback, user_data))
            self._fault_handles.append(handle)
        return handle

    def _observe(self, kind: int, hook: c_void_p, state: int | None) -> None:
        if kind & _ACCESSES and self._plain_pages is not None:
            raise ModelError("a hook on memory came after `quicken_stores`, and would miss some")
        if kind & unicorn.UC_HOOK_MEM_READ:
            self.interpreter.readers.add(hook.value, state)
        if kind & unicorn.UC_HOOK_MEM_WRITE:
            self.interpreter.writers.add(hook.value, state)

    def mem_map_ptr(self, address: int, size: int, perms: int, ptr: int) -> None:
        super().mem_map_ptr(address, size, perms, ptr)
        self._pages.update({address + at: _Memory(perms, ptr + at) for at in range(0, size, PAGE)})
        self._has_changed = True

    def map_device(self, page: int, read: Callable[[int, int], int], name: str) -> None:
        """Map a page that cannot be written, and whose every read is a call of `read`.

        That takes an address and a size, and calls `emu_stop` for a fault.
        """

        def refuse(*_: object) -> None:
            raise ModelError(f"a transaction wrote to {name}, which the model cannot do")

        self.mmio_map(page, PAGE, lambda _, at, size, _d: read(page + at, size), None, refuse, None)
        self._pages[page] = _Device(read)

    def mem_unmap(self, address: int, size: int) -> None:
        super().mem_unmap(address, size)
        for page in range(address, address + size, PAGE):
            del self._pages[page]
        self._has_changed = True
        self.interpreter.forget_pages()

    def _find_page(self, access: int, address: int, size: int) -> int | None:
        # No exception can pass through the interpreter.
        try:
            return self._page_for(_KINDS[access], address, size)
        except BaseException as error:
            self._error = error
            return None

    def _page_for(self, kind: _Kind, address: int, size: int) -> int | None:
        """Return where the page lies in the lab's memory, or None if the access faults."""
        if address & -PAGE not in self._pages:
            self._report(*kind.unmapped, address, size)
        if (page := self._pages.get(address & -PAGE)) is None:
            return None
        if isinstance(page, _Device):
            return self._read_device(page, kind, address, size)
        if not page.rights & kind.right:
            self._report(*kind.refused, address, size)
            return None
        if kind.right == unicorn.UC_PROT_WRITE and page.rights & unicorn.UC_PROT_EXEC:
            # Unicorn would go on running what it has translated.
            raise ModelError(f"an AVX-512 instruction writes to code, at {address:#x}")
        return page.pointer

    def _report(self, hook: int, event: int, address: int, size: int) -> None:
        for kinds, callback, user_data in self._fault_hooks:
            if kinds & hook and callback(self, event, address, size, 0, user_data):
                return

    def _read_device(self, device: _Device, kind: _Kind, address: int, size: int) -> int | None:
        if kind.right != unicorn.UC_PROT_READ:
            raise ModelError(f"the model can only read the page at {address & -PAGE:#x}")
        pointer = ctypes.addressof(self._device_page)
        ctypes.memmove(
            pointer + address % PAGE, device.read(address, size).to_bytes(size, "little"), size
        )
        self.interpreter.is_fleeting = 1
        return None if self._is_stopping else pointer
