"""The watcher of a rerun, which looks for each copy on the occasion on which it was found."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from pudica.lab.check.capture.calls import Call
from pudica.lab.check.capture.following import Follower
from pudica.lab.check.capture.frees import with_hook
from pudica.lab.check.capture.given import GivenFiles
from pudica.lab.check.capture.labels import Labeller
from pudica.lab.check.capture.released import RELEASING_CALLS, released_ranges
from pudica.lab.check.capture.sending import SENDING_CALLS
from pudica.lab.check.explain import allocator, reasons
from pudica.lab.check.explain.copies import Copy, Occasion
from pudica.lab.check.explain.process_watch import ProcessWatch, WatchPlan
from pudica.lab.check.explain.reading_calls import MAPPING, READING, READING_CALLS, filled_by
from pudica.lab.check.explain.sends import SENDING, SentCopies
from pudica.lab.check.explain.sightings import Sighting
from pudica.lab.check.explain.words import WatchedWord, freers_of
from pudica.lab.check.searches import Searches
from pudica.targets.tracing import ptrace
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.supervisor import Process, Supervisor
from pudica.targets.unwinding.unwinder import Unwinder
from pudica.targets.unwinding.watchpoints import is_trap
from pudica.validators.places import Region

MAX_SIGHTINGS = 5000  # of those that each keep a stack of their own
_RELEASING = {each.number for each in RELEASING_CALLS} - {Call.MSYNC}


@dataclass(frozen=True)
class Assignment:
    """What one rerun looks for. Without words it is a survey, which watches only what is freed."""

    copies: Sequence[Copy]
    deadline: float
    words: Sequence[WatchedWord] = ()
    is_eager: bool = False  # whether to watch from the start, or once a key file is opened


def may_be_freed(copy: Copy) -> bool:
    """Whether the copy is in memory of which malloc may have made a block."""
    return copy.finding.region in (Region.HEAP, Region.MAPPING)


class Lookout(Follower):
    """Follows a rerun, and gathers its `sightings`."""

    def __init__(
        self,
        searches: Searches,
        given: GivenFiles,
        labeller: Labeller,
        unwinder: Unwinder,
        assignment: Assignment,
        is_hooked: bool,
    ) -> None:
        super().__init__(searches, given)
        self.sightings: list[Sighting] = []
        self._is_hooked, self._is_eager = is_hooked, assignment.is_eager
        copies, words = assignment.copies, assignment.words
        self._copies = {kind: [c for c in copies if c.occasion is kind] for kind in Occasion}
        self._in_blocks = sorted(filter(may_be_freed, copies), key=lambda copy: copy.middle)
        self._middles = [copy.middle for copy in self._in_blocks]
        self._word_of = {copy: word for word in words for copy in word.copies}
        surveyed = [allocator.FREE, allocator.REALLOC] if self._in_blocks else []
        freers = freers_of(words) if words else surveyed
        self._plan = WatchPlan(words, freers, unwinder, self._on_block, assignment.deadline)
        self._watches: dict[Process, ProcessWatch] = {}
        self._sent = SentCopies(self._copies[Occasion.SEND], given, labeller, self.microns)
        sending = SENDING_CALLS if self._copies[Occasion.SEND] else ()
        releasing = RELEASING_CALLS if self._copies[Occasion.RELEASE] else ()
        self.calls = (*READING_CALLS, *Follower.calls, *sending, *releasing)

    def environment(self, variables: Mapping[str, str]) -> Mapping[str, str]:
        # The hook changes where blocks lie. No one reads its logs now, which it does not mind.
        return with_hook(variables) if self._is_hooked else variables

    def finish(self) -> None:
        pass

    def close(self) -> None:
        self._sent.close()
        for watch in self._watches.values():
            watch.close()

    def _watch(self, process: Process) -> ProcessWatch:
        if process not in self._watches:
            self._watches[process] = ProcessWatch(self._plan, process, None)
        return self._watches[process]

    def on_fork(self, parent: Process, child: Process) -> None:
        self._watches[child] = ProcessWatch(self._plan, child, self._watch(parent))

    def on_exec(self, process: Process, tid: int) -> None:
        super().on_exec(process, tid)
        self._watch(process).close()
        self._watches[process] = watch = ProcessWatch(self._plan, process, None)
        watch.is_armed = self._is_eager or bool(self.opened_keys)
        self.on_pause(process, tid)

    def on_pause(self, process: Process, tid: int) -> None:
        with self.reading(process):
            self._watch(process).update(tid)

    def on_signal(self, supervisor: Supervisor, process: Process, tid: int, number: int) -> bool:
        if not is_trap(tid, number):
            return super().on_signal(supervisor, process, tid, number)
        with self.clock_stopped(), self.reading(process):
            self._watch(process).on_trap(supervisor, tid)
        supervisor.expect_more()
        return True

    def handle(
        self, supervisor: Supervisor, process: Process, tid: int, call: ptrace.SystemCall
    ) -> None:
        watch = self._watch(process)
        if self.opened_keys and not watch.is_armed:
            watch.arm(supervisor, tid)
        if call.number in _RELEASING and self._copies[Occasion.RELEASE]:
            with ProcessMemory(tid) as memory:
                parts = [range(*each) for each in released_ranges(memory, call)]
            self._on_release(supervisor, watch, tid, parts)
        if call.number in MAPPING or (call.number in READING and self._plan.words):
            self.after_call(
                supervisor, process, tid, partial(self._on_read, supervisor, watch, tid, call)
            )
        elif call.number in SENDING and (
            then := self._sent.handle(
                supervisor, process, tid, call, partial(self._on_sent, watch, tid)
            )
        ):
            self.after_call(supervisor, process, tid, then)

    def capture_all(self, supervisor: Supervisor, moment: str) -> bool:
        def look_at_all() -> bool:
            running = [each for each in supervisor.processes.values() if each.threads]
            running = [each for each in running if not self._watch(each).has_ended]
            for process in running:
                self._look_at(supervisor, process, None, moment)
            return bool(running)

        with suppress(ProcessLookupError):
            return supervisor.call(look_at_all)
        return False

    def before_exec(self, supervisor: Supervisor, process: Process, tid: int) -> None:
        if process.has_executed:
            self._look_at(supervisor, process, tid, "exit")
        elif not process.borrows_memory:
            self._on_release(supervisor, self._watch(process), tid, [range(1 << 62)])

    def on_exit(self, supervisor: Supervisor, process: Process, tid: int) -> None:
        watch, is_last = self._watch(process), process.threads <= {tid}
        if not watch.has_ended and (is_last or ptrace.get_register(tid, "orig_rax") != Call.EXIT):
            watch.has_ended = True
            self.captured_at_exit.add(process.pid)
            with self.clock_stopped():
                self._look_at(supervisor, process, tid, "exit")
        watch.forget_thread(tid)
        watch.close()

    def _look_at(
        self, supervisor: Supervisor, process: Process, tid: int | None, moment: str
    ) -> None:
        if due := [copy for copy in self._copies[Occasion.MOMENT] if copy.moment == moment]:
            with self.reading(process):
                if stopped := supervisor.freeze(process, tid):
                    self.sightings += self._sight(self._watch(process), tid or stopped[0], due)

    def _sight(self, watch: ProcessWatch, tid: int, copies: Iterable[Copy]) -> list[Sighting]:
        """Return a sighting of each of these copies that is in its place now."""
        seen = []
        for copy in copies:
            data = watch.memory(tid).read(copy.span.start - copy.margin, len(copy.content))
            is_same = data[copy.margin :].startswith(copy.data)
            if not (is_same or (copy.varies and any(data))):
                continue
            sighting = Sighting(copy, watch.process.lineage, None, None, reasons.OVER_BUDGET)
            if word := self._word_of.get(copy):
                write = watch.last_write(tid, word)
                sighting = (
                    replace(sighting, unexplained=write)
                    if isinstance(write, str)
                    else Sighting(copy, sighting.lineage, write.writer, write.freer)
                )
            seen.append(sighting if is_same else replace(sighting, other_bytes=data))
        return seen

    def _on_read(
        self,
        supervisor: Supervisor,
        watch: ProcessWatch,
        tid: int,
        call: ptrace.SystemCall,
        result: int | None,
    ) -> None:
        if result is None or result < 0:
            return
        if call.number in MAPPING:
            watch.forget_layout()
            watch.update(tid)
        if watch.is_armed:
            watch.on_kernel_write(supervisor, tid, filled_by(watch.memory(tid), call, result))

    def _on_sent(self, watch: ProcessWatch, tid: int, copies: Sequence[Copy]) -> None:
        if len(self.sightings) >= MAX_SIGHTINGS:
            return
        lineage = watch.process.lineage
        if self.microns.name_of(watch.process, tid):
            self.sightings += [Sighting(c, lineage, None, None, reasons.BY_MICRON) for c in copies]
        else:
            writer = watch.snapshot(tid)
            self.sightings += [Sighting(copy, lineage, writer) for copy in copies]

    def _on_release(
        self, supervisor: Supervisor, watch: ProcessWatch, tid: int, parts: Sequence[range]
    ) -> None:
        due = [c for c in self._copies[Occasion.RELEASE] if any(c.middle in each for each in parts)]
        if due and len(self.sightings) < MAX_SIGHTINGS:
            supervisor.freeze(watch.process, tid)
            if seen := self._sight(watch, tid, due):
                call = watch.snapshot(tid)
                self.sightings += [replace(each, freer=each.freer or call) for each in seen]

    def _on_block(
        self, watch: ProcessWatch, tid: int, function: str, block: range
    ) -> Callable[[range], None] | None:
        """Look into a block that is about to be freed. Return what takes the part that is."""
        first, last = (bisect_left(self._middles, at) for at in (block.start, block.stop))
        inside = self._in_blocks[first:last]
        if self._plan.words:
            inside = [copy for copy in inside if copy.occasion is Occasion.FREE]
        if not inside or not (seen := self._sight(watch, tid, inside)):
            return None
        whole = [each.copy for each in seen if not each.other_bytes]
        found = [
            each
            for each in seen
            if each.copy.occasion is Occasion.FREE
            and each.copy.span[-1] in block
            and not any(each.copy.is_part_of(other) for other in whole)
            and (each.writer or not each.other_bytes)
        ]
        freer = watch.snapshot(tid, 0) if found and len(self.sightings) < MAX_SIGHTINGS else None

        def freed(part: range) -> None:
            for copy in () if self._plan.words else whole:
                copy.freers |= {function} if copy.middle in part else set()
            if freer:
                self.sightings += [replace(s, freer=freer) for s in found if s.copy.middle in part]

        return freed
