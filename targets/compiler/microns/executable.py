"""What the link step reads of a linked program, and the one thing that it writes there."""

import io
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection, GNUVerSymSection
from elftools.elf.sections import SymbolTableSection


class Placed(NamedTuple):
    """Where the linker has put a symbol."""

    address: int
    size: int
    section: str


class Executable:
    """A linked program or shared library."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._elf = elf = ELFFile(io.BytesIO(path.read_bytes()))
        names = [section.name for section in elf.iter_sections()]
        self.defined: dict[str, list[Placed]] = defaultdict(list)
        self.undefined: set[str] = set()
        for table in elf.iter_sections("SHT_SYMTAB"):
            assert isinstance(table, SymbolTableSection)
            for symbol in table.iter_symbols():
                if isinstance(index := symbol["st_shndx"], int):
                    placed = Placed(symbol["st_value"], symbol["st_size"], names[index])
                    self.defined[symbol.name].append(placed)
                elif index == "SHN_UNDEF":
                    self.undefined.add(symbol.name)

    def section(self, name: str) -> bytes:
        """Return a section's content, or nothing."""
        section = self._elf.get_section_by_name(name)
        return section.data() if section else b""

    def imports_from_c_library(self) -> set[str]:
        """Return the names that it takes from glibc's shared libraries."""
        kinds = (".dynsym", ".gnu.version", ".gnu.version_r")
        symbols, versions, needs = map(self._elf.get_section_by_name, kinds)
        if not (
            isinstance(symbols, SymbolTableSection)
            and isinstance(versions, GNUVerSymSection)
            and isinstance(needs, GNUVerNeedSection)
        ):
            return set()
        wanted = (each for _, versions_of_one in needs.iter_versions() for each in versions_of_one)
        of_glibc = {each["vna_other"] for each in wanted if each.name.startswith("GLIBC_")}
        pairs = zip(symbols.iter_symbols(), versions.iter_symbols(), strict=True)
        return {symbol.name for symbol, version in pairs if version["ndx"] in of_glibc}

    def write(self, address: int, data: bytes) -> None:
        """Change what the file will load at an address."""
        (offset,) = self._elf.address_offsets(address, len(data))
        with self._path.open("r+b") as file:
            file.seek(offset)
            file.write(data)
