"""Writes an ELF core of a stopped process, which gdb can open like the kernel's."""

import json
import os
import resource
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

from pudica.targets.tracing import ptrace
from pudica.targets.tracing.memory import KERNEL_MAPPINGS, Mapping, ProcessMemory
from pudica.targets.tracing.pagemap import PAGE
from pudica.validators.capture import Gap
from pudica.validators.dumps import elf_format as elf
from pudica.validators.errors import PudicaError

# The bits of /proc/PID/coredump_filter; see core(5).
ANONYMOUS_PRIVATE, ANONYMOUS_SHARED, FILE_PRIVATE, FILE_SHARED, ELF_HEADERS = 1, 2, 4, 8, 16


def kernel_writes_core_files() -> bool:
    """Whether a crash leaves a core in the working directory, and nowhere else."""
    pattern = Path("/proc/sys/kernel/core_pattern").read_text().strip()
    is_plain_name = bool(pattern) and pattern[0] not in "|@" and "/" not in pattern
    return is_plain_name and resource.getrlimit(resource.RLIMIT_CORE)[1] == resource.RLIM_INFINITY


def _size_in_crash(memory: ProcessMemory, mapping: Mapping, wanted: int) -> int:
    """Return how much of a mapping the kernel would dump."""
    if mapping.flags & {"dd", "io"}:
        return 0
    if mapping.permissions[3] == "s":
        unlinked = mapping.name.endswith(" (deleted)")
        return mapping.size if wanted & (ANONYMOUS_SHARED if unlinked else FILE_SHARED) else 0
    written = not mapping.is_file or mapping.sizes["Anonymous"] or mapping.sizes["Swap"]
    if (written and wanted & ANONYMOUS_PRIVATE) or (mapping.is_file and wanted & FILE_PRIVATE):
        return mapping.size
    is_header = mapping.file_offset == 0 and memory.read(mapping.start, 4) == elf.MAGIC
    return PAGE if is_header and wanted & ELF_HEADERS else 0


def _thread_notes(tid: int) -> bytes:
    status = bytearray(elf.PRSTATUS_SIZE)
    struct.pack_into("<i", status, elf.PRSTATUS_TID, tid)
    general = ptrace.get_register_set(tid, elf.NT_PRSTATUS)
    status[elf.PRSTATUS_REGISTERS : elf.PRSTATUS_REGISTERS + len(general)] = general
    notes = elf.pack_note(b"CORE", elf.NT_PRSTATUS, bytes(status))
    notes += elf.pack_note(b"CORE", elf.NT_FPREGSET, ptrace.get_register_set(tid, elf.NT_FPREGSET))
    with suppress(OSError):  # a CPU without XSAVE
        extended = ptrace.get_register_set(tid, elf.NT_X86_XSTATE)
        notes += elf.pack_note(b"LINUX", elf.NT_X86_XSTATE, extended)
    return notes


def _all_thread_notes(tids: list[int]) -> tuple[bytes, list[Gap]]:
    notes, gaps = _thread_notes(tids[0]), []
    for tid in tids[1:]:
        # When a process ends, its other threads are briefly on the way to their last stop.
        for _ in range(200):
            with suppress(ProcessLookupError):
                notes += _thread_notes(tid)
                break
            time.sleep(0.001)
        else:
            gaps.append(Gap(f"the registers of the thread with id {tid}"))
    return notes, gaps


def _process_notes(memory: ProcessMemory, mappings: list[Mapping], gaps: list[Gap]) -> bytes:
    files = [mapping for mapping in mappings if mapping.is_file]
    table = struct.pack("<QQ", len(files), PAGE)
    table += b"".join(struct.pack("<QQQ", m.start, m.end, m.file_offset // PAGE) for m in files)
    table += b"".join(mapping.name.encode() + b"\0" for mapping in files)
    own = {
        "names": [(mapping.start, mapping.name) for mapping in mappings if not mapping.is_file],
        "gaps": [astuple(gap) for gap in gaps],
    }
    return (
        elf.pack_note(b"CORE", elf.NT_AUXV, (memory.folder / "auxv").read_bytes())
        + elf.pack_note(b"CORE", elf.NT_FILE, table)
        + elf.pack_note(*elf.PUDICA_NOTE, json.dumps(own).encode())
    )


def _write_all(fd: int, data: bytes, offset: int) -> None:
    while data:
        written = os.pwrite(fd, data, offset)
        data, offset = data[written:], offset + written


def _write_segments(
    fd: int, memory: ProcessMemory, mappings: list[Mapping], size_of: Callable[[Mapping], int]
) -> tuple[list[elf.Segment], list[Gap], int]:
    offset = elf.HEADER.size + (len(mappings) + 1) * elf.SEGMENT.size
    offset += -offset % PAGE
    segments: list[elf.Segment] = []
    gaps: list[Gap] = []
    for mapping in mappings:
        size = size_of(mapping)
        if size < mapping.size and mapping.name not in KERNEL_MAPPINGS:
            on_disk = mapping.is_file and not mapping.flags & {"dd", "sh"}
            gaps.append(mapping.gap("DONTDUMP" if "dd" in mapping.flags else "not dumped", on_disk))
        stored = 0
        for address, data in memory.contents(mapping, gaps) if size else ():
            if address >= mapping.start + size:
                break
            data = data[: mapping.start + size - address]
            # Pages never touched stay holes in the file.
            _write_all(fd, data, offset + address - mapping.start)
            stored = address + len(data) - mapping.start
        flags = sum(4 >> at for at in range(3) if mapping.permissions[at] != "-")
        segments.append(
            elf.Segment(elf.PT_LOAD, flags, offset, mapping.start, 0, stored, mapping.size, PAGE)
        )
        offset += stored
    return segments, gaps, offset


def write_core(
    path: Path, tids: list[int], as_crash: bool, memfds_are_gaps: bool = True
) -> list[Mapping]:
    """Write a core of the process whose stopped threads these are, and return its mappings.

    The file must be new. With `as_crash` it follows the kernel's rules; otherwise it takes all that
    can be read. Open memfds that no mapping shows are gaps, unless the caller sees to them.
    """
    if not tids:
        raise ProcessLookupError
    with ProcessMemory(tids[0]) as memory:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            return write_core_into(fd, memory, tids, as_crash, memfds_are_gaps)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        finally:
            os.close(fd)


def write_core_into(
    fd: int, memory: ProcessMemory, tids: list[int], as_crash: bool, memfds_are_gaps: bool = True
) -> list[Mapping]:
    """Do as `write_core`, into an empty file that is open already and need have no name."""
    notes, unread = _all_thread_notes(tids)
    mappings = memory.mappings(details=True)
    if len(mappings) >= elf.PN_XNUM - 1:
        raise PudicaError(f"a process with {len(mappings):,} mappings is too large to capture")
    wanted = int((memory.folder / "coredump_filter").read_text() or "0", 16)

    def size_of(mapping: Mapping) -> int:
        return _size_in_crash(memory, mapping, wanted) if as_crash else mapping.size

    segments, gaps, end = _write_segments(fd, memory, mappings, size_of)
    if memfds_are_gaps:
        gaps += [Gap(f"the open file {name}") for name in memory.unmapped_memory_files()]
    notes += _process_notes(memory, mappings, unread + gaps)
    # Reads from a process that died meanwhile come back empty, like refusals.
    ptrace.get_registers(tids[0])
    _write_all(fd, notes, end)
    segments.insert(0, elf.Segment(elf.PT_NOTE, 0, end, 0, 0, len(notes), 0, 4))
    sizes = (elf.HEADER.size, elf.SEGMENT.size, len(segments), 0, 0, 0)
    kind = (elf.MAGIC + b"\2\1\1", elf.ET_CORE, elf.EM_X86_64, 1)
    header = elf.HEADER.pack(*kind, 0, elf.HEADER.size, 0, 0, *sizes)
    _write_all(fd, header + b"".join(elf.SEGMENT.pack(*s) for s in segments), 0)
    return mappings
