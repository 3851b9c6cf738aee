"""Memory that a process is about to give back to the kernel, which does not wipe it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pudica.lab.check.capture.batches import Batches
from pudica.lab.check.capture.calls import Call, as_int
from pudica.lab.check.capture.files import ProgramFiles
from pudica.lab.check.capture.labels import Labeller
from pudica.targets.tracing import pagemap
from pudica.targets.tracing.memory import KERNEL_MAPPINGS, Mapping, ProcessMemory
from pudica.targets.tracing.pagemap import PAGE, pages_in_use
from pudica.targets.tracing.ptrace import SystemCall
from pudica.targets.tracing.supervisor import CallFilter, Process, Supervisor
from pudica.validators.capture import CHUNK_SIZE
from pudica.validators.places import Place, Usage

MAP_SHARED, MAP_FIXED, MAP_FIXED_NOREPLACE = 1, 0x10, 0x100000
MREMAP_FIXED, SHM_REMAP, MADV_REMOVE = 2, 0o40000, 9
DISCARDING_ADVICE = (4, 8, MADV_REMOVE, 24, 102)  # also DONTNEED, FREE, _LOCKED, GUARD_INSTALL
END_OF_MEMORY = 1 << 56
# Without the kernel's help, a larger range is quicker to look up in smaps than in pagemap.
LARGE_RANGE = 256 << 20
RELEASING_CALLS = (
    *map(CallFilter, (Call.MUNMAP, Call.BRK, Call.MREMAP, Call.MADVISE, Call.SHMDT, Call.MSYNC)),
    CallFilter(Call.MMAP, 3, MAP_FIXED | MAP_SHARED),
    CallFilter(Call.SHMAT, 2, SHM_REMAP),
)
_NAMELESS_SHARED = re.compile(r"/dev/zero|/SYSV[0-9a-f]{8}|/anon_hugepage|\[anon_shmem:")


def _page_up(address: int) -> int:
    return address + -address % PAGE


def _segment_size(segment: int) -> int:
    """Return the size of a System V segment, or 0 if the lab's namespace has none such."""
    for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]:
        if int(line.split()[1]) == segment:
            return int(line.split()[3])
    return 0


def released_ranges(memory: ProcessMemory, call: SystemCall) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each range that a call is about to release or write out."""
    address, size, third, flags, fifth, _ = call.arguments
    match call.number:
        case Call.BRK if address:
            heaps = [mapping for mapping in memory.mappings() if mapping.name == "[heap]"]
            if heaps and address >= heaps[0].start:
                yield address, heaps[-1].end
        case Call.SHMDT:
            for mapping in memory.mappings():
                is_segment = mapping.name.startswith("/SYSV")
                if is_segment and mapping.start - mapping.file_offset == address:
                    yield mapping.start, mapping.end
        case Call.SHMAT:
            start = size - size % PAGE
            yield start, start + _segment_size(as_int(address))
        case _ if address % PAGE:
            pass  # the kernel refuses it
        case Call.MREMAP:
            yield address + third, address + size
            if flags & MREMAP_FIXED:
                yield fifth, fifth + third
        case Call.MMAP if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == MAP_FIXED:
            yield address, address + size
        case Call.MADVISE if as_int(third) in DISCARDING_ADVICE:
            yield address, address + size
        case Call.MUNMAP | Call.MSYNC:
            yield address, address + size


def _overlaps(memory: ProcessMemory, start: int, end: int) -> Iterator[tuple[Mapping, int, int]]:
    """Yield each mapping that may have pages in the range, with its part of the range."""
    is_slow = end - start > LARGE_RANGE and not pagemap.skips_empty_ranges()
    for mapping in memory.mappings(details=is_slow):
        low, high = max(start, mapping.start), min(end, mapping.end)
        if low < high and not mapping.is_untouched and mapping.name not in KERNEL_MAPPINGS:
            yield mapping, low, high


def _is_untouched(memory: ProcessMemory, start: int, end: int) -> bool:
    """Whether a quick look shows that the range has no page, which saves reading the mappings."""
    if end >= 1 << 47 or (end - start > LARGE_RANGE and not pagemap.skips_empty_ranges()):
        return False
    return not any(pages_in_use(memory.folder, start, end))


def _relative_maps(supervisor: Supervisor, process: Process, mapping: Mapping) -> bool:
    for other in supervisor.processes.values():
        with suppress(OSError):
            if other is not process and other.threads:
                with ProcessMemory(min(other.threads)) as memory:
                    theirs = memory.mappings()
                if any((m.inode, m.name) == (mapping.inode, mapping.name) for m in theirs):
                    return True
    return False


class ReleasedMemory:
    """Copies the pages that a process unmaps, discards or maps over, if it wrote to them.

    A page that a relative shares is left out: it is that one's to wipe.
    """

    def __init__(self, batches: Batches, files: ProgramFiles, labeller: Labeller) -> None:
        self._batches, self._files, self._labeller = batches, files, labeller

    def handle(self, supervisor: Supervisor, process: Process, tid: int, call: SystemCall) -> None:
        """Keep what one of `RELEASING_CALLS` gives up."""
        removes = call.number == Call.MADVISE and as_int(call.arguments[2]) == MADV_REMOVE
        if call.number == Call.SHMAT and not _segment_size(as_int(call.arguments[0])):
            self._batches.leave_out("the pages that it mapped a segment over, by SHM_REMAP")
        left_some = False
        with ProcessMemory(tid) as memory:
            for first, last in released_ranges(memory, call):
                start, end = _page_up(first), _page_up(last)
                if start >= end or (not removes and _is_untouched(memory, start, end)):
                    continue
                for mapping, low, high in _overlaps(memory, start, end):
                    if call.number == Call.MSYNC:
                        self._keep_synced(memory, mapping, low, high)
                    elif removes:
                        self._files.before_removal(mapping, low, high)
                        self._keep(None, process, memory, mapping, low, high)
                    else:
                        left_some |= self._keep(supervisor, process, memory, mapping, low, high)
        if left_some and len(supervisor.processes) > 1:
            # Or a relative that releases them at the same time would leave them out too.
            supervisor.finish_call(tid)

    def keep_all(self, supervisor: Supervisor, process: Process, tid: int) -> None:
        """Keep all that a fork has of its own."""
        with ProcessMemory(tid) as memory:
            for mapping, low, high in _overlaps(memory, 0, END_OF_MEMORY):
                self._keep(supervisor, process, memory, mapping, low, high)

    def _keep_synced(self, memory: ProcessMemory, mapping: Mapping, low: int, high: int) -> None:
        if self._files.is_mapped(mapping) and not mapping.name.startswith("/memfd:"):
            for start, end in pages_in_use(memory.folder, low, high):
                self._files.keep_mapped(mapping, self._read(memory, mapping, start, end))

    def _keep(
        self,
        relatives: Supervisor | None,
        process: Process,
        memory: ProcessMemory,
        mapping: Mapping,
        low: int,
        high: int,
    ) -> bool:
        """Keep a part of one mapping. Return whether any page was left to the `relatives`."""
        is_nameless = bool(_NAMELESS_SHARED.match(mapping.name))
        is_file = not is_nameless and self._files.is_mapped(mapping)
        if not mapping.is_shared:
            kind, left = pagemap.OWN, any(pages_in_use(memory.folder, low, high, pagemap.FORKED))
        elif is_file or is_nameless:
            # A stranger may map it too, and then no one else would search it.
            left = any(pages_in_use(memory.folder, low, high, pagemap.SHARED)) and bool(
                relatives and _relative_maps(relatives, process, mapping)
            )
            kind = pagemap.UNSHARED if left else pagemap.IN_USE
        else:
            return False  # a file that the program can only read
        for start, end in pages_in_use(memory.folder, low, high, kind):
            chunks = self._read(memory, mapping, start, end)
            if is_file:
                self._files.keep_mapped(mapping, chunks)
            else:
                self._batches.add(chunks, self._place(mapping), start)
        return left

    def _place(self, mapping: Mapping) -> Place:
        name = {"[heap]": "heap", "[stack]": "stack", "": "anonymous mapping"}.get(mapping.name)
        label = f"{name or f'mapping of {mapping.name}'}, as it was given back to the kernel"
        return Place(label, mapping.region, usage=Usage.RELEASED)

    def _read(
        self, memory: ProcessMemory, mapping: Mapping, start: int, end: int
    ) -> Iterator[bytes]:
        while start < end:
            if not (chunk := memory.read(start, min(end - start, CHUNK_SIZE))):
                # Another thread may have unmapped it first, and it was searched then.
                if any(pages_in_use(memory.folder, start, start + PAGE, pagemap.IN_USE)):
                    name = self._labeller.path(mapping.name) or "memory"
                    self._batches.leave_out(f"released {name} that cannot be read", end - start)
                return
            yield chunk
            start += len(chunk)
