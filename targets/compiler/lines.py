"""From an address in a linked program to its file and line."""

from pathlib import PurePath

from elftools.elf.elffile import ELFFile


class Lines:
    """A program's table of source lines, from its debug information."""

    def __init__(self, elf: ELFFile) -> None:
        self._spans: list[tuple[int, int, str]] = []
        if not elf.has_dwarf_info(strict=True):
            return
        dwarf = elf.get_dwarf_info()
        for unit in dwarf.iter_CUs():
            if (table := dwarf.line_program_for_CU(unit)) is None:
                continue
            # DWARF 5 counts files from 0, and lists the compiler's own folder first.
            first = int(table["version"] < 5)
            folders = [b"", *table["include_directory"][1 - first :]]
            start, place = 0, ""
            for state in (entry.state for entry in table.get_entries() if entry.state):
                if start:
                    self._spans.append((start, state.address, place))
                start = 0 if state.end_sequence else state.address
                if state.line:
                    file = table["file_entry"][state.file - first]
                    parts = (folders[file.dir_index], file.name)
                    path = PurePath(*(part.decode(errors="replace") for part in parts))
                    place = f"{path}:{state.line}"

    def at(self, address: int) -> str:
        """Return "file:line" for the address, or nothing for code without debug information."""
        return next((place for start, end, place in self._spans if start <= address < end), "")
