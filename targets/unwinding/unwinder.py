"""Unwinds snapshots with libdw, and names their frames."""

import ctypes
import os
from contextlib import suppress
from ctypes import byref, c_bool
from ctypes import c_uint64 as Word
from ctypes import c_void_p as Pointer
from typing import Any

from pudica.targets.unwinding import libdw as dw
from pudica.targets.unwinding.code_file import CodeFile
from pudica.targets.unwinding.python_frames import with_python_frames
from pudica.targets.unwinding.snapshot import StackSnapshot
from pudica.validators.places import Frame

MAX_FRAMES = 96
DWARF_REGISTERS = (
    *("rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp"),
    *(f"r{number}" for number in range(8, 16)),
    "rip",
)
_THREAD = 1  # any number will do: libdw reads only the snapshot


class Unwinder:
    """Turns snapshots into stacks. It keeps the files that it has read open, until it is closed.

    Use it off the main thread: ctypes would swallow a KeyboardInterrupt in one of its callbacks.
    """

    def __init__(self) -> None:
        self._files: dict[tuple[str, int, int], CodeFile] = {}

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def file(self, path: str) -> CodeFile | None:
        """Return a program or library, if it is still there."""
        with suppress(OSError):
            status = os.stat(path)
            if (version := (path, status.st_ino, status.st_mtime_ns)) not in self._files:
                self._files[version] = CodeFile(path)
            return self._files[version]
        return None

    def stack(self, snapshot: StackSnapshot) -> tuple[Frame, ...]:
        """Return the calls, innermost first. No address is among their fields."""
        frames: list[Frame] = []
        for address in _addresses(snapshot):
            loaded = snapshot.layout.file_at(address)
            if loaded and (file := self.file(loaded.path)):
                frames += file.frames_at(address - loaded.start)
            else:
                # Without unwinding tables, as in a JIT's code, the callers would be guesses.
                frames += [Frame(module=loaded.path)] if loaded else []
                break
        return tuple(with_python_frames(frames, snapshot.python)[:MAX_FRAMES])


def _addresses(snapshot: StackSnapshot) -> list[int]:
    """Return an address within the current instruction of each frame."""
    library, addresses = dw.libdw(), list[int]()

    def read_word(_dwfl: int, address: int, result: Any, _data: int) -> bool:
        at = address - snapshot.start
        if is_copied := 0 <= at <= len(snapshot.stack) - 8:
            result[0] = int.from_bytes(snapshot.stack[at : at + 8], "little")
        return is_copied

    def set_registers(thread: int, _data: int) -> bool:
        values = (Word * len(DWARF_REGISTERS))(
            *(snapshot.registers[name] for name in DWARF_REGISTERS)
        )
        return bool(library.dwfl_thread_state_registers(thread, 0, len(values), values))

    def visit(frame: int, _data: int) -> int:
        counter, was_interrupted = Word(), c_bool()
        if not library.dwfl_frame_pc(frame, byref(counter), byref(was_interrupted)):
            return dw.STOP
        # A return address is past its call, and may be another line's.
        address = counter.value - (not was_interrupted.value) if addresses else snapshot.instruction
        # An unwind that has gone astray takes data, which may be the key, for addresses.
        if not snapshot.layout.is_code(address):
            return dw.STOP
        addresses.append(address)
        return dw.CONTINUE if len(addresses) < MAX_FRAMES else dw.STOP

    functions = (
        dw.NextThread(lambda *_: 0),
        dw.GetThread(lambda *_: True),
        dw.ReadWord(read_word),
        dw.SetRegisters(set_registers),
    )
    callbacks = (Pointer * 6)(*(ctypes.cast(function, Pointer) for function in functions))
    dwfl = dw.begin()
    try:
        for file in snapshot.layout.files:
            dw.add_file(dwfl, file.path, file.start)
        library.dwfl_report_end(dwfl, None, None)
        if library.dwfl_attach_state(dwfl, None, _THREAD, callbacks, None):
            library.dwfl_getthread_frames(dwfl, _THREAD, dw.Visitor(visit), None)
    finally:
        library.dwfl_end(dwfl)
    return addresses
