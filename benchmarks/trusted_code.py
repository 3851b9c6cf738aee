"""Counts the code in the micron's key process: python benchmarks/trusted_code.py

The files are those that the program's debug information names, and the headers that they include.
Lines are those that are neither blank nor comments.
"""

import re
import subprocess
from collections import Counter
from pathlib import Path

from elftools.elf.elffile import ELFFile

from pudica.validators.common.native import native_file

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = native_file("pudica-micron")


def sources() -> set[Path]:
    with PROGRAM.open("rb") as stream:
        units = ELFFile(stream).get_dwarf_info().iter_CUs()
        names = [unit.get_top_DIE().attributes["DW_AT_name"].value.decode() for unit in units]
    waiting, found = [ROOT / "native" / name.rpartition("native/")[2] for name in names], set()
    while waiting:
        found.add(path := waiting.pop().resolve())
        for header in re.findall(r'#include "(.*)"', path.read_text()):
            places = (path.parent / header, ROOT / "native" / "core" / header)
            waiting += {next(filter(Path.exists, places)).resolve()} - found
    return found


def lines_in(path: Path) -> int:
    code = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)
    return sum(bool(line.strip()) for line in code.splitlines())


def machine_code(path: Path) -> int:
    with path.open("rb") as stream:
        return int(ELFFile(stream).get_section_by_name(".text")["sh_size"])


def main() -> None:
    lines: Counter[str] = Counter()
    for path in sources():
        lines[f"native/{path.parent.name}"] += lines_in(path)
    for folder, count in [*lines.most_common(), ("in all", lines.total())]:
        print(f"{folder:20} {count:6,} lines")
    listing = subprocess.run(["ldd", PROGRAM], capture_output=True, text=True, check=True).stdout
    for path in (PROGRAM, *map(Path, re.findall(r"(/\S+) \(0x", listing))):
        print(f"{path.name:20} {machine_code(path) / 1024:6,.0f} KiB of machine code")


if __name__ == "__main__":
    main()
