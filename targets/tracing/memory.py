"""The memory of a process that the lab traces, as a privileged reader sees it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from pudica.targets.memory import Memory
from pudica.targets.tracing.pagemap import pages_in_use
from pudica.validators.capture import CHUNK_SIZE, Gap
from pudica.validators.dumps.symbols import read_image
from pudica.validators.errors import PudicaError
from pudica.validators.places import Place, Region

# Of a larger file only the pages in memory are read.
MAX_WHOLE_FILE_MAPPING = 256 << 20
KERNEL_MAPPINGS = ("[vvar]", "[vvar_vclock]", "[vsyscall]")

_MAPPING = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) (\S{4}) ([0-9a-f]+) \S+ (\d+) *(.*)$", re.M)


@dataclass(frozen=True)
class Mapping:
    """One entry of /proc/PID/maps or smaps."""

    start: int
    end: int
    permissions: str
    file_offset: int
    is_file: bool
    name: str
    # Only where details were asked for: smaps's sizes in KiB, and its VmFlags.
    sizes: dict[str, int] = field(default_factory=dict)
    flags: frozenset[str] = frozenset()
    protection_key: int = 0
    inode: int = 0  # for System V shared memory, the segment's id

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def is_shared(self) -> bool:
        return self.permissions[3] == "s"

    @property
    def is_untouched(self) -> bool:
        """Whether smaps shows that none of its pages is in use. False without the details."""
        in_use = ("Rss", "Swap", "Private_Hugetlb", "Shared_Hugetlb")
        return bool(self.sizes) and not any(self.sizes.get(key) for key in in_use)

    @property
    def region(self) -> Region:
        return {"[heap]": Region.HEAP, "[stack]": Region.STACK}.get(self.name, Region.MAPPING)

    @property
    def place(self) -> Place:
        return Place(self.name or "anonymous memory", self.region)

    def gap(self, reason: str, harmless: bool = False) -> Gap:
        """Return the whole mapping as a gap in a capture."""
        return Gap(f"{reason}: {self.name or 'anonymous memory'}", self.start, self.size, harmless)


class ProcessMemory(Memory):
    """A process's address space, valid until it exits or executes another program."""

    def __init__(self, tid: int, writable: bool = True) -> None:
        self._tid = tid
        self._fd = os.open(f"/proc/{tid}/mem", os.O_RDWR if writable else os.O_RDONLY)

    @cached_property
    def folder(self) -> Path:
        """The thread's folder in /proc. Making it costs more than a small read."""
        return Path(f"/proc/{self._tid}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self._fd)

    def read(self, address: int, size: int) -> bytes:
        """Return as many bytes as the kernel gives, which may be none."""
        try:
            return os.pread(self._fd, size, address)
        except (OSError, OverflowError):
            return b""

    def write(self, address: int, data: bytes) -> None:
        if os.pwrite(self._fd, data, address) != len(data):
            raise ProcessLookupError

    def mappings(self, details: bool = False) -> list[Mapping]:
        """Return the mappings by rising address; with `details`, as smaps describes them."""
        text = (self.folder / ("smaps" if details else "maps")).read_text(errors="replace")
        fields = _MAPPING.split(text)[1:]
        mappings = []
        for at in range(0, len(fields), 7):
            start, end, permissions, offset, inode, name, rest = fields[at : at + 7]
            low, high, at_offset = int(start, 16), int(end, 16), int(offset, 16)
            basics = low, high, permissions, at_offset, inode != "0", name
            if not details:
                mappings.append(Mapping(*basics, inode=int(inode)))
                continue
            sizes = {key: int(kib) for key, kib in re.findall(r"(\w+): +(\d+) kB", rest)}
            flags = frozenset(rest.partition("VmFlags:")[2].split())
            key = int(next(iter(re.findall(r"ProtectionKey: +(\d+)", rest)), 0))
            mappings.append(Mapping(*basics, sizes, flags, key, int(inode)))
        return mappings

    def mapping_at(self, address: int) -> Mapping | None:
        return next((m for m in self.mappings() if m.start <= address < m.end), None)

    def program_base(self) -> int:
        """Return the address at which the program's own file begins."""
        program = os.readlink(self.folder / "exe")
        return next(m.start for m in self.mappings() if m.name == program and m.file_offset == 0)

    def symbol_address(self, name: str) -> int:
        """Return the address of a symbol of the program itself. Raises if it has none such."""
        if (symbol := read_image((self.folder / "exe").resolve()).named(name)) is None:
            raise PudicaError(f"the program has no symbol {name}")
        return self.program_base() + symbol.offset

    def contents(self, mapping: Mapping, gaps: list[Gap]) -> Iterator[tuple[int, bytes]]:
        """Yield a mapping's addresses and bytes, without pages never touched.

        What is refused goes to `gaps`.
        """
        if mapping.name in KERNEL_MAPPINGS:
            return
        # Reading a device's registers can have effects.
        if mapping.flags & {"io", "pf"}:
            gaps.append(mapping.gap("device memory"))
            return
        for start, end in self._ranges_in_use(mapping, gaps):
            while start < end:
                if not (data := self.read(start, min(end - start, CHUNK_SIZE))):
                    if not self._ends_file(mapping, start):
                        reason = f"the kernel refuses to read {mapping.name or 'this memory'}"
                        gaps.append(Gap(reason, start, mapping.end - start))
                    return
                yield start, data
                start += len(data)

    @staticmethod
    def _ends_file(mapping: Mapping, address: int) -> bool:
        """Whether the address lies past the end of the mapped file, where nothing can be read."""
        try:
            offset = mapping.file_offset + address - mapping.start
            return mapping.is_file and offset >= os.stat(mapping.name).st_size
        except OSError:
            return False

    def _ranges_in_use(self, mapping: Mapping, gaps: list[Gap]) -> Iterator[tuple[int, int]]:
        # Pages of a file can hold data without being mapped here yet, as after a fork.
        shared, nameless = mapping.permissions[3] == "s", mapping.name.endswith(" (deleted)")
        if mapping.is_file and (shared or nameless or mapping.permissions[0] == "r"):
            if mapping.size <= MAX_WHOLE_FILE_MAPPING:
                yield mapping.start, mapping.end
                return
            gaps.append(mapping.gap("pages not in memory", harmless=not (shared or nameless)))
        if not mapping.is_untouched:
            yield from pages_in_use(self.folder, mapping.start, mapping.end)

    def unmapped_memory_files(self) -> list[str]:
        """Return the names of open memfds that hold data, but that no mapping shows."""
        names = []
        for descriptor in (self.folder / "fd").iterdir():
            with suppress(OSError):
                name = os.readlink(descriptor)
                if name.startswith(("/memfd:", "/secretmem")) and descriptor.stat().st_size:
                    names.append(name)
        return sorted(set(names) - {mapping.name for mapping in self.mappings()})
