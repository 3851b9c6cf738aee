"""The run for --frees, which searches each block as the program frees it or realloc moves it.

It is a run of its own, since the preloaded hook changes what is left in memory at the end.
"""

import mmap
import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pudica.lab.check.capture import free_log
from pudica.lab.check.capture.batches import Batches
from pudica.lab.check.capture.calls import Call
from pudica.lab.check.capture.descriptors import FileId, descriptors_of, file_id
from pudica.lab.check.capture.following import Follower, program_name
from pudica.lab.check.capture.free_log import FreedCapture, HookMessage
from pudica.lab.check.capture.given import GivenFiles
from pudica.lab.check.searches import Searches
from pudica.targets.tracing.memory import Mapping as MemoryMapping
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.pagemap import PAGE, pages_in_use
from pudica.targets.tracing.ptrace import SystemCall
from pudica.targets.tracing.supervisor import CallFilter, Process, Supervisor
from pudica.validators.capture import CHUNK_SIZE
from pudica.validators.common.native import native_file
from pudica.validators.dumps.symbols import read_image
from pudica.validators.errors import PudicaError

FREES, CONTROL = "frees", "planted block"
PREFIX_SIZE, TOKEN_SIZE = 16, 24
# These call free for some things, but keep the program's own objects elsewhere.
_COLLECTED = re.compile(r"/(libjvm\.so|libnode\.so[\d.]*|node(js)?|libcoreclr\.so|deno|bun)$")
_COLLECTED_HEAP, _OWN_HEAP = "a heap that is garbage-collected", "an allocator of its own"
_SIGNS = {
    b"\xff Go buildinf:": _COLLECTED_HEAP,
    **dict.fromkeys((b"<jemalloc>: ", b"mimalloc: ", b"TCMALLOC_RELEASE_RATE"), _OWN_HEAP),
}


@dataclass
class _Executable:
    """What all processes of one program have shown of their use of `free`."""

    name: str
    other_heap: str  # where it keeps its objects, if that is known not to be malloc's heap
    is_hooked: bool = True
    has_freed: bool = False
    may_hold_key: bool = False

    @property
    def flaw(self) -> str:
        if self.other_heap:
            return f"keeps its objects in {self.other_heap}, and never calls free for them"
        if not self.is_hooked:
            return "never calls the free that the lab preloads: it is static, or lost LD_PRELOAD"
        return "" if self.has_freed else "never calls free, or has an allocator of its own"


def _bundled_heap(path: str) -> str:
    """Return where a program keeps its objects, if its file shows that it is not with malloc."""
    with (
        suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
    ):
        if content.find(b"PYTHONMALLOC") < 0:  # Python has one, but is told not to use it
            return next((heap for sign, heap in _SIGNS.items() if content.find(sign) >= 0), "")
    return ""


@cache
def _preloadable(library: Path) -> str:
    """Return a name for the library that LD_PRELOAD can hold, and that each run gets alike."""
    if re.search(r"[\s:$]", str(library)):  # the loader splits its list at these, or expands them
        return f"/proc/{os.getpid()}/fd/{os.open(library, os.O_RDONLY)}"
    return str(library)


def with_hook(variables: Mapping[str, str]) -> Mapping[str, str]:
    """Return a program's variables, with those that show its blocks to the hook."""
    hook = _preloadable(native_file(free_log.LIBRARY).resolve())
    preload = f"{hook} {variables.get('LD_PRELOAD', '')}".strip()
    # Python's small objects would otherwise stay in pools of its own.
    return {"PYTHONMALLOC": "malloc", **variables, "LD_PRELOAD": preload}


class FreedBlocks(Follower):
    """Preloads the hook, and searches the blocks that it shows."""

    calls = (*Follower.calls, CallFilter(Call.MUNMAP))
    last_moment = FREES

    def __init__(self, searches: Searches, given: GivenFiles) -> None:
        super().__init__(searches, given)
        self._library = native_file(free_log.LIBRARY).resolve()
        if (symbol := read_image(self._library).named(free_log.SYMBOL)) is None:
            raise PudicaError(f"{free_log.LIBRARY} is damaged: install Pudica again")
        self._state_offset = symbol.offset
        self._batches = Batches("freed blocks", self.search, FreedCapture)
        self._executables: dict[str, _Executable] = {}
        self._prefix = os.urandom(PREFIX_SIZE)
        self._awaited: set[bytes] = set()  # planted blocks that have not come back
        self._planted = 0
        self._inherited: set[FileId] = set()  # from the lab, by every process

    @property
    def controls(self) -> list[str]:
        return [CONTROL] if self._planted and not self._awaited else []

    def environment(self, variables: Mapping[str, str]) -> Mapping[str, str]:
        return with_hook(variables)

    def capture_all(self, supervisor: Supervisor, moment: str) -> bool:
        return any(process.threads for process in list(supervisor.processes.values()))

    def on_exec(self, process: Process, tid: int) -> None:
        is_first = not self.started
        super().on_exec(process, tid)
        with self.reading(process):
            executable = self._executable(tid)
            for each in descriptors_of(tid):
                identity, mode = file_id(each.status), each.status.st_mode
                if is_first:
                    self._inherited.add(identity)
                is_channel = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
                is_fed = is_channel and identity not in self._inherited
                executable.may_hold_key |= is_fed or identity in self._given.key_names

    def _executable(self, tid: int) -> _Executable:
        path = os.readlink(link := f"/proc/{tid}/exe")
        if path not in self._executables:
            self._executables[path] = _Executable(program_name(tid), _bundled_heap(link))
        return self._executables[path]

    def before_exec(self, supervisor: Supervisor, process: Process, tid: int) -> None:
        self._take_all(process, tid)

    def handle(self, supervisor: Supervisor, process: Process, tid: int, call: SystemCall) -> None:
        if call.number != Call.MUNMAP or call.arguments[1:3] != [0, free_log.MAGIC]:
            return
        if self._leaves_out(process, tid):
            return
        data, _, _, message, size, address = call.arguments
        with ProcessMemory(tid) as memory:
            match message & 0xFF:
                case HookMessage.LOG_IS_FULL:
                    self._keep_log(free_log.take_log(memory, data, empty_it=True))
                case HookMessage.READ_BLOCK:
                    self._keep_block(memory, data, size, address, message >> 8)
                case HookMessage.FILL_PLANTED if data:
                    token = self._prefix + os.urandom(TOKEN_SIZE - PREFIX_SIZE)
                    memory.write(data, token)
                    self._awaited.add(token)
                    self._planted += 1

    def _leaves_out(self, process: Process, tid: int) -> bool:
        """Name the blocks of a micron as a gap. Return whether the process is one."""
        if micron := self.microns.name_of(process, tid):
            self._batches.leave_out(f"the blocks that the micron '{micron}' frees in secret memory")
        return bool(micron)

    def _note_planted(self, data: bytes) -> None:
        for found in re.finditer(re.escape(self._prefix), data) if self._awaited else ():
            self._awaited.discard(data[found.start() : found.start() + TOKEN_SIZE])

    def _keep_log(self, records: bytes) -> None:
        if records:
            self._note_planted(records)
            self._batches.add([records], free_log.LOGGED)
            if isinstance(batch := self._batches.current, FreedCapture):
                batch.note_log(len(records))

    def _keep_block(
        self, memory: ProcessMemory, data: int, size: int, address: int, fate: int
    ) -> None:
        place, end = free_log.block_place(size, fate), data + size
        for low, high in pages_in_use(memory.folder, data - data % PAGE, end + -end % PAGE):
            low, high = max(low, data), min(high, end)
            starts = range(low, high, CHUNK_SIZE)
            chunks = (memory.read(at, min(high - at, CHUNK_SIZE)) for at in starts)
            self._batches.add(chunks, place, address + low - data)
        self._note_planted(memory.read(data, TOKEN_SIZE))

    def on_exit(self, supervisor: Supervisor, process: Process, tid: int) -> None:
        # Whichever thread ends last finds all that the others have added.
        if not process.is_launcher:
            with self.reading(process):
                self._take_all(process, tid)
                self.captured_at_exit.add(process.pid)

    def _take_all(self, process: Process, tid: int) -> None:
        """Empty the logs of a process that may be about to end, and note what it is like."""
        with self.clock_stopped(), ProcessMemory(tid) as memory:
            if not (mappings := memory.mappings()):
                raise ProcessLookupError
            executable = self._executable(tid)
            executable.may_hold_key |= process.pid in self.key_readers
            if self._leaves_out(process, tid):
                return
            if any(_COLLECTED.search(each.name) for each in mappings):
                executable.other_heap = _COLLECTED_HEAP
            if (state := self._state(mappings)) is None:
                executable.is_hooked = False
                return
            executable.has_freed |= bool(memory.read_word(state))
            for log in free_log.logs_of(state):
                self._keep_log(free_log.take_log(memory, log, empty_it=False))

    def _state(self, mappings: list[MemoryMapping]) -> int | None:
        starts = (m.start for m in mappings if m.name == str(self._library) and not m.file_offset)
        return next((start + self._state_offset for start in starts), None)

    def finish(self) -> None:
        executables = sorted(self._executables.values(), key=lambda each: not each.may_hold_key)
        # A helper such as `sleep` may well free nothing. That is a gap, but no bar to a pass.
        is_key_followed = bool(self.key_readers) and any(
            each.has_freed and each.may_hold_key for each in executables
        )
        for each in (each for each in executables if each.flaw):
            self._batches.leave_out(f"the blocks of {each.name}, which {each.flaw}")
            is_helper = each.is_hooked and not (each.other_heap or each.may_hold_key)
            if not (is_helper and is_key_followed):
                self.problems[FREES].append(f"{each.name} {each.flaw}")
        if not self.controls:
            self.problems[FREES].append("the hook on free missed its planted block")
        self._batches.flush()
