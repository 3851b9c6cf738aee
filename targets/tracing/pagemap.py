"""Which of a process's pages exist, so that huge untouched mappings are not read."""

import array
import fcntl
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

PAGE = 4096
PAGES_PER_READ = 1 << 17
PAGEMAP_SCAN, PRESENT_OR_SWAPPED, RUNS_PER_SCAN = 0xC0606610, 8 | 16, 1024
# By the top byte of a pagemap entry: 0x80 present, 0x40 swapped, 0x01 mapped by no one else.
_IN_USE = bytes(byte >= 0x40 for byte in range(256))
_UNSHARED = bytes(bool(byte & 0x41) for byte in range(256))


def pages_in_use(
    process: Path, start: int, end: int, unshared: bool = False
) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each run of pages that are present or swapped.

    With `unshared`, leave out those that a fork still shares with its relatives.
    """
    with (process / "pagemap").open("rb", buffering=0) as pagemap:
        for low, high in _candidates(pagemap.fileno(), start, end):
            for base in range(low, high, PAGE * PAGES_PER_READ):
                pages = min((high - base) // PAGE, PAGES_PER_READ)
                entries = os.pread(pagemap.fileno(), 8 * pages, base // PAGE * 8)
                if len(entries) < 8 * pages:
                    raise ProcessLookupError
                wanted = entries[7::8].translate(_UNSHARED if unshared else _IN_USE)
                for run in re.finditer(b"\1+", wanted):
                    yield base + run.start() * PAGE, base + run.end() * PAGE


def _candidates(pagemap: int, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the parts of a range that may have pages in use.

    Linux 6.7 can skip empty page tables; a sanitizer's terabytes otherwise take minutes.
    """
    runs = array.array("Q", bytes(24 * RUNS_PER_SCAN))
    while end - start > PAGE * PAGES_PER_READ:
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
