"""Lays out a position-independent program or a kernel module, as its loader would."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_RELOC_TYPE_x64

from pudica.targets.model.hooks import ModelError
from pudica.targets.model.pages import PAGE
from pudica.targets.model.shortcut import DecodedCode

# All addresses stay within the 30 bits that a trace keeps.
USER_BASE, KERNEL_BASE = 0x5555_4000_0000, 0xFFFF_FFFF_C000_0000
STUBS_SIZE, STUB, HLT = PAGE, 8, b"\xf4"
IMPORTED_DATA_SIZE = 512
_RELOCATIONS = {number: name[9:] for name, number in ENUM_RELOC_TYPE_x64.items()}
_ABSOLUTE = {"64": 8, "32S": 4, "GLOB_DAT": 8, "JUMP_SLOT": 8}
_CALLS = ("JUMP_SLOT", "PLT32")


@dataclass(frozen=True)
class Extent:
    """A named range of addresses, such as a symbol or a section."""

    name: str
    address: int
    size: int

    def holds(self, address: int) -> bool:
        return 0 <= address - self.address < self.size


class LoadedProgram:
    """A program or module, laid out and relocated as one image.

    The image starts with a page of stubs: one HLT for each imported function.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.symbols: dict[str, Extent] = {}
        self.sections: list[Extent] = []
        self.stubs: dict[int, str] = {}
        self.writable_from = 0
        self.read_only_pages: set[int] = set()  # among the writable, once they are relocated
        with path.open("rb") as stream:
            elf = ELFFile(stream)
            if elf["e_type"] not in ("ET_DYN", "ET_REL"):
                raise ModelError(f"{path.name} is neither position-independent nor a module")
            self._is_module = elf["e_type"] == "ET_REL"
            self.base = KERNEL_BASE if self._is_module else USER_BASE
            self.image = bytearray(HLT * STUBS_SIZE)
            self.return_address = self._stub("")
            self._starts = self._place_sections(elf)
            self._read_symbols(elf)
            for segment in elf.iter_segments("PT_GNU_RELRO"):
                start = self.base + STUBS_SIZE + segment["p_vaddr"]
                end = start + segment["p_memsz"]
                self.read_only_pages.update(range(start & -PAGE, end & -PAGE, PAGE))
            for section in (each for each in elf.iter_sections() if each["sh_type"] == "SHT_RELA"):
                if not self._is_module or section["sh_info"] in self._starts:
                    self._relocate(section, elf.get_section(section["sh_link"]))

    @cached_property
    def decoded(self) -> DecodedCode:
        """Its code, as the models of all its sandboxes share it."""
        return DecodedCode(bytes(self.image[: self.writable_from - self.base]), self.base)

    def address_of(self, name: str) -> int:
        """Return a symbol's address. Raises ModelError if there is no such symbol."""
        if name not in self.symbols:
            raise ModelError(f"{self.path.name} has no symbol {name}")
        return self.symbols[name].address

    def _grow(self, alignment: int, size: int) -> int:
        start = len(self.image) + -len(self.image) % max(alignment, 1)
        self.image += bytes(start + size - len(self.image))
        return self.base + start

    def _place_sections(self, elf: ELFFile) -> dict[int, int]:
        starts = {}
        loaded = [
            (bool(section["sh_flags"] & SH_FLAGS.SHF_WRITE), index, section)
            for index, section in enumerate(elf.iter_sections())
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC
            and not section["sh_flags"] & SH_FLAGS.SHF_TLS
        ]
        for writable, index, section in sorted(loaded, key=lambda entry: entry[:2]):
            size, begins_data = section["sh_size"], writable and not self.writable_from
            if self._is_module:
                start = self._grow(PAGE if begins_data else section["sh_addralign"], size)
            else:
                start = self.base + STUBS_SIZE + section["sh_addr"]
                self._grow(1, max(start + size - self.base - len(self.image), 0))
            if begins_data:
                self.writable_from = start & -PAGE
            if section["sh_type"] != "SHT_NOBITS":
                self.image[start - self.base : start - self.base + size] = section.data()
            self.sections.append(Extent(section.name, start, size))
            starts[index] = start
        return starts

    def _defined_at(self, symbol: Any) -> int | None:
        if symbol["st_shndx"] not in self._starts:
            return None
        origin = self._starts[symbol["st_shndx"]] if self._is_module else self.base + STUBS_SIZE
        return origin + int(symbol["st_value"])

    def _read_symbols(self, elf: Any) -> None:
        if (table := elf.get_section_by_name(".symtab")) is None:
            raise ModelError(f"{self.path.name} is stripped")
        for symbol in table.iter_symbols():
            if symbol.name and symbol["st_size"] and (address := self._defined_at(symbol)):
                self.symbols[symbol.name] = Extent(symbol.name, address, symbol["st_size"])

    def _stub(self, name: str) -> int:
        known = next((address for address, each in self.stubs.items() if each == name), None)
        if known is None and STUB * len(self.stubs) == STUBS_SIZE:
            raise ModelError(f"{self.path.name} imports too many functions")
        address = known or self.base + STUB * len(self.stubs)
        self.stubs[address] = name
        return address

    def _resolve(self, symbol: Any, kind: str) -> int:
        if (address := self._defined_at(symbol)) is not None:
            return address
        if kind in _CALLS or symbol["st_info"]["type"] == "STT_FUNC":
            return self._stub(symbol.name)
        if symbol.name not in self.symbols:
            start = self._grow(64, IMPORTED_DATA_SIZE)
            self.symbols[symbol.name] = Extent(symbol.name, start, IMPORTED_DATA_SIZE)
        return self.symbols[symbol.name].address

    def _relocate(self, section: Any, symbols: Any) -> None:
        origin = self._starts[section["sh_info"]] if self._is_module else self.base + STUBS_SIZE
        for entry in section.iter_relocations():
            kind, place = _RELOCATIONS.get(entry["r_info_type"], "?"), origin + entry["r_offset"]
            if kind == "COPY":
                continue
            if kind == "RELATIVE":
                value, size = origin, 8
            elif kind in _ABSOLUTE or kind in ("PC32", "PLT32"):
                value = self._resolve(symbols.get_symbol(entry["r_info_sym"]), kind)
                value, size = (value, _ABSOLUTE[kind]) if kind in _ABSOLUTE else (value - place, 4)
            else:
                raise ModelError(f"{self.path.name} needs a relocation of the type {kind}")
            value = (value + entry["r_addend"]) % (1 << 8 * size)
            self.image[place - self.base : place - self.base + size] = value.to_bytes(
                size, "little"
            )


def load_program(path: Path) -> LoadedProgram:
    """Return the loaded program, which callers share for as long as its file is unchanged."""
    return _load(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=8)
def _load(path: Path, _modified: int) -> LoadedProgram:
    return LoadedProgram(path)
