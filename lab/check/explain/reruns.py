"""Reruns the program until each copy has its writer, or the limits are reached."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache

from pudica.lab.check.capture.given import GivenFiles
from pudica.lab.check.capture.labels import Labeller
from pudica.lab.check.explain import allocator, reasons
from pudica.lab.check.explain.copies import Copy, Occasion
from pudica.lab.check.explain.lookout import Assignment, Lookout, may_be_freed
from pudica.lab.check.explain.recognising import confirmed
from pudica.lab.check.explain.sightings import Explanation, Sighting, explanations, in_own_process
from pudica.lab.check.explain.words import WatchedWord, take_batch, words_for
from pudica.lab.check.life.session import Failure, Session
from pudica.lab.check.runs import CheckInputs
from pudica.lab.check.searches import Searches
from pudica.targets.tracing.supervisor import Lineage
from pudica.targets.unwinding.unwinder import Unwinder

MAX_RERUNS, MAX_FRUITLESS, LEAST_SECONDS = 64, 3, 120


@dataclass(frozen=True)
class Original:
    """The run that is to be explained, and how to repeat it."""

    inputs: CheckInputs
    searches: Searches
    start_afresh: Callable[[], None]
    is_hooked: bool = False  # whether it had the hook of --frees


class Reruns:
    """The reruns for one run's copies. `explained` has an entry for each finding of a copy."""

    def __init__(self, original: Original, copies: Sequence[Copy], unwinder: Unwinder) -> None:
        self.count = 0
        self.explained = {copy: _for_all(copy, reasons.OVER_BUDGET) for copy in copies}
        self.programs: set[str] = set()  # of the processes that the stacks are from
        self._original, self._copies, self._unwinder = original, copies, unwinder
        self._is_eager = False
        self._deadline = time.monotonic() + max(LEAST_SECONDS, 2 * original.inputs.scenario.seconds)
        self._holders: dict[object, set[Lineage | None]] = defaultdict(set)
        for copy in copies:
            self._holders[copy.moment, copy.span].add(copy.lineage)

    def run(self) -> None:
        """Make the reruns."""
        waiting, fruitless = deque(self._survey()), 0
        while waiting and self.count < MAX_RERUNS and time.monotonic() < self._deadline:
            if fruitless >= MAX_FRUITLESS:
                return
            batch = take_batch(waiting)
            copies = [copy for word in batch for copy in word.copies]
            is_eager = self._is_eager or any(map(self._was_missed, copies))
            known = sum(map(self._has_writer, copies))
            self._rerun(Assignment(copies, self._deadline, batch, is_eager))
            fruitless = 0 if sum(map(self._has_writer, copies)) > known else fruitless + 1
            for word in batch:
                word.copies = [*filter(self._deserves_retry, word.copies)]
                if word.copies and not word.is_retry:
                    # Behind the words that are likely to succeed, and ahead of the long shots.
                    likely = sum(each.value is not None for each in waiting)
                    at = len(waiting) if word.value is None else likely
                    waiting.insert(at, replace(word, is_retry=True))

    def _survey(self) -> list[WatchedWord]:
        """Learn which copies come again, and what frees them. Return the words to watch."""
        seen, has_opened_key = self._rerun(Assignment(self._copies, self._deadline))
        if not has_opened_key:
            self._is_eager = True
            if any(map(may_be_freed, self._copies)):
                seen |= self._rerun(Assignment(self._copies, self._deadline, is_eager=True))[0]
        in_memory = [copy for copy in self._copies if copy.occasion is not Occasion.SEND]
        for copy in in_memory:
            copy.varies = copy not in seen
            if copy.varies and may_be_freed(copy):
                copy.freers = {allocator.FREE, allocator.REALLOC}
        return words_for(sorted(in_memory, key=lambda copy: copy.varies))

    def _has_writer(self, copy: Copy) -> bool:
        return all(each.written_by for each in self.explained[copy])

    def _was_missed(self, copy: Copy) -> bool:
        """Whether it may have been written before any key file was opened."""
        return any(each.unexplained == reasons.NOT_WRITTEN for each in self.explained[copy])

    def _deserves_retry(self, copy: Copy) -> bool:
        why = {each.unexplained for each in self.explained[copy]}
        by_chance = bool(why & {reasons.NOT_REPEATED, reasons.CONTESTED})
        return by_chance or (self._was_missed(copy) and not self._is_eager)

    def _rerun(self, assignment: Assignment) -> tuple[set[Copy], bool]:
        """Return the copies that were seen, and whether a key file was opened."""
        original, inputs = self._original, self._original.inputs
        self.count += 1
        left = sum(len(copy.ids) for copy in self._copies if not self._has_writer(copy))
        inputs.progress(f"explaining: rerun {self.count}, with {left} left")
        original.start_afresh()
        for name, text in inputs.scenario.files.items():
            (inputs.work / name).write_text(inputs.places.fill(text), "utf-8")
        given = GivenFiles(inputs.key_files, (inputs.work / name for name in inputs.scenario.files))
        labeller = Labeller(inputs.places, inputs.keys)
        lookout = Lookout(
            original.searches, given, labeller, self._unwinder, assignment, original.is_hooked
        )
        session = Session(inputs.scenario, inputs.places, lookout, lambda _: None)
        has_failed = False
        with closing(given), closing(lookout):
            try:
                given.note()
                session.set_up()
                given.note()
                with inputs.stdin.opened() as stdin:
                    session.run(stdin)
            except Failure:
                has_failed = True
        sightings = confirmed(lookout.sightings, inputs, session)
        with ThreadPoolExecutor(1) as pool:  # for the unwinder
            seen = pool.submit(self._conclude, assignment.copies, sightings, has_failed).result()
        return seen, bool(lookout.opened_keys)

    def _conclude(
        self, copies: Sequence[Copy], sightings: Sequence[Sighting], has_failed: bool
    ) -> set[Copy]:
        by_copy, unwind = defaultdict(list), cache(self._unwinder.stack)
        for each in sightings:
            by_copy[each.copy].append(each)
            self.programs |= {stack.layout.program for stack in (each.writer, each.freer) if stack}
        for copy in copies:
            own = in_own_process(copy, by_copy[copy], self._holders[copy.moment, copy.span])
            why = reasons.NOT_SENT if copy.occasion is Occasion.SEND else reasons.NOT_REPEATED
            why = reasons.RERUN_FAILED if has_failed else why
            new = explanations(copy, own, unwind) if own else _for_all(copy, why)
            if copy.occasion is Occasion.FREE:  # its free is known from the survey
                old = self.explained[copy]
                pairs = zip(new, old, strict=True)
                new = [replace(a, freed_by=a.freed_by or b.freed_by) for a, b in pairs]
            self.explained[copy] = new
        return {copy for copy in copies if by_copy[copy]}


def _for_all(copy: Copy, reason: str) -> list[Explanation]:
    return [Explanation(unexplained=reason)] * len(copy.ids)
