"""What is copied from a stopped thread, so that its stack can be unwound after it has gone on."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from pudica.targets.tracing.memory import Mapping, ProcessMemory
from pudica.validators.places import Frame

RED_ZONE, MAX_STACK = 128, 1 << 20


class LoadedFile(NamedTuple):
    """A program or library in a process."""

    path: str
    start: int
    end: int


class CodeLayout:
    """Which of a process's addresses were code at one time, and of which file."""

    def __init__(self, mappings: Sequence[Mapping], program: str) -> None:
        self.program = program
        self._mappings = mappings
        self._ends = [mapping.end for mapping in mappings]

    @cached_property
    def files(self) -> tuple[LoadedFile, ...]:
        """The programs and libraries."""
        runs = ([*run] for _, run in groupby(self._mappings, lambda mapping: mapping.name))
        return tuple(
            LoadedFile(run[0].name, run[0].start, run[-1].end)
            for run in runs
            if run[0].is_file
            and not run[0].file_offset
            and any("x" in mapping.permissions for mapping in run)
        )

    def mapping_from(self, address: int) -> Mapping | None:
        """Return the mapping that holds the address, or else the next one."""
        index = bisect_right(self._ends, address)
        return self._mappings[index] if index < len(self._mappings) else None

    def is_code(self, address: int) -> bool:
        mapping = self.mapping_from(address)
        return mapping is not None and mapping.start <= address and "x" in mapping.permissions

    def file_at(self, address: int) -> LoadedFile | None:
        return next((file for file in self.files if file.start <= address < file.end), None)


@dataclass(frozen=True, eq=False)
class StackSnapshot:
    """A thread's registers and stack. Both may hold a key, so it is never shown."""

    instruction: int = field(repr=False)  # an address within the one that is of interest
    registers: dict[str, int] = field(repr=False)
    start: int
    stack: bytes = field(repr=False)
    layout: CodeLayout
    python: Sequence[Frame] = field(default=(), repr=False)


def copy_stack(memory: ProcessMemory, layout: CodeLayout, pointer: int) -> tuple[int, bytes]:
    """Return the address and the bytes of the stack's live part."""
    mapping = layout.mapping_from(pointer)
    end = min(mapping.end if mapping else pointer, pointer + MAX_STACK)
    if stack := memory.read(pointer - RED_ZONE, end - pointer + RED_ZONE):
        return pointer - RED_ZONE, stack
    return pointer, memory.read(pointer, end - pointer)
