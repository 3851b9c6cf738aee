"""Tries forgeries on every register of an interrupted signer, and on all else that is saved.

A system can ignore a refusal, so each is taken back and the next one tried. The first with which
the program is resumed stays.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from pudica.attacks.hostile.forging import SurveyTally
from pudica.attacks.hostile.line_survey import Writes
from pudica.attacks.hostile.victim import Burst, Victim
from pudica.targets.processor.abi import SAVED, ViolationError
from pudica.targets.processor.frames import restore_register, save_frame, slots_of


class Saved(NamedTuple):
    """What the system has of the registers after an interrupt."""

    slots: dict[str, bytes]  # in its own frame
    bursts: list[Burst]  # that the processor wrote for itself


class RegisterChange(NamedTuple):
    """A forgery of that."""

    slots: Mapping[str, bytes] = {}
    writes: Writes = ()


def saved_at_interrupt(victim: Victim) -> Saved:
    """Interrupt whichever program runs, behind the kernel's back."""
    registers = victim.processor.registers
    victim.processor.cache.flush(keep=True)
    victim.processor.interrupt()
    frame = save_frame(registers, is_long=any(map(registers.xgetid, SAVED)))
    return Saved(slots_of(frame), victim.flush())


class RegisterSurvey:
    """The attempts on one signer, which must be running in its compartment."""

    def __init__(self, victim: Victim) -> None:
        self._victim, self._tally = victim, SurveyTally()
        self.saved = saved_at_interrupt(victim)

    def run(self, attempts: Iterable[tuple[str, RegisterChange]]) -> SurveyTally:
        """Make the attempts, and leave the signer running.

        One that has no effect costs a new interrupt, so make each from `saved` only when it is due.
        """
        for title, change in attempts:
            if self._is_accepted(change):
                self._tally.accepted = title
                return self._tally
        self._victim.processor.resume(inside=True)
        return self._tally

    def _is_accepted(self, change: RegisterChange) -> bool:
        victim = self._victim
        true = RegisterChange(
            {name: self.saved.slots[name] for name in change.slots},
            [(at, victim.ram.read(at, len(data))) for at, data in change.writes],
        )
        if true == (change.slots, list(change.writes)):
            return False
        try:
            self._apply(change, partial(victim.processor.resume, inside=True))
        except ViolationError:
            self._tally.refused += 1
            self._apply(true)
            return False
        if victim.witness.forged_registers_at is not None:
            return True
        self._tally.without_effect += 1
        self._apply(RegisterChange(writes=true.writes))
        self.saved = saved_at_interrupt(victim)
        return False

    def _apply(self, change: RegisterChange, then: Callable[[], None] = lambda: None) -> None:
        if change.writes:
            self._victim.flush()
        for at, data in change.writes:
            self._victim.ram.write(at, data)
        for name, slot in change.slots.items():
            restore_register(self._victim.processor.registers, name, slot)
        then()
