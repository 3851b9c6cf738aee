"""The functions of one program or library, by its symbols and its debug information."""

import os
import re
from contextlib import suppress
from ctypes import byref
from ctypes import c_uint64 as Word
from functools import cached_property
from pathlib import Path

from pudica.targets.unwinding import libdw as dw
from pudica.targets.unwinding.compile_unit import CompileUnit, ranges_of
from pudica.targets.unwinding.names import LAZY_BINDING, function_name
from pudica.validators.places import Frame

# The loader's symbols are usually stripped, so its resolver is known by its code: it saves the
# vector registers, and loads the two words that the PLT has pushed.
_RESOLVER = re.compile(
    rb"\x53\x48\x89\xe3.{20,200}?\x0f[\xae\xc7][\x44\x64]\x24\x40\x48\x8b\x73\x10\x48\x8b\x7b\x08\xe8.{4}",
    re.DOTALL,
)


class CodeFile:
    """A program or library. Offsets count from where its first byte is mapped."""

    def __init__(self, path: str) -> None:
        self._path, self._library, self._dwfl = path, dw.libdw(), dw.begin()
        self._module = dw.add_file(self._dwfl, path, 0)
        self._library.dwfl_report_end(self._dwfl, None, None)
        start = Word()  # not 0 for a program that is linked to a fixed address
        self._library.dwfl_module_info(self._module, None, byref(start), *[None] * 5)
        self._start = start.value
        self._frames: dict[int, list[Frame]] = {}
        self._units: dict[int, CompileUnit] = {}
        self._offsets: dict[str, int | None] = {}

    def close(self) -> None:
        self._library.dwfl_end(self._dwfl)

    def frames_at(self, offset: int) -> list[Frame]:
        """Return the function at an offset, after the calls that are inlined there."""
        if offset not in self._frames:
            address = self._start + offset
            frames = self._described(address) or [Frame(self._symbol_at(address))]
            outermost = LAZY_BINDING if any(offset in each for each in self._resolvers) else None
            names = [each.function for each in frames]
            names[-1] = outermost or names[-1] or self._symbol_at(address)
            self._frames[offset] = [
                Frame(name and function_name(name), frame.file, frame.line, self._path)
                for name, frame in zip(names, frames, strict=True)
            ]
        return self._frames[offset]

    def offset_of(self, name: str) -> int | None:
        """Return where a function begins, if the file defines it."""
        if name not in self._offsets:
            self._offsets[name] = self._find(name.encode())
        return self._offsets[name]

    def _find(self, name: bytes) -> int | None:
        symbol, address = dw.ElfSymbol(), Word()
        results = (byref(symbol), byref(address), None, None, None)
        for index in reversed(range(self._library.dwfl_module_getsymtab(self._module))):
            found = self._library.dwfl_module_getsym_info(self._module, index, *results)
            if found == name and symbol.size:
                return address.value - self._start
        return None

    def _symbol_at(self, address: int) -> str | None:
        symbol, distance = dw.ElfSymbol(), Word()
        name = self._library.dwfl_module_addrinfo(
            self._module, address, byref(distance), byref(symbol), None, None, None
        )
        # In a stripped library the nearest symbol is mostly another function's.
        return name.decode(errors="replace") if name and distance.value < symbol.size else None

    @cached_property
    def _resolvers(self) -> list[range]:
        if os.path.basename(self._path).startswith(("ld-linux", "ld-2.")):
            with suppress(OSError):
                # The loader's code has the same offsets in the file as in memory.
                found = _RESOLVER.finditer(Path(self._path).read_bytes())
                return [range(*each.span()) for each in found]
        return []

    def _described(self, address: int) -> list[Frame]:
        bias = Word()
        die = self._library.dwfl_module_addrdie(self._module, address, byref(bias))
        if not die or not any(address - bias.value in each for each in ranges_of(die)):
            # That lookup needs .debug_aranges, which clang and Go do not write.
            found = (each for each in self._unit_ranges if address - each[2] in each[0])
            _, die, bias.value = next(found, (None, None, 0))
        if not die:
            return []
        if die not in self._units:
            self._units[die] = CompileUnit(die)
        return self._units[die].frames_at(address - bias.value)

    @cached_property
    def _unit_ranges(self) -> list[tuple[range, int, int]]:
        """Each range of code, with its unit and with the bias of that unit's addresses."""
        found, die, bias = [], None, Word()
        while die := self._library.dwfl_module_nextcu(self._module, die, byref(bias)):
            found += [(each, die, bias.value) for each in ranges_of(die)]
        return found
