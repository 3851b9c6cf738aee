"""The sweep's patterns in the cycle model of xom, sgx and sev. Nothing here is timed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice

from pudica.lab.bench.cost.sweep import MULTIPLIER, WORD, Pattern
from pudica.targets.processor.abi import LINE
from pudica.targets.processor.designs import PLAIN, SEV, SGX, XOM, Design
from pudica.targets.processor.regions import PrivateRegion
from pudica.validators.common.table import Row, Table

PROCESSORS = {"xom": XOM, "sgx": SGX, "sev": SEV}
SIZES_KIB = (16, 64, 256, 4 << 10, 64 << 10, 93 << 10, 94 << 10, 128 << 10, 256 << 10)
WARM_UP, COUNTED = 4096, 4096  # visits to a line; the first are four times the cache
ACCESS_INSTRUCTIONS, SALT = 3, 0x9E3779B97F4A7C15


def _random_offsets(size: int) -> Iterator[int]:
    """Yield the sweep's cycle through the next power of two, without what lies past the region."""
    index, mask = 0, (1 << (size // WORD - 1).bit_length()) - 1
    while True:
        index = (MULTIPLIER * index + SALT) & mask
        if index * WORD < size:
            yield index * WORD


def cycles_each(design: Design, size: int) -> dict[Pattern, float]:
    """Return the cycles of one access in each pattern, in the steady state."""
    region, found = PrivateRegion(design, size), {}
    in_order, at_random = cycle(range(0, size, LINE)), _random_offsets(size)
    for pattern in Pattern:
        for visits in (WARM_UP, COUNTED):
            before = region.costs()
            for offset in islice(at_random if pattern.is_random else in_order, visits):
                region.access(offset, pattern.writes)
        # In order, a line's other words are hits in the first level.
        accesses = COUNTED if pattern.is_random else COUNTED * LINE // WORD
        costs = replace(region.costs() - before, instructions=ACCESS_INSTRUCTIONS * accesses)
        found[pattern] = costs.cycles / accesses
    return found


def simulated_table() -> Table:
    """Return, for each pattern and size, the share of its speed that each processor keeps."""
    rows: list[Row] = []
    cycles = {
        (design, kib): cycles_each(design, 1024 * kib)
        for design in (PLAIN, *PROCESSORS.values())
        for kib in SIZES_KIB
    }
    for pattern in Pattern:
        for kib in SIZES_KIB:
            plain = cycles[PLAIN, kib][pattern]
            row: Row = {"workload": pattern.title, "kib": kib, "plain_cycles": round(plain, 2)}
            for name, design in PROCESSORS.items():
                row[f"{name}_kept"] = round(plain / cycles[design, kib][pattern], 3)
            rows.append(row)
    note = (
        "Simulated cycles for one access, with the parameters of XOMOS 6.2: never throughput, and "
        f"no hardware. The cache has {PLAIN.cache_size // 1024} KiB, and SGX pages past 93.5 MiB. "
        "Kept is the plain processor's cycles over the protected one's."
    )
    return Table("memory_simulated", "Memory on the modelled processors, simulated", rows, note)
