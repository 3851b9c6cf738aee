"""Reads and writes over regions of rising size (the study's figure 5), by native/workloads/sweep.c.

The clock is ours, as that of a protected program may be slow or false.
"""

import random
import socket
import struct
import time
import timeit
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, partial

from pudica.lab.bench.answers import WrongResultError
from pudica.lab.bench.cost.energy import Meter
from pudica.lab.bench.cost.launcher import START_SECONDS, Workload
from pudica.lab.bench.cost.stage import PATIENCE_SECONDS, BenchSide, Stage, connect
from pudica.lab.bench.cost.trials import CostTrial, Sample, settle
from pudica.validators.common.native import native_file
from pudica.validators.common.table import Row

SIZES_KIB = (16, 64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 128 << 10, 256 << 10)
WORD, MULTIPLIER, ALLOCATE = 8, 6364136223846793005, 0
TURN_SECONDS, ROUND_SECONDS = 0.008, 5.5
ROUND_TRIPS = 20  # a turn lasts at least so many, or a slow socket would pass for slow memory
FIRST_ACCESSES, CHECKED_ACCESSES, MOST_ACCESSES = 1024, 1023, 1 << 40
_ORDER, _ANSWER = struct.Struct("<5Q"), struct.Struct("<Q")


class Pattern(IntEnum):
    """The loops of the workload."""

    SEQUENTIAL_READ = 1
    SEQUENTIAL_WRITE = 2
    RANDOM_READ = 3
    RANDOM_WRITE = 4

    @property
    def title(self) -> str:
        return self.name.lower().replace("_", " ")

    @property
    def is_random(self) -> bool:
        return self in (Pattern.RANDOM_READ, Pattern.RANDOM_WRITE)

    @property
    def writes(self) -> bool:
        return self in (Pattern.SEQUENTIAL_WRITE, Pattern.RANDOM_WRITE)


def right_answer(pattern: Pattern, words: int, accesses: int, salt: int) -> int:
    """Return what the loop must give, on a region whose word i is MULTIPLIER * i + salt."""
    if pattern.is_random:
        # A geometric series. The larger modulus keeps the division exact.
        powers = pow(MULTIPLIER, accesses, words * (MULTIPLIER - 1)) - 1
        return salt * (powers // (MULTIPLIER - 1)) % words
    one_pass = MULTIPLIER * words * (words - 1) // 2 + salt * words
    return 0 if pattern.writes else accesses // words * one_pass % 2**64


def _new_salt() -> int:
    return random.getrandbits(64) | 1


def _exchange(link: socket.socket, *order: int) -> int:
    link.sendall(_ORDER.pack(*order))
    with link.makefile("rb") as stream:
        if len(answer := stream.read(_ANSWER.size)) < _ANSWER.size:
            raise ConnectionResetError
    return int(_ANSWER.unpack(answer)[0])


@dataclass(frozen=True)
class Sweeper:
    """A running copy of the workload, with `capacity` words of memory."""

    workload: Workload
    link: socket.socket
    capacity: int

    def run(self, pattern: Pattern, offset: int, words: int, accesses: int, salt: int) -> None:
        """Have it run one loop, and check its answer."""
        try:
            answer = _exchange(self.link, pattern, offset, words, accesses, salt)
        except OSError:
            self.workload.listen(1)
            raise self.workload.failure("stopped answering") from None
        if answer != right_answer(pattern, words, accesses, salt):
            raise WrongResultError(f"a {pattern.title} gave other than what had been written")

    @cached_property
    def round_trip(self) -> float:
        """The least seconds that an order without any work takes."""
        order = partial(self.run, Pattern.RANDOM_READ, 0, self.capacity, 0, 1)
        return min(timeit.repeat(order, number=1, repeat=ROUND_TRIPS))


@dataclass
class _Turn:
    """One side's work for a row. Its fastest turn sizes the next, so that all are equally short."""

    sweeper: Sweeper
    meter: Meter
    pattern: Pattern
    words: int
    seconds: float  # that it aims at
    accesses: int = FIRST_ACCESSES

    def __call__(self) -> Sample:
        while self.accesses < MOST_ACCESSES:
            sample = self._attempt()
            # Never fewer: after a hiccup, the round trip would weigh more on one side.
            self.accesses = max(self.accesses, round(sample.per_second * self.seconds))
            if sample.seconds >= self.seconds / 2:
                return sample._replace(seconds=sample.seconds - self.sweeper.round_trip)
        raise self.sweeper.workload.failure("answers faster than any memory could")

    def _attempt(self) -> Sample:
        pattern, words, run = self.pattern, self.words, self.sweeper.run
        accesses = self.accesses if pattern.is_random else -(-self.accesses // words) * words
        # Another region each time, or the luck of one placement in the caches would stay.
        offset, salt = random.randrange(0, self.sweeper.capacity, words), _new_salt()
        run(Pattern.SEQUENTIAL_WRITE, offset, words, words, salt)
        if pattern.writes:
            salt = _new_salt()
        mark, started = self.meter.mark(), time.perf_counter()
        run(pattern, offset, words, accesses, salt)
        sample = Sample(accesses, time.perf_counter() - started, self.meter.joules_since(mark))
        if pattern.writes:
            run(Pattern.RANDOM_READ, offset, words, CHECKED_ACCESSES, salt)
        return sample


@contextmanager
def _sweeper(stage: Stage, side: BenchSide, capacity: int) -> Iterator[Sweeper]:
    address = stage.new_address(stage.plan.loopback)

    def greet() -> socket.socket | None:
        with ExitStack() as on_error:
            link, salt = on_error.enter_context(connect(address, START_SECONDS)), _new_salt()
            if _exchange(link, ALLOCATE, 0, capacity, 0, salt) != salt:
                return None
            on_error.pop_all()
        return link

    with stage.start(side, [str(native_file("bench-sweep")), address], address) as workload:
        with workload.wait_for(greet) as link:
            link.settimeout(PATIENCE_SECONDS)
            sweeper = Sweeper(workload, link, capacity)
            sweeper.run(Pattern.SEQUENTIAL_WRITE, 0, capacity, capacity, _new_salt())
            yield sweeper
            workload.watch_idle()
        workload.finish()


def sweep_trials(stage: Stage) -> list[CostTrial]:
    """Time every pattern at every size."""
    trials, capacity = [], max(SIZES_KIB) * 1024 // WORD
    with ExitStack() as stack:
        sweepers = {s: stack.enter_context(_sweeper(stage, s, capacity)) for s in stage.sides}
        seconds = max(TURN_SECONDS, *(ROUND_TRIPS * s.round_trip for s in sweepers.values()))
        for pattern in Pattern:
            for kib in SIZES_KIB:
                turns = {
                    side: _Turn(sweeper, stage.meter, pattern, kib * 1024 // WORD, seconds)
                    for side, sweeper in sweepers.items()
                }
                for turn in turns.values():  # to find their length
                    turn()
                key: Row = {"workload": pattern.title, "kib": kib}
                trials.append(CostTrial(key, turns, bytes_each=WORD))
        settle(trials, stage.plan.rounds, ROUND_SECONDS)
    return trials
