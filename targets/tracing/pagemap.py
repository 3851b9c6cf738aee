"""Which of a process's pages exist, so that huge untouched mappings are not read."""

import array
import fcntl
import os
import re
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path

PAGE = 4096
PAGES_PER_READ = 1 << 17
PAGEMAP_SCAN, PRESENT_OR_SWAPPED, RUNS_PER_SCAN = 0xC0606610, 8 | 16, 1024
PAGES_WORTH_A_SCAN = 1 << 12
# Kinds of page, by the top byte of a pagemap entry: 0x80 present, 0x40 swapped, 0x20 a file's or
# shared memory's, 0x01 mapped by no one else.
IN_USE = bytes(byte >= 0x40 for byte in range(256))
UNSHARED = bytes(bool(byte & 0x41) for byte in range(256))
SHARED = bytes(byte & 0xC1 == 0x80 for byte in range(256))
# In a private mapping, what the process wrote: its alone, or still shared with a fork.
OWN = bytes(bool(byte & 0x41) and not byte & 0x20 for byte in range(256))
FORKED = bytes(byte & 0xE1 == 0x80 for byte in range(256))


def pages_in_use(
    process: Path, start: int, end: int, kind: bytes = IN_USE
) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each run of pages of a kind; by default, present or swapped."""
    with (process / "pagemap").open("rb", buffering=0) as pagemap:
        for low, high in _candidates(pagemap.fileno(), start, end):
            for base in range(low, high, PAGE * PAGES_PER_READ):
                pages = min((high - base) // PAGE, PAGES_PER_READ)
                entries = os.pread(pagemap.fileno(), 8 * pages, base // PAGE * 8)
                if len(entries) < 8 * pages:
                    raise ProcessLookupError
                wanted = entries[7::8].translate(kind)
                for run in re.finditer(b"\1+", wanted):
                    yield base + run.start() * PAGE, base + run.end() * PAGE


@cache
def skips_empty_ranges() -> bool:
    """Whether `pages_in_use` takes no time over untouched memory on this kernel."""
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        try:
            fcntl.ioctl(pagemap, PAGEMAP_SCAN, bytearray(struct.pack("<Q88x", 96)))
        except OSError:
            return False
    return True


def _candidates(pagemap: int, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the parts of a range that may have pages in use.

    Linux 6.7 can skip empty page tables; a sanitizer's terabytes otherwise take minutes.
    """
    while end - start > PAGE * PAGES_WORTH_A_SCAN:
        runs = array.array("Q", bytes(24 * RUNS_PER_SCAN))
        fields = (96, 0, start, end, 0, runs.buffer_info()[0], RUNS_PER_SCAN, 0, 0, 0)
        call = bytearray(struct.pack("<12Q", *fields, PRESENT_OR_SWAPPED, PRESENT_OR_SWAPPED))
        try:
            count = fcntl.ioctl(pagemap, PAGEMAP_SCAN, call)
        except OSError:
            break
        yield from ((runs[3 * i], runs[3 * i + 1]) for i in range(count))
        # After a full list, go on from its last run.
        start = runs[3 * count - 2] if count == RUNS_PER_SCAN else end
    yield start, end
