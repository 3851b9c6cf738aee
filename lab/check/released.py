"""Memory that a process is about to give back to the kernel, which does not wipe it."""

from collections.abc import Iterator

from pudica.targets.tracing.memory import Mapping, ProcessMemory
from pudica.targets.tracing.pagemap import PAGE, pages_in_use
from pudica.validators.capture import CHUNK_SIZE
from pudica.validators.places import Place, Usage

SYS_MUNMAP, SYS_BRK, SYS_MREMAP, SYS_MADVISE = 11, 12, 25, 28
RELEASING_CALLS = (SYS_MUNMAP, SYS_BRK, SYS_MREMAP, SYS_MADVISE)
DISCARDING_ADVICE = (4, 8, 9, 24)  # DONTNEED, FREE, REMOVE, DONTNEED_LOCKED
EVERYTHING = (0, 1 << 56)


def _page_up(address: int) -> int:
    return address + -address % PAGE


def range_released(memory: ProcessMemory, registers: dict[str, int]) -> tuple[int, int]:
    """Return the start and end of what a system call is about to release, which may be empty."""
    call, address, size, third = (registers[name] for name in ("orig_rax", "rdi", "rsi", "rdx"))
    if call == SYS_BRK:
        heaps = [mapping for mapping in memory.mappings() if mapping.name == "[heap]"]
        inside = heaps and address >= heaps[0].start
        return (_page_up(address), heaps[-1].end) if inside else (0, 0)
    if call == SYS_MADVISE and third & 0xFFFFFFFF not in DISCARDING_ADVICE:
        return 0, 0
    return _page_up(address + third * (call == SYS_MREMAP)), _page_up(address + size)


def _is_only_copy(mapping: Mapping) -> bool:
    """Whether the mapping's content may exist nowhere else.

    Unmapping a file loses nothing, unless the process may have written over its own view.
    """
    if mapping.permissions[3] == "s":
        return mapping.name.startswith("/dev/zero")
    return not mapping.is_file or mapping.permissions[1] == "w"


def released_pieces(
    memory: ProcessMemory, start: int, end: int
) -> Iterator[tuple[bytes, Place, int]]:
    """Yield the bytes, place and address of each piece that releasing this range gives up.

    A page that a relative shares is left out: it is that one's to wipe.
    """
    for mapping in filter(_is_only_copy, memory.mappings() if start < end else ()):
        low, high = max(start, mapping.start), min(end, mapping.end)
        name = {"[heap]": "heap", "[stack]": "stack", "": "anonymous mapping"}.get(mapping.name)
        label = f"{name or f'mapping of {mapping.name}'}, as it was given back to the kernel"
        place = Place(label, mapping.region, usage=Usage.RELEASED)
        for first, last in (
            pages_in_use(memory.folder, low, high, unshared=True) if low < high else ()
        ):
            for address in range(first, last, CHUNK_SIZE):
                yield memory.read(address, min(last - address, CHUNK_SIZE)), place, address
