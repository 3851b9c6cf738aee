"""Counts the code that microns trust, and the lines that splitting the examples has changed.

`python benchmarks/trusted_code.py`. The files are those that a program's debug information names,
and the headers that they include. Lines are those that are neither blank nor comments.
"""

import difflib
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from elftools.elf.elffile import ELFFile

from pudica.validators.common.native import native_file

ROOT = Path(__file__).resolve().parent.parent
NATIVE, EXAMPLES = ROOT / "native", ROOT / "examples/microns"
INCLUDED = (NATIVE / "core", NATIVE / "micron/runtime", NATIVE / "peapods")
# Each example's file with the split, and its other one.
PROGRAMS = {"tls-server": ("private_key.c", "server.c"), "tls-client": ("peer_check.c", "client.c")}


def sources(program: Path) -> set[Path]:
    """Return the files in native/ from which a program was built."""
    with program.open("rb") as stream:
        units = ELFFile(stream).get_dwarf_info().iter_CUs()
        names = [unit.get_top_DIE().get_full_path() for unit in units]
    ours = (name.rpartition("native/")[2] for name in names if "native/" in name)
    waiting = [NATIVE / name.removeprefix("source/") for name in ours]
    found = set()
    while waiting:
        found.add(path := waiting.pop().resolve())
        for header in re.findall(r'#include "(.*)"', path.read_text()):
            places = (folder / header for folder in (path.parent, *INCLUDED))
            waiting += {next(filter(Path.exists, places)).resolve()} - found
    return found


def code_in(text: str) -> list[str]:
    lines = re.sub(r"/\*.*?\*/", "", text, flags=re.S).splitlines()
    return [line.strip() for line in lines if line.strip()]


def print_lines(title: str, count: int) -> None:
    print(f"  {title:36} {count:6,} lines")


def print_sources(program: Path) -> None:
    lines: Counter[str] = Counter()
    for path in sources(program):
        lines[str(path.parent.relative_to(ROOT))] += len(code_in(path.read_text()))
    for folder, count in [*lines.most_common(), ("in all", lines.total())]:
        print_lines(folder, count)


def print_machine_code(program: Path) -> None:
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    for path in (program, *map(Path, re.findall(r"(/\S+) \(0x", listing))):
        with path.open("rb") as stream:
            size = ELFFile(stream).get_section_by_name(".text")["sh_size"]
        print(f"  {path.name:36} {size / 1024:6,.0f} KiB of machine code")


def print_changes(split: str, other: str) -> None:
    text = (EXAMPLES / split).read_text()
    before = code_in((EXAMPLES / "unsplit" / split).read_text())
    signs = Counter(line[0] for line in difflib.ndiff(before, code_in(text)))
    print_lines("before the split", len(before) + len(code_in((EXAMPLES / other).read_text())))
    print_lines("added", signs["+"])
    print_lines("removed", signs["-"])
    _, inside, _ = re.split(r"/\* In the \w+ \*/", text)
    print_lines("of its own that run in the micron", len(code_in(inside)))


def main() -> None:
    print("The key process of pudica serve --micron")
    print_sources(key_process := native_file("pudica-micron"))
    print_machine_code(key_process)
    with tempfile.TemporaryDirectory() as out:
        subprocess.run(["make", "-s", "-C", EXAMPLES, "CC=pudica cc", f"OUT={out}"], check=True)
        print("The runtime of a split program")
        print_sources(Path(out, "tls-server"))
        for name, files in PROGRAMS.items():
            print(f"The example {name}")
            print_changes(*files)
            print_machine_code(Path(out, name))


if __name__ == "__main__":
    main()
