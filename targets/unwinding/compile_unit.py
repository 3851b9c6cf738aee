"""The functions, inlined calls and lines of one unit of DWARF debug information."""

import ctypes
import os
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t
from ctypes import c_uint64 as Word
from ctypes import c_void_p as Pointer

from pudica.targets.unwinding import libdw as dw
from pudica.validators.places import Frame

NAME, COMP_DIR, CALL_FILE, CALL_LINE, LINKAGE_NAMES = 0x03, 0x1B, 0x58, 0x59, (0x6E, 0x2007)
INLINED_SUBROUTINE = 0x1D

Entry = int | ctypes.Array[Word]  # a Dwarf_Die, or its address


def ranges_of(die: Entry) -> Iterator[range]:
    """Yield the addresses of an entry's code."""
    at, base, start, end = 0, Word(), Word(), Word()
    while (at := dw.libdw().dwarf_ranges(die, at, byref(base), byref(start), byref(end))) > 0:
        if start.value > 1:  # where the linker leaves the functions that it has dropped
            yield range(start.value, end.value)


def _text(die: Entry, attribute: int) -> str | None:
    library, room = dw.libdw(), dw.Attribute()
    text = library.dwarf_formstring(library.dwarf_attr_integrate(die, attribute, room))
    return text.decode(errors="replace") if text else None


def _number(die: Entry, attribute: int) -> int | None:
    library, room, value = dw.libdw(), dw.Attribute(), Word()
    found = library.dwarf_attr_integrate(die, attribute, room)
    return None if library.dwarf_formudata(found, byref(value)) else value.value


def _name(die: Entry) -> str | None:
    """Return the mangled name, which has the namespaces, or else the plain one."""
    linked = (_text(die, attribute) or "" for attribute in LINKAGE_NAMES)
    return next((name for name in linked if name.startswith(("_Z", "_R"))), _text(die, NAME))


def _scope_within(die: Entry, address: int) -> Entry | None:
    library, child = dw.libdw(), dw.Die()
    status = library.dwarf_child(die, child)
    while not status and library.dwarf_haspc(child, address) <= 0:
        status = library.dwarf_siblingof(child, child)
    return None if status else child


class CompileUnit:
    """What was compiled together: one source file with its headers, a crate or a package."""

    def __init__(self, die: int) -> None:
        self._die, self._folder = die, _text(die, COMP_DIR) or ""
        self._functions: list[tuple[range, Entry]] = []
        # dwarf_getscopes would be shorter, but fails on calls that are inlined from other units.
        dw.libdw().dwarf_getfuncs(die, dw.Visitor(self._add_function), None, 0)

    def _add_function(self, die: int, _data: int) -> int:
        kept = dw.Die.from_buffer_copy(dw.Die.from_address(die))
        self._functions += [(each, kept) for each in ranges_of(die)]
        return dw.CONTINUE

    def frames_at(self, address: int) -> list[Frame]:
        """Return the calls at an address, innermost first, with names as the compiler gave them."""
        file, line = self._line_at(address)
        scope = next((die for code, die in self._functions if address in code), None)
        if scope is None:
            return [Frame(None, file, line)]
        calls = [scope]
        while (scope := _scope_within(scope, address)) is not None:
            if dw.libdw().dwarf_tag(scope) == INLINED_SUBROUTINE:
                calls.append(scope)
        frames = []
        for call in reversed(calls):
            frames.append(Frame(_name(call), file, line))
            file, line = self._file(_number(call, CALL_FILE)), _number(call, CALL_LINE) or None
        return frames

    def _line_at(self, address: int) -> tuple[str | None, int | None]:
        library, number = dw.libdw(), c_int()
        if not (row := library.dwarf_getsrc_die(self._die, address)):
            return None, None
        library.dwarf_lineno(row, byref(number))
        return self._path(library.dwarf_linesrc(row, None, None)), number.value or None

    def _file(self, index: int | None) -> str | None:
        library, files, count = dw.libdw(), Pointer(), c_size_t()
        if index is None or library.dwarf_getsrcfiles(self._die, byref(files), byref(count)):
            return None
        return self._path(library.dwarf_filesrc(files, index, None, None))

    def _path(self, name: bytes | None) -> str | None:
        if not name:
            return None
        path = name.decode(errors="replace")
        # libdw may have put the folder in front already, which shows only if that is relative.
        is_whole = path.startswith(f"{self._folder}/")
        return os.path.normpath(path if is_whole else os.path.join(self._folder, path))
