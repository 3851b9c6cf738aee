"""What both kinds of trial share: the aims, the false messages, and the record of outcomes."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pudica.attacks.base import Checked, Observations, Taken
from pudica.attacks.channel.lies import Forger
from pudica.targets.protocol.traffic import Traffic
from pudica.validators.capture import MemoryCapture
from pudica.validators.errors import PudicaError
from pudica.validators.findings import Finding, Problem
from pudica.validators.places import Place, Region

DROP, REPLAY, REORDER = "a dropped message", "a replayed message", "reordered messages"
SPOOF, ALTER, CUT = "a spoofed message", "an altered message", "a cut message"
FORGE, LISTEN = "a forged system-call result", "the messages' content"
ROUNDS_AFTER_A_LIE = 3


class Loot(NamedTuple):
    """What there is to put in the place of the message that is due on lane 0."""

    due: bytes
    other_lane: bytes
    previous: bytes
    opposite: bytes  # the last one that went the other way
    earlier_session: bytes  # at the same point, with the same keys where the lab can choose them
    strangers: bytes  # at the same point, from the attacker's own micron
    somewhere: int


def _flip(data: bytes, at: int) -> bytes:
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


SUBSTITUTES: list[tuple[str, str, Callable[[Loot], bytes]]] = [
    (REPLAY, "replaced by the one before", lambda loot: loot.previous),
    (REPLAY, "replaced by an earlier session's", lambda loot: loot.earlier_session),
    (REORDER, "overtaken by another lane's", lambda loot: loot.other_lane),
    (SPOOF, "replaced by a stranger's", lambda loot: loot.strangers),
    (SPOOF, "replaced by the receiver's own message", lambda loot: loot.opposite),
    (ALTER, "changed in one bit", lambda loot: _flip(loot.due, loot.somewhere)),
    (ALTER, "changed in its last byte", lambda loot: _flip(loot.due, len(loot.due) - 1)),
    (ALTER, "made longer", lambda loot: loot.due + b"\0"),
    (CUT, "cut short", lambda loot: loot.due[:-1]),
]


class Outcomes:
    """How each tampering ended, and all messages that were heard."""

    def __init__(self, load: Traffic) -> None:
        self.log: list[dict[str, object]] = []
        self._load, self._overheard = load, False
        self._heard = MemoryCapture("the channel's messages")

    def hear(self, messages: Iterable[tuple[str, bytes]], results: Sequence[bytes]) -> None:
        """Keep a session's messages, each with its origin, and look for its results in them."""
        for origin, data in messages:
            self._heard.add(data, Place(f"a message from {origin}", Region.OUTPUT))
            self._overheard |= any(result[-16:] in data for result in results)

    def require_right(self, is_right: bool) -> None:
        """Raise unless a round that was left alone had the right results."""
        if not is_right:
            self._load.wrong += 1
            raise PudicaError("a result was wrong without any tampering")

    def checked(self, aim: str, what: str, lapse: str, explanation: str) -> Checked:
        """Log a tampering. The `lapse` is what the target did instead of stopping, if anything."""
        self.log.append({"tampering": what, "stopped": not lapse, "outcome": lapse or explanation})
        finding = Finding("key", "", 0, 0, lapse, part=what, problem=Problem.FORGERY)
        return Checked(aim, [finding] if lapse else [])

    def all_stopped(self) -> bool:
        """Whether every tampering so far has stopped the target."""
        return all(each["stopped"] for each in self.log)

    def of_listening(self) -> Observations:
        """Yield whether a result was heard, and the messages, to be searched for the keys."""
        what, where = "a result crossed in the clear", "the channel"
        clear = Finding("key", "", 0, 0, where, part=what, problem=Problem.CIPHERTEXT)
        yield Checked(LISTEN, [clear] if self._overheard else [])
        yield Taken(LISTEN, self._heard)


def carry_on(play_fair: Callable[[], bool], forger: Forger) -> str:
    """Play fair rounds until one follows the lie, and return what the micron did wrong.

    A round takes every thread, so one that follows the lie shows that it was believed.
    """
    for _ in range(ROUNDS_AFTER_A_LIE):
        had_lied = forger.has_lied
        if not play_fair():
            return "a client got a wrong answer"
        if had_lied:
            break
    return "it went on serving"
