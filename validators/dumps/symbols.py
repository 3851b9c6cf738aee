"""Symbols of programs and libraries."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path


@dataclass(frozen=True)
class Symbol:
    """A variable in a program or library."""

    name: str
    offset: int  # from where the file's first byte is mapped
    size: int


@dataclass(frozen=True)
class Image:
    """The data symbols of a program or library, and its size in memory."""

    symbols: tuple[Symbol, ...]
    span: int  # of all its segments in memory, .bss included

    def named(self, name: str) -> Symbol | None:
        """Return the symbol of that name, if there is one."""
        return next((symbol for symbol in self.symbols if symbol.name == name), None)

    def at(self, offset: int) -> Symbol | None:
        """Return the symbol that covers the offset, if one does."""
        return next((s for s in self.symbols if 0 <= offset - s.offset < s.size), None)


def read_image(path: Path) -> Image:
    """Return the file's data symbols; none if it is not ELF."""
    status = path.stat()
    return _read_image(path, status.st_ino, status.st_mtime_ns)


@lru_cache(maxsize=32)
def _read_image(path: Path, *_version: int) -> Image:
    # Imported here because it is slow to load, and a clean scan never needs it.
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import SymbolTableSection

    with path.open("rb") as stream:
        try:
            elf = ELFFile(stream)
            loads = [segment.header for segment in elf.iter_segments("PT_LOAD")]
            base = min(load["p_vaddr"] - load["p_offset"] for load in loads)
            table = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
            entries = table.iter_symbols() if isinstance(table, SymbolTableSection) else ()
            symbols = tuple(
                Symbol(entry.name, entry["st_value"] - base, entry["st_size"])
                for entry in entries
                if entry["st_info"]["type"] == "STT_OBJECT" and entry["st_size"]
            )
            return Image(symbols, max(load["p_vaddr"] + load["p_memsz"] for load in loads) - base)
        except (ELFError, ValueError):
            return Image((), 0)
