"""The watchpoints of one process, and who has last written and freed each watched word."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pudica.lab.check.explain import allocator, reasons
from pudica.lab.check.explain.words import WatchedWord
from pudica.targets.tracing import ptrace
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.supervisor import Process, Supervisor
from pudica.targets.unwinding import watchpoints
from pudica.targets.unwinding.python_frames import is_python, python_frames
from pudica.targets.unwinding.snapshot import CodeLayout, StackSnapshot, copy_stack
from pudica.targets.unwinding.unwinder import Unwinder
from pudica.targets.unwinding.watchpoints import Trigger

# For each slot in one rerun. A snapshot takes about as long as five hits, and Python's frames 200.
MAX_HITS, SNAPSHOT_HITS, MAX_PYTHON_STACKS = 200_000, 5, 1000
WIDEST_STORE = 64

# Hears that a function is about to free a block. Returns what to do with the part that it frees.
BlockListener = Callable[["ProcessWatch", int, str, range], Callable[[range], None] | None]


@dataclass
class WatchPlan:
    """What all processes of one rerun watch, and what that has cost so far."""

    words: Sequence[WatchedWord]
    freers: Sequence[str]  # they take the slots after the words'
    unwinder: Unwinder
    on_block: BlockListener
    deadline: float  # by `time.monotonic`; after it nothing is watched
    hits: list[int] = field(default_factory=lambda: [0] * watchpoints.SLOTS)
    python_stacks: int = 0

    def is_spent(self, slot: int) -> bool:
        """Whether the slot has had its hits or its time. Those of free and realloc end together."""
        slots = (slot,) if slot < len(self.words) else range(len(self.words), watchpoints.SLOTS)
        return sum(map(self.hits.__getitem__, slots)) > MAX_HITS or time.monotonic() > self.deadline


@dataclass(frozen=True)
class LastWrite:
    """The last write to a word, if it left what may be a copy."""

    value: bytes = field(repr=False)
    writer: StackSnapshot | None  # None if two threads raced
    freer: StackSnapshot | None = None


class _Realloc(NamedTuple):
    return_address: int
    block: range
    size: int
    freed: Callable[[range], None]


class ProcessWatch:
    """Follows the plan in one process, until that exits or executes another program.

    Every method needs the thread `tid` to be stopped.
    """

    def __init__(self, plan: WatchPlan, process: Process, parent: "ProcessWatch | None") -> None:
        self.process, self.has_ended = process, False
        self.is_armed: bool = parent.is_armed if parent else False
        self.writes: dict[WatchedWord, LastWrite] = dict(parent.writes) if parent else {}
        self._plan = plan
        self._memory: ProcessMemory | None = None
        self._layout: CodeLayout | None = None
        self._functions: dict[str, int | None] = {}
        self._triggers: dict[int, list[Trigger | None]] = {}  # as each thread has them
        self._reallocs: dict[int, _Realloc] = {}  # by thread
        self._overwritten: set[WatchedWord] = set()
        self._racing: set[tuple[int, int]] = set()  # threads and slots

    def close(self) -> None:
        if self._memory:
            self._memory.close()
        self._memory = None

    def memory(self, tid: int) -> ProcessMemory:
        self._memory = self._memory or ProcessMemory(tid)
        return self._memory

    def forget_layout(self) -> None:
        """Note that mappings have changed. A library may have come, or have been replaced."""
        self._layout = None
        if not (self._functions and all(self._functions.values())):
            self._functions.clear()

    def forget_thread(self, tid: int) -> None:
        self._triggers.pop(tid, None)
        self._reallocs.pop(tid, None)

    def arm(self, supervisor: Supervisor, tid: int) -> None:
        """Begin to watch, in all threads at once."""
        self.is_armed = True
        self._update_all(supervisor, tid)

    def update(self, tid: int) -> None:
        """Give the thread the triggers that it should have now."""
        if self.is_armed and (wanted := self._wanted(tid)) != self._triggers.get(tid):
            watchpoints.set_triggers(tid, wanted)
            self._triggers[tid] = wanted

    def snapshot(self, tid: int, offset: int = -1) -> StackSnapshot:
        """Copy the thread's stack. The instruction of interest is at `offset` from the next one."""
        registers, layout = ptrace.get_registers(tid), self._code(tid)
        stack = copy_stack(self.memory(tid), layout, registers["rsp"])
        python = []
        if is_python(layout) and self._plan.python_stacks < MAX_PYTHON_STACKS:
            self._plan.python_stacks += 1
            python = python_frames(self.process.pid, tid, layout.program)
        return StackSnapshot(registers["rip"] + offset, registers, *stack, layout, python)

    def on_trap(self, supervisor: Supervisor, tid: int) -> None:
        """Handle the SIGTRAP of one or more of the thread's slots."""
        words, fired = self._plan.words, watchpoints.fired_slots(tid)
        watchpoints.clear_fired(tid)
        for slot in fired:
            self._plan.hits[slot] += 1
        written = [words[slot].trigger.address for slot in fired if slot < len(words)]
        for slot, word in enumerate(words if written else ()):
            # A CPU may report only one of the words that a wide store has touched.
            if any(abs(word.trigger.address - at) < WIDEST_STORE for at in written):
                self._on_store(supervisor, tid, slot, is_certain=slot in fired)
        if len(written) < len(fired):
            self._on_breakpoint(tid)
        self.update(tid)

    def on_kernel_write(self, supervisor: Supervisor, tid: int, filled: Sequence[range]) -> None:
        """Handle the return of a system call that has filled these addresses."""
        for slot, word in enumerate(self._plan.words):
            if any(word.trigger.address in each for each in filled):
                value = self.memory(tid).read(*word.trigger)
                self.writes.pop(word, None)
                if word.may_be_copy(value):
                    self._remember(supervisor, tid, slot, value, self.snapshot(tid))

    def last_write(self, tid: int, word: WatchedWord) -> LastWrite | str:
        """Return the write that left what the word now holds, or why that is not known."""
        slot, write = self._plan.words.index(word), self.writes.get(word)
        if self._plan.is_spent(slot):
            return reasons.TOO_BUSY
        if self._trapped(tid, slot) or (write and not write.writer):
            return reasons.CONTESTED
        shared = (each for each in self.memory(tid).mappings() if each.is_shared)
        if any(each.start <= word.trigger.address < each.end for each in shared):
            return reasons.SHARED
        is_current = write and write.value == self.memory(tid).read(*word.trigger)
        return write if write and is_current else reasons.NOT_WRITTEN

    def _code(self, tid: int) -> CodeLayout:
        if not self._layout:
            with ProcessMemory(tid) as memory:
                self._layout = CodeLayout(memory.mappings(), os.readlink(memory.folder / "exe"))
        return self._layout

    def _function(self, tid: int, name: str) -> int | None:
        if name not in self._functions:
            self._functions[name] = allocator.address_of(name, self._code(tid), self._plan.unwinder)
        return self._functions[name]

    def _wanted(self, tid: int) -> list[Trigger | None]:
        plan = self._plan
        wanted: list[Trigger | None] = [word.trigger for word in plan.words]
        # Programs free all the time, so that is watched only while a copy waits for it.
        is_due = not plan.words or any(
            not write.freer and word.freers for word, write in self.writes.items()
        )
        for name in plan.freers:
            address = self._function(tid, name) if is_due else None
            if name == allocator.REALLOC and tid in self._reallocs:
                address = self._reallocs[tid].return_address
            wanted.append(Trigger(address) if address else None)
        return [None if plan.is_spent(slot) else each for slot, each in enumerate(wanted)]

    def _update_all(self, supervisor: Supervisor, tid: int) -> None:
        for each in supervisor.freeze(self.process, tid):
            with suppress(ProcessLookupError):
                self.update(each)

    def _trapped(self, tid: int, slot: int) -> list[int]:
        """Return the stopped threads, but for `tid`, whose write to the word is yet to be seen."""
        threads = []
        for other in self.process.threads - {tid}:
            with suppress(ProcessLookupError):
                threads += [other] if slot in watchpoints.fired_slots(other) else []
        return threads

    def _on_store(self, supervisor: Supervisor, tid: int, slot: int, is_certain: bool) -> None:
        word, memory = self._plan.words[slot], self.memory(tid)
        value, last = memory.read(*word.trigger), self.writes.get(word)
        if not word.may_be_copy(value):
            self.writes.pop(word, None)
            self._overwritten.add(word)
            self._racing.discard((tid, slot))
            return
        registers = ptrace.get_registers(tid)
        is_idle = watchpoints.may_have_stored_nothing(memory, registers["rip"])
        if last and last.value == value and (is_idle or not is_certain):
            return
        if not is_certain and word not in self._overwritten:
            return  # the copy may have been there before the watch began
        instruction = watchpoints.storing_instruction(memory, registers, word.trigger.address)
        snapshot = self.snapshot(tid, instruction - registers["rip"])
        self._remember(supervisor, tid, slot, value, snapshot)

    def _remember(
        self, supervisor: Supervisor, tid: int, slot: int, value: bytes, writer: StackSnapshot
    ) -> None:
        word = self._plan.words[slot]
        self._plan.hits[slot] += SNAPSHOT_HITS
        self.writes[word] = LastWrite(value, writer)
        self._update_all(supervisor, tid)
        # Traps that wait together do not show which store came last.
        rivals = {(other, slot) for other in self._trapped(tid, slot)}
        if rivals or (tid, slot) in self._racing:
            self.writes[word] = LastWrite(value, None)
        self._racing = (self._racing | rivals) - {(tid, slot)}

    def _on_breakpoint(self, tid: int) -> None:
        counter, memory = ptrace.get_register(tid, "rip"), self.memory(tid)
        if (call := self._reallocs.get(tid)) and counter == call.return_address:
            del self._reallocs[tid]
            result = ptrace.get_register(tid, "rax")
            if result == call.block.start:
                call.freed(range(allocator.block_at(memory, result).stop, call.block.stop))
            elif result or not call.size:
                call.freed(call.block)
            return
        name = next((name for name, at in self._functions.items() if at == counter), None)
        block = allocator.block_at(memory, ptrace.get_register(tid, "rdi"))
        if not name or not block or not (freed := self._before_free(tid, name, block)):
            return
        if name == allocator.FREE:
            freed(block)
        else:  # only its result will show what realloc has given up
            registers = ptrace.get_registers(tid)
            back = memory.read_word(registers["rsp"])
            self._reallocs[tid] = _Realloc(back, block, registers["rsi"], freed)

    def _before_free(self, tid: int, name: str, block: range) -> Callable[[range], None] | None:
        listener = self._plan.on_block(self, tid, name, block)
        # Only the first free counts: the block's later owners know nothing of the copy.
        held = {
            word: write
            for word, write in self.writes.items()
            if not write.freer and word.freers and word.trigger.address in block
        }
        if not held:
            return listener
        freer = self.snapshot(tid, 0)

        def freed(part: range) -> None:
            for word, write in held.items():
                if word.trigger.address in part and self.writes.get(word) is write:
                    self.writes[word] = replace(write, freer=freer)
            if listener:
                listener(part)

        return freed
