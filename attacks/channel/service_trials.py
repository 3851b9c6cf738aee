"""The trials on `pudica serve --micron`, whose front and key process were split by hand."""

import mmap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from pudica.attacks.base import Checked, Scene
from pudica.attacks.channel.hostile_system import EarlyAnswerError, Message, Relay
from pudica.attacks.channel.lies import (
    LIES_TO_THE_KEYS_HOLDER,
    NO_RANDOMNESS,
    Forger,
    Lie,
    lie_about_a_mapping,
    lies_about_a_lane,
)
from pudica.attacks.channel.tamperings import (
    CUT,
    DROP,
    FORGE,
    REORDER,
    REPLAY,
    SPOOF,
    SUBSTITUTES,
    Loot,
    Outcomes,
    carry_on,
)
from pudica.targets.micron.service import FIRST_LANE_FD, End, Interference, MicronService
from pudica.validators.errors import PudicaError

SHORT_PATIENCE = 0.1
FOR_SECRETS = 0x10 | mmap.MAP_SHARED  # with MAP_FIXED
NOUNS = {End.KEY_PROCESS: "a call", End.FRONT: "an answer"}  # by receiver
LIES_TO_BOTH = [
    *lies_about_a_lane(lambda a: a["rdi"] == FIRST_LANE_FD),
    lie_about_a_mapping(lambda a: a["r10"] & FOR_SECRETS == FOR_SECRETS),
]


@dataclass(frozen=True)
class Transcript:
    """The messages of a session whose channel was left alone, kept to be played into others."""

    start_up: list[Message]
    last_round: dict[End, bytes]  # on lane 0, by sender


class ServiceTrials:
    """Tries each tampering on a fresh micron."""

    def __init__(self, scene: Scene, outcomes: Outcomes) -> None:
        self._scene, self._service = scene, scene.service_as(MicronService)
        self._outcomes = outcomes

    def run(self) -> Iterator[Checked]:
        """Make every trial."""
        earlier = self.record(Interference(forgers={end: Forger(NO_RANDOMNESS) for end in End}))
        strangers = self.record(Interference(strangers=frozenset(End)))
        for receiver in End:
            for number in range(len(SUBSTITUTES)):
                yield self.substitute(receiver, number, earlier, strangers)
            yield self.overtake(receiver)
            yield self.drop(receiver)
            yield self.hang_up(receiver)
            yield self.replay_start_up(receiver, earlier, REPLAY, "an earlier")
            yield self.replay_start_up(receiver, strangers, SPOOF, "a stranger's")
            for lie in LIES_TO_BOTH:
                yield self.lie(receiver, lie)
        for lie in LIES_TO_THE_KEYS_HOLDER:
            yield self.lie(End.KEY_PROCESS, lie)

    @contextmanager
    def _micron(self, interference: Interference) -> Iterator[Relay]:
        with self._service.intercepted(interference) as micron, ExitStack() as stack:
            yield (relay := Relay(micron, self._service.keys, self._scene.load, stack))
        heard = ((f"{sender.title} on lane {lane}", data) for sender, lane, data in relay.heard)
        self._outcomes.hear(heard, relay.results)

    def _checked(self, aim: str, what: str, relay: Relay, lapse: str) -> Checked:
        return self._outcomes.checked(aim, what, lapse, relay.explanation())

    def record(self, interference: Interference) -> Transcript:
        """Return the transcript of a start-up and two rounds, with every message passed on."""
        with self._micron(interference) as relay:
            relay.start_up()
            start_up = list(relay.heard)
            for _ in range(2):
                self._outcomes.require_right(relay.play_fair())
            return Transcript(start_up, _last_on_lane_0(relay))

    def substitute(
        self, receiver: End, number: int, earlier: Transcript, strangers: Transcript
    ) -> Checked:
        """Give the receiver `SUBSTITUTES[number]` in place of the message due on lane 0."""
        (aim, how, choose), sender = SUBSTITUTES[number], receiver.other
        with self._micron(Interference()) as relay:
            relay.start_up()
            self._outcomes.require_right(relay.play_fair())
            previous = _last_on_lane_0(relay)[sender]
            due, other_lane = _intercept(relay, receiver)[:2]
            opposite = _last_on_lane_0(relay)[receiver]
            recorded = earlier.last_round[sender], strangers.last_round[sender]
            somewhere = self._scene.randomness.randrange(len(due))
            loot = Loot(due, other_lane, previous, opposite, *recorded, somewhere)
            relay.give(receiver, 0, choose(loot))
            return self._checked(aim, f"{NOUNS[receiver]} was {how}", relay, relay.await_stop())

    def overtake(self, receiver: End) -> Checked:
        """Give the receiver the second of two messages that are due on lane 0."""
        with self._micron(Interference()) as relay:
            relay.start_up()
            first, second = relay.ask(), relay.ask_again()
            if receiver is End.FRONT:
                for calls in (first, second):
                    relay.give_all(End.KEY_PROCESS, calls)
                    second = relay.take_all(End.KEY_PROCESS)
            relay.give(receiver, 0, second[0])
            what = f"{NOUNS[receiver]} was overtaken by the next on its lane"
            return self._checked(REORDER, what, relay, relay.await_stop())

    def drop(self, receiver: End) -> Checked:
        """Withhold a round's messages from the receiver, and check that the micron stops."""
        with self._micron(Interference(patience=SHORT_PATIENCE)) as relay:
            relay.start_up()
            # On a busy machine, the front's patience may run out before all calls are in.
            with suppress(ConnectionError, EarlyAnswerError):
                _intercept(relay, receiver)
            return self._checked(DROP, f"{NOUNS[receiver]} was dropped", relay, relay.await_stop())

    def hang_up(self, receiver: End) -> Checked:
        """Close a lane on which a message is due, and check that the micron stops."""
        with self._micron(Interference()) as relay:
            relay.start_up()
            _intercept(relay, receiver)
            relay.cut(receiver, 0)
            what = f"a lane was closed before {NOUNS[receiver]}"
            return self._checked(CUT, what, relay, relay.await_stop())

    def replay_start_up(
        self, receiver: End, transcript: Transcript, aim: str, whose: str
    ) -> Checked:
        """Play another session's start-up to the receiver, which gets no randomness.

        The receiver has believed the transcript if it says as much as its counterpart there did.
        """
        forgers = {receiver: Forger(NO_RANDOMNESS)}
        with self._micron(Interference(forgers=forgers)) as relay:
            try:
                for sender, lane, data in transcript.start_up:
                    if sender is receiver:
                        relay.take(receiver, lane)
                    else:
                        relay.give(receiver, lane, data)
                lapse = f"{receiver.title} went along with it"
            except ConnectionError:
                lapse = relay.await_stop(nothing_is_due=False)
            return self._checked(
                aim, f"{whose} session was played to {receiver.title}", relay, lapse
            )

    def lie(self, end: End, lie: Lie) -> Checked:
        """Forge a system call's result for one end, and check that the micron stops."""
        forger, lapse = Forger(lie), ""
        with self._micron(Interference(forgers={end: forger})) as relay:
            with suppress(ConnectionError):
                relay.start_up()
                lapse = carry_on(relay.play_fair, forger)
            lapse = lapse or relay.await_stop(nothing_is_due=False)
            if not forger.has_lied:
                raise PudicaError(f"{end.title} could not be told that {lie.what}")
            return self._checked(FORGE, f"{end.title} was told that {lie.what}", relay, lapse)


def _last_on_lane_0(relay: Relay) -> dict[End, bytes]:
    return {sender: data for sender, lane, data in relay.heard if lane == 0}


def _intercept(relay: Relay, receiver: End) -> list[bytes]:
    """Begin a round, and return its messages to `receiver` instead of passing them on."""
    calls = relay.ask()
    if receiver is End.KEY_PROCESS:
        return calls
    relay.give_all(End.KEY_PROCESS, calls)
    return relay.take_all(End.KEY_PROCESS)
