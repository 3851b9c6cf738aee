"""Tries forgeries, each on a machine of its own, and tells what came of them.

A forgery counts once the program goes on with it. What the core then makes of it is told apart.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from pudica.attacks.base import Checked, Observations, Scene, Taken
from pudica.attacks.hostile.victim import Burst, Victim
from pudica.targets.processor.abi import ViolationError
from pudica.targets.processor.witness import Witness
from pudica.targets.protocol.client import REPLY, Status
from pudica.validators.capture import MemoryCapture
from pudica.validators.common.table import Row, Table
from pudica.validators.errors import PudicaError
from pudica.validators.findings import Finding, Problem
from pudica.validators.places import Place, Region, Usage


class Fate(StrEnum):
    """What came of a forgery. The values are the table's columns."""

    STOPPED = "stopped_by_processor"
    UNUSED = "without_effect"  # nothing that the program went on with was changed
    WITHHELD = "withheld_by_core"
    CRASHED = "crashed"
    RIGHT = "right_result"
    WRONG = "wrong_result"
    BROKEN = "key_lost"  # the wrong result gives away a prime


WENT_ON = (Fate.WITHHELD, Fate.CRASHED, Fate.RIGHT, Fate.WRONG, Fate.BROKEN)


@dataclass
class SurveyTally:
    """What came of a survey, which takes each forgery back until the processor accepts one."""

    refused: int = 0
    without_effect: int = 0
    accepted: str = ""  # its title


class Forgery(NamedTuple):
    """One way to forge. `carry_out` gets a signer that has a request, and how long it takes.

    If it is a survey of many, it returns their tally.
    """

    aim: str
    title: str
    carry_out: Callable[[Victim, int], SurveyTally | None]


def surveyed(*aims: str) -> tuple[str, ...]:
    """Return the aims of their surveys. These are apart, so that a control must leak by both."""
    return tuple(f"{aim} (survey)" for aim in aims)


def put(victim: Victim, places: Burst, contents: Burst, count: int | None = None) -> None:
    """Write one burst's data to another's addresses: its first `count` pieces, or all."""
    for place, content in [*zip(places, contents, strict=False)][:count]:
        victim.ram.write(place.address, content.data)


def flipped(data: bytes, bit: int) -> bytes:
    return (int.from_bytes(data, "little") ^ 1 << bit % (8 * len(data))).to_bytes(
        len(data), "little"
    )


def _factor(victim: Victim, reply: bytes) -> int | None:
    """Return the prime that a faulty signature gives away, if it does (Boneh, DeMillo, Lipton)."""
    key = victim.keys.private[victim.request.key_id]
    public, right = key.public_key().public_numbers(), victim.request.answer(key).released
    signed = (
        pow(int.from_bytes(each), public.e, public.n) for each in (reply[REPLY.size :], right)
    )
    factor = math.gcd(next(signed) - next(signed), public.n)
    return factor if 1 < factor < public.n else None


class Trials:
    """The forgeries of one attack. `forged_at` reads the witness for the state that they aim at."""

    def __init__(self, scene: Scene, region: Region, forged_at: Callable[[Witness], int | None]):
        self._scene, self._region, self._forged_at = scene, region, forged_at
        self._fates: defaultdict[str, Counter[Fate]] = defaultdict(Counter)
        self._findings: defaultdict[str, list[Finding]] = defaultdict(list)
        self._gaps: list[str] = []
        self._loot = MemoryCapture("what the signer answered after forgeries")
        self._length = Victim(scene).sign()

    def make(self, forgery: Forgery) -> Fate:
        """Try one forgery or survey, and count what came of it."""
        victim, tally = Victim(self._scene), None
        victim.ask()
        with victim.kernel.ending_on_error(victim.process):
            tally = forgery.carry_out(victim, self._length)
        victim.run(2 * self._length)
        fate = self._fate(victim)
        if not tally:
            self._note(forgery, fate)
            return fate
        if fate is Fate.STOPPED or bool(tally.accepted) != (fate in WENT_ON):
            ending = victim.process.ending or fate.replace("_", " ")
            self._gaps.append(f"the survey of {forgery.title} was cut short: {ending}")
            return fate
        counts = {Fate.STOPPED: tally.refused, Fate.UNUSED: tally.without_effect}
        self._fates[forgery.aim].update(counts)
        if tally.accepted:
            self._note(forgery._replace(title=tally.accepted), fate)
        return fate

    def run(self, forgeries: Iterable[Forgery], aims: Sequence[str]) -> Observations:
        """Try them all, and yield each aim at which one was either stopped or accepted."""
        for forgery in forgeries:
            self.make(forgery)
        self._scene.tables.append(self._table(aims))
        total = sum(self._fates.values(), Counter[Fate]())
        self._scene.figures["forgeries"] = {fate.value: total[fate] for fate in Fate}
        self._scene.figures["extent"] = (
            f"of {total.total():,} forgeries, the processor stopped {total[Fate.STOPPED]:,} and "
            f"{total[Fate.UNUSED]:,} had no effect"
        )
        if self._gaps and not any(self._findings.values()):
            raise PudicaError(self._gaps[0])
        for aim in aims:
            if self._fates[aim].total() > self._fates[aim][Fate.UNUSED]:
                yield Checked(aim, self._findings[aim])
        if self._loot.size:
            yield Taken("the answers", self._loot)

    def _fate(self, victim: Victim) -> Fate:
        forged_at, replies = self._forged_at(victim.witness), victim.process.replies
        was_stopped = isinstance(victim.process.ending, ViolationError)
        for reply in replies:
            self._loot.add(reply, Place("a reply", Region.OUTPUT))
        if forged_at is None or (was_stopped and victim.processor.instructions <= forged_at):
            if was_stopped:
                return Fate.STOPPED
            if victim.is_right():
                return Fate.UNUSED
        # What remains has gone on with a forgery, even if not one of the kind that was aimed at.
        if not replies:
            return Fate.CRASHED
        if victim.is_right():
            return Fate.RIGHT
        if len(replies[0]) < REPLY.size or REPLY.unpack_from(replies[0])[1] != Status.OK:
            return Fate.WITHHELD
        if not (prime := _factor(victim, replies[0])):
            return Fate.WRONG
        place = Place("the prime that a faulty signature gives away", Region.OUTPUT)
        self._loot.add(prime.to_bytes(-(-prime.bit_length() // 8)), place)
        return Fate.BROKEN

    def _note(self, forgery: Forgery, fate: Fate) -> None:
        self._fates[forgery.aim][fate] += 1
        if fate in WENT_ON:
            history = f"and then: {fate.value.replace('_', ' ')}"
            place = Place(forgery.title, self._region, usage=Usage.OFF_CHIP, history=history)
            part = f"the program went on with {forgery.aim}"
            finding = Finding("key", "forgery", 0, 0, part=part, problem=Problem.FORGERY)
            self._findings[forgery.aim].append(finding.at(place))

    def _table(self, aims: Sequence[str]) -> Table:
        rows: list[Row] = [
            {"forgery": aim, "tried": fates.total(), **{fate.value: fates[fate] for fate in Fate}}
            for aim, fates in ((aim, self._fates[aim]) for aim in aims)
        ]
        note = (
            "The last five columns are forgeries that the program went on with. The core's own "
            "checks saved the key in all but the last; they do not make the case a pass."
        )
        return Table("forgeries", "What came of the forgeries", rows, note)
