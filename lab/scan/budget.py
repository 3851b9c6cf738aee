"""How many threads and decompressors fit beside a scanner, in the memory that a scan may take."""

import ctypes
import mmap
from pathlib import Path
from typing import NamedTuple

from pudica.targets.host.capacity import usable_cores
from pudica.validators.dumps.sharing import ALL_DICTIONARIES, LARGEST_DICTIONARY
from pudica.validators.search.threads import MAX_THREADS

MIB = 1 << 20
ROOM = 200 * MIB  # of 256, after Python, the libraries and the report
LEAST_ROOM = 48 * MIB  # where a scanner takes more than that allows
THREAD_COST = 7 * MIB
M_ARENA_MAX = -8


class ScanBudget(NamedTuple):
    """What the searches that run side by side may use together."""

    threads: int
    dictionaries: int


def resident_memory() -> int:
    """Return the bytes of this process that are in RAM."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def budget_beside(scanner_size: int) -> ScanBudget:
    """Return the budget of a scan whose scanner takes so many bytes."""
    room = max(ROOM - scanner_size, LEAST_ROOM)
    threads = min(usable_cores(), MAX_THREADS, (room - LARGEST_DICTIONARY) // THREAD_COST)
    return ScanBudget(threads, min(room - threads * THREAD_COST, ALL_DICTIONARIES))


def share_one_heap() -> None:
    """Keep glibc from giving each new thread a heap, in which what it frees serves no other."""
    ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
