"""The processor's cache and page tables, around native/model/protected_cache.c."""

import ctypes
import mmap
import sys
import threading
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from ctypes import c_int, c_uint64, c_void_p
from enum import IntEnum
from typing import NamedTuple, Protocol

import unicorn
from unicorn import UcError
from unicorn.unicorn_py3.unicorn import Uc, uclib

from pudica.targets.model.hooks import ModelError, add_native_hook, library
from pudica.targets.model.interpreter import Interpreter
from pudica.targets.model.shortcut import Shortcut
from pudica.targets.processor.abi import LINE, PAGE, CrashError, ViolationError
from pudica.targets.replica.program import LoadedProgram

WAYS, CODE, DATA = 4, 0, 1
MAX_PAGES, MAX_FAULTS = 256, 1 << 27  # a fault is logged as one byte


class _Event(IntEnum):
    PAGE_FAULT = 0
    FILL = 1
    WRITE_BACK = 2
    DROP = 3
    WRONG_OWNER = 4
    STEP = 5
    DECODE = 6


class Mapped(NamedTuple):
    """An entry of a page table."""

    frame: int
    is_private: bool  # as the system says. The processor does not take its word


class _Page(ctypes.Structure):
    _fields_ = (("frame", c_uint64), ("is_private", c_uint64))


class _Line(ctypes.Structure):
    _fields_ = tuple((name, c_uint64) for name in ("address", "physical", "owner", "dirty", "use"))


_Serve = ctypes.CFUNCTYPE(c_int, c_int, c_uint64)
_NUMBERS = (
    "base size view pages lines sets shortcut owner by_instruction is_plain is_halted "
    "instructions deadline l1_misses uses events faults fault_count fault_capacity step_length "
    "next_step fills write_backs"
)


class _State(ctypes.Structure):
    _fields_ = (
        ("stop", c_void_p),
        ("serve", _Serve),
        ("engine", c_void_p),
        *((name, c_uint64) for name in _NUMBERS.split()),
        ("latest_page", c_uint64 * 2),
        ("l1", c_uint64 * 256),
    )


class Backing(Protocol):
    """What lies behind the cache. `owner` is a compartment's slot, or NULL."""

    def load_line(self, owner: int, address: int, physical: int) -> bytes: ...
    def store_line(self, owner: int, address: int, physical: int, plain: bytes) -> None: ...
    def lose_line(self, owner: int, address: int, plain: bytes) -> None: ...
    def page_fault(self, page: int) -> None: ...


class Cache:
    """The only place on the chip for a program's memory, in lines that are tagged by owner.

    The address space is the program's image, and one page after it that only the kernel reaches.
    """

    def __init__(
        self, engine: Uc, program: LoadedProgram, size: int, by_instruction: bool, backing: Backing
    ) -> None:
        self._engine, self._program, self._backing = engine, program, backing
        image_size, text_size = (
            len(program.image) + -len(program.image) % PAGE,
            program.writable_from - program.base,
        )
        if image_size // PAGE >= MAX_PAGES:
            raise ModelError(f"{program.path.name} is too large for the modelled processor")
        self.kernel_page = program.base + image_size
        self._view = mmap.mmap(-1, image_size + PAGE, flags=mmap.MAP_PRIVATE)
        self._pages, self._lines = (_Page * MAX_PAGES)(), (_Line * (size // LINE))()
        self._error: BaseException | None = None
        self._on_step: Callable[[], None] = lambda: None
        self.state = state = _State(ctypes.cast(uclib.uc_emu_stop, c_void_p), _Serve(self._serve))
        state.engine, state.base, state.size = engine._uch, program.base, len(self._view)
        state.view = _address_of(self._view)
        state.pages, state.lines = ctypes.addressof(self._pages), ctypes.addressof(self._lines)
        state.sets, state.by_instruction = size // LINE // WAYS, by_instruction
        # Of the interpreter, the shortcut needs only its way to Unicorn's registers.
        self._interpreter = Interpreter.create(lambda *_: None, 0)
        self._shortcut = Shortcut(program.decoded, self._interpreter)
        if library().pudica_shortcut_works():
            state.shortcut = ctypes.addressof(self._shortcut)

        # Unicorn translates code ahead of its fetch, so code stays here, and each fill is compared.
        self._view[:text_size] = bytes(program.image[:text_size])
        code, data = (
            unicorn.UC_PROT_READ | r for r in (unicorn.UC_PROT_EXEC, unicorn.UC_PROT_WRITE)
        )
        engine.mem_map_ptr(program.base, text_size, code, state.view)
        engine.mem_map_ptr(
            program.writable_from, image_size - text_size, data, state.view + text_size
        )
        accesses = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
        add_native_hook(engine, unicorn.UC_HOOK_TLB_FILL, "pudica_translate", state)
        add_native_hook(engine, unicorn.UC_HOOK_CODE, "pudica_cache_fetch", state)
        add_native_hook(engine, accesses, "pudica_cache_access", state)

    def use_pages(self, table: Mapping[int, Mapped], private: Container[int]) -> None:
        """Translate by this table from now on."""
        ctypes.memset(self._pages, 0, ctypes.sizeof(self._pages))
        for page, mapped in table.items():
            self._pages[(page - self._program.base) // PAGE] = _Page(mapped.frame, page in private)

    def run(self, address: int) -> None:
        """Run up to the deadline, or to an instruction that Unicorn must not run."""
        try:
            self._call(self._engine.emu_start, address, 0)
        except UcError as error:
            raise CrashError(str(error)) from None

    def fetch(self, address: int, size: int) -> bytes:
        """Return code, as the running compartment fetches it."""
        self._use(CODE, address, size, writes=False)
        return self._view[self._slice(address, size)]

    def read(self, address: int, size: int, secure: bool = False) -> bytes:
        """Load as the running compartment would, or plainly."""
        self.state.is_plain = not secure
        pieces = []
        for at, length in _by_line(address, size):
            self._use(DATA, at, length, writes=False)
            pieces.append(self._view[self._slice(at, length)])
        return b"".join(pieces)

    def write(self, address: int, data: bytes, secure: bool = False) -> None:
        """Store as the running compartment would, or plainly."""
        self.state.is_plain = not secure
        for at, length in _by_line(address, len(data)):
            self._use(DATA, at, length, writes=True)
            self._view[self._slice(at, length)] = data[at - address :][:length]

    def flush(self, frame: int = 0, keep: bool = False) -> None:
        """Write back the lines of one frame, or all; and drop them, unless told to `keep` them."""
        self._call(library().pudica_cache_flush, ctypes.byref(self.state), c_uint64(frame), keep)

    def invalidate(self) -> None:
        """Drop every line. What was not written back is lost."""
        for line in (line for line in self._lines if line.dirty):
            plain = self._view[self._slice(line.address, LINE)]
            self._backing.lose_line(line.owner, line.address, plain)
            line.dirty = 0
        self.flush()

    @contextmanager
    def faulting(self) -> Iterator[bytearray]:
        """Keep only the latest page of code and of data mapped, for the block.

        After it, the array has the number of each page that faulted, in order.
        """
        state, faults = self.state, bytearray()
        log = mmap.mmap(-1, MAX_FAULTS, flags=mmap.MAP_PRIVATE)
        state.faults = _address_of(log)
        state.fault_count, state.fault_capacity = 0, MAX_FAULTS
        try:
            yield faults
        finally:
            state.faults = 0
        if state.fault_count > MAX_FAULTS:
            raise ModelError(f"the model cannot log more than {MAX_FAULTS:,} page faults")
        faults += log[: state.fault_count]

    @contextmanager
    def stepping(self, length: int, on_step: Callable[[], None]) -> Iterator[None]:
        """Call `on_step` whenever the code turns a page, or has run `length` instructions."""
        self.state.step_length, self._on_step = length, on_step
        try:
            yield
        finally:
            self.state.step_length = 0

    def _slice(self, address: int, size: int) -> slice:
        return slice(address - self._program.base, address - self._program.base + size)

    def _use(self, side: int, address: int, size: int, writes: bool) -> None:
        if not 0 <= address - self._program.base <= len(self._view) - size:
            raise CrashError(f"nothing is mapped at {address:#x}")
        span = c_uint64(address), c_uint64(size)
        self._call(library().pudica_cache_use, ctypes.byref(self.state), side, *span, writes)

    def _call(self, function: Callable[..., object], *arguments: object) -> None:
        """Call C, and raise whatever went wrong while it was being served."""
        # A Ctrl-C that comes during C is raised as `_serve` is entered, before its `try`. ctypes
        # would drop it, and the line that was to be moved.
        hook, gets_signals = (
            sys.unraisablehook,
            threading.current_thread() is threading.main_thread(),
        )
        try:
            if gets_signals:
                sys.unraisablehook = self._halt
            function(*arguments)
        finally:
            if gets_signals:
                sys.unraisablehook = hook
            error, self._error, self.state.is_halted = self._error, None, 0
            if error:
                raise error

    def _halt(self, unraisable: "sys.UnraisableHookArgs") -> None:
        self._error, self.state.is_halted = unraisable.exc_value, 1

    def _serve(self, event: int, argument: int) -> bool:
        # No exception can pass through C.
        try:
            if event == _Event.STEP:
                self._on_step()
            elif event == _Event.DECODE:
                self._program.decoded.decode_from(argument)
            elif event == _Event.PAGE_FAULT:
                self._backing.page_fault(argument)
            elif event == _Event.WRONG_OWNER:
                raise ViolationError("the line belongs to another compartment")
            else:
                self._move(event, self._lines[argument])
        except BaseException as error:
            self._error = error
            return False
        return True

    def _move(self, event: int, line: _Line) -> None:
        place = self._slice(line.address, LINE)
        is_code = line.address < self._program.writable_from
        if event == _Event.WRITE_BACK:
            plain = self._view[place]
            self._backing.store_line(line.owner, line.address, line.physical, plain)
        elif event == _Event.FILL:
            plain = self._backing.load_line(line.owner, line.address, line.physical)
            if is_code and plain != self._view[place]:
                raise CrashError("the program has run into code that is not its own")
            self._view[place] = plain
        elif not is_code:
            self._view[place] = bytes(LINE)


class TagCache:
    """The same cache without data or a program, for counting over regions of any size.

    Pages go by their numbers, and must be mapped before they are used.
    """

    def __init__(self, size: int, pages: int) -> None:
        self._pages, self._lines = (_Page * pages)(), (_Line * (size // LINE))()
        serve = ctypes.cast(library().pudica_cache_serve_nothing, _Serve)
        self.state = state = _State(None, serve)
        state.base, state.size, state.sets = PAGE, pages * PAGE, size // LINE // WAYS
        state.pages, state.lines = ctypes.addressof(self._pages), ctypes.addressof(self._lines)

    def map(self, page: int) -> None:
        """Give the page with this number a frame."""
        self._pages[page].frame = (page + 1) * PAGE

    def unmap(self, page: int) -> None:
        """Write the page's lines back, and take its frame."""
        library().pudica_cache_flush(ctypes.byref(self.state), c_uint64((page + 1) * PAGE), False)
        self._pages[page].frame = 0

    def use(self, offset: int, writes: bool) -> None:
        span = c_uint64(PAGE + offset), c_uint64(1)
        library().pudica_cache_use(ctypes.byref(self.state), DATA, *span, writes)


def _address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _by_line(address: int, size: int) -> Iterator[tuple[int, int]]:
    end = address + size
    while address < end:
        length = min(end - address, LINE - address % LINE)
        yield address, length
        address += length
