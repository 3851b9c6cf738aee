"""Loads elfutils' libdw, and declares the part of it that the lab calls."""

import ctypes
import os
import zlib
from contextlib import suppress
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_size_t, c_ssize_t, c_uint
from ctypes import c_uint64 as Word
from ctypes import c_void_p as Pointer
from functools import cache
from pathlib import Path

from pudica.validators.errors import PudicaError

LIBRARY = "libdw.so.1"
CONTINUE, STOP = 0, 1  # what a callback returns

Die = Word * 4  # a Dwarf_Die, which is an entry of the debug information
Attribute = Word * 4


class ElfSymbol(ctypes.Structure):
    """A GElf_Sym."""

    _fields_ = (("name", c_uint), ("kind_and_section", c_uint), ("value", Word), ("size", Word))


Visitor = CFUNCTYPE(c_int, Pointer, Pointer)
NextThread = CFUNCTYPE(c_int, Pointer, Pointer, Pointer)
GetThread = CFUNCTYPE(c_bool, Pointer, c_int, Pointer, Pointer)
ReadWord = CFUNCTYPE(c_bool, Pointer, Word, POINTER(Word), Pointer)
SetRegisters = CFUNCTYPE(c_bool, Pointer, Pointer)
_FindDebugFile = CFUNCTYPE(
    c_int, Pointer, Pointer, Pointer, Word, c_char_p, c_char_p, c_uint, Pointer
)

# The result, and then the parameters.
_FUNCTIONS: dict[str, tuple[type | None, ...]] = {
    "dwfl_begin": (Pointer, Pointer),
    "dwfl_end": (None, Pointer),
    "dwfl_report_elf": (Pointer, Pointer, c_char_p, c_char_p, c_int, Word, c_bool),
    "dwfl_report_end": (c_int, Pointer, Pointer, Pointer),
    "dwfl_attach_state": (c_bool, Pointer, Pointer, c_int, Pointer, Pointer),
    "dwfl_thread_state_registers": (c_bool, Pointer, c_int, c_uint, Pointer),
    "dwfl_getthread_frames": (c_int, Pointer, c_int, Visitor, Pointer),
    "dwfl_frame_pc": (c_bool, Pointer, Pointer, Pointer),
    "dwfl_module_info": (c_char_p, *[Pointer] * 8),
    "dwfl_module_addrinfo": (c_char_p, Pointer, Word, *[Pointer] * 5),
    "dwfl_module_getsymtab": (c_int, Pointer),
    "dwfl_module_getsym_info": (c_char_p, Pointer, c_int, *[Pointer] * 5),
    "dwfl_module_addrdie": (Pointer, Pointer, Word, Pointer),
    "dwfl_module_nextcu": (Pointer, Pointer, Pointer, Pointer),
    "dwarf_getfuncs": (c_ssize_t, Pointer, Visitor, Pointer, c_ssize_t),
    "dwarf_ranges": (c_ssize_t, Pointer, c_ssize_t, Pointer, Pointer, Pointer),
    "dwarf_haspc": (c_int, Pointer, Word),
    "dwarf_tag": (c_int, Pointer),
    "dwarf_child": (c_int, Pointer, Pointer),
    "dwarf_siblingof": (c_int, Pointer, Pointer),
    "dwarf_attr_integrate": (Pointer, Pointer, c_uint, Pointer),
    "dwarf_formstring": (c_char_p, Pointer),
    "dwarf_formudata": (c_int, Pointer, Pointer),
    "dwarf_getsrc_die": (Pointer, Pointer, Word),
    "dwarf_lineno": (c_int, Pointer, Pointer),
    "dwarf_linesrc": (c_char_p, Pointer, Pointer, Pointer),
    "dwarf_getsrcfiles": (c_int, Pointer, Pointer, Pointer),
    "dwarf_filesrc": (c_char_p, Pointer, c_size_t, Pointer, Pointer),
}


@cache
def libdw() -> ctypes.CDLL:
    """Return the library. Raise `PudicaError` if it is not installed."""
    try:
        library = ctypes.CDLL(LIBRARY)
        for name, (result, *parameters) in _FUNCTIONS.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError):
        raise PudicaError(
            f"{LIBRARY} is missing: install libdw1 (Debian, Ubuntu) or elfutils-libs (Fedora)"
        ) from None
    return library


def _linked_file(program: bytes, link: bytes, checksum: int) -> int:
    folder, name = Path(os.fsdecode(program)).parent, os.fsdecode(link)
    for path in (folder / name, folder / ".debug" / name):
        with suppress(OSError):
            if path.is_file() and zlib.crc32(path.read_bytes()) == checksum:
                return os.open(path, os.O_RDONLY)
    return -1


def _find_debug_file(
    module: int,
    data: int,
    name: int,
    base: int,
    program: bytes | None,
    link: bytes | None,
    checksum: int,
    found: int,
) -> int:
    """Open separate debug information. libdw's standard search would ask debuginfod servers."""
    by_build_id = _FindDebugFile(("dwfl_build_id_find_debuginfo", libdw()))
    fd: int = by_build_id(module, data, name, base, program, link, checksum, found)
    return _linked_file(program, link, checksum) if fd < 0 and program and link else fd


_FINDER = _FindDebugFile(_find_debug_file)
_CALLBACKS = (Pointer * 4)(None, ctypes.cast(_FINDER, Pointer), None, None)


def begin() -> int:
    """Return a new Dwfl, which is a set of files at their addresses. End it with `dwfl_end`."""
    return int(libdw().dwfl_begin(_CALLBACKS))


def add_file(dwfl: int, path: str, start: int) -> int | None:
    """Add a program or library that begins at `start`. Return its module, if it can be read."""
    name = os.fsencode(path)
    module: int | None = libdw().dwfl_report_elf(dwfl, name, name, -1, start, False)
    return module
