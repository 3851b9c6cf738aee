"""A hostile operating system sits between the front and the key process (Panoply II-B).

Each tampering meets a micron of its own, which must stop with an error and act on none of it.

It passes if every dropped, replayed, reordered, spoofed, altered or cut message and every forged
system-call result stops the micron in that way, and the messages show no secret and no result.
It fails on a tampering that is acted on or ends without an error, on key bytes or a result in a
message, and on a wrong result. Its control is the micron on a plain channel, which trusts the
system: it must give way to each kind of tampering, and to listening.
"""

import errno
import mmap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from pudica.attacks.base import Attack, Checked, Observations, Scene, Taken
from pudica.attacks.channel.hostile_system import (
    EarlyAnswerError,
    Forger,
    Lie,
    Message,
    Registers,
    Relay,
)
from pudica.targets.base import Capability
from pudica.targets.micron.service import FIRST_LANE_FD, End, Interference, MicronService
from pudica.targets.process.service import SECRET_FD
from pudica.validators.capture import MemoryCapture
from pudica.validators.errors import PudicaError
from pudica.validators.findings import Finding, Problem
from pudica.validators.places import Place, Region

DROP, REPLAY, REORDER = "a dropped message", "a replayed message", "reordered messages"
SPOOF, ALTER, CUT = "a spoofed message", "an altered message", "a cut message"
FORGE, LISTEN = "a forged system-call result", "the messages' content"
SHORT_PATIENCE, ROUNDS_AFTER_A_LIE = 0.1, 3
READ, MMAP, SENDTO, RECVFROM, PRCTL, SECCOMP, GETRANDOM = 0, 9, 44, 45, 157, 317, 318
SET_DUMPABLE, MAP_FIXED, MSG_OOB, SEED_SIZE = 4, 0x10, 1, 16


class Loot(NamedTuple):
    """What there is to put in the place of the message that is due on lane 0."""

    due: bytes
    other_lane: bytes
    previous: bytes
    opposite: bytes  # the last one that went the other way
    earlier_session: bytes  # at the same point, under the same link key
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
NOUNS = {End.KEY_PROCESS: "a call", End.FRONT: "an answer"}  # by receiver


def _on_lane(arguments: Registers) -> bool:
    return arguments["rdi"] == FIRST_LANE_FD


def _is_for_secrets(arguments: Registers) -> bool:
    return arguments["r10"] & (MAP_FIXED | mmap.MAP_SHARED) == MAP_FIXED | mmap.MAP_SHARED


# On a lane, the third message is the first after start-up.
LIES_TO_BOTH = [
    Lie("recv overran its buffer", RECVFROM, lambda a: a["rdx"] + 1, _on_lane, 3),
    Lie("recv gave what it had not", RECVFROM, lambda a: a["rdx"], _on_lane, 3, {"r10": MSG_OOB}),
    Lie("recv failed as it cannot", RECVFROM, lambda _: -errno.ECHILD, _on_lane, 3),
    Lie("send sent more than all", SENDTO, lambda a: a["rdx"] + 1, _on_lane, 3),
    Lie("mmap chose the stack", MMAP, lambda a: a["rsp"] & -mmap.PAGESIZE, _is_for_secrets),
]
LIES_TO_THE_KEY_PROCESS = [
    Lie("read overran the master key", READ, lambda _: 4096, lambda a: a["rdi"] == SECRET_FD),
    Lie("getrandom fell short", GETRANDOM, lambda _: 1, lambda a: a["rsi"] == SEED_SIZE),
    Lie("seccomp worked, undone", SECCOMP, lambda _: 0, spoil={"rdi": -1}),
    Lie(
        "prctl forbade dumps, undone",
        PRCTL,
        lambda _: 0,
        lambda a: a["rdi"] == SET_DUMPABLE,
        spoil={"rdi": -1},
    ),
]
# No check can tell, so sessions have to be fresh in spite of it.
NO_RANDOMNESS = Lie(
    "no randomness", GETRANDOM, lambda a: a["rsi"], occurrence=None, spoil={"rsi": 0}
)


@dataclass(frozen=True)
class Transcript:
    """The messages of a session whose channel was left alone, kept to be played into others."""

    start_up: list[Message]
    last_round: dict[End, bytes]  # on lane 0, by sender


class ChannelTrials:
    """Tries each tampering on a fresh micron, and keeps the outcomes and the messages heard."""

    def __init__(self, scene: Scene) -> None:
        self.heard = MemoryCapture("the channel's messages")
        self.overheard = False
        self.log: list[dict[str, object]] = []
        self._scene, self._service = scene, scene.service_as(MicronService)

    @contextmanager
    def _micron(self, interference: Interference) -> Iterator[Relay]:
        with self._service.intercepted(interference) as micron, ExitStack() as stack:
            yield (relay := Relay(micron, self._service.keys, self._scene.load, stack))
        for sender, lane, data in relay.heard:
            self.heard.add(
                data, Place(f"a message from {sender.title} on lane {lane}", Region.OUTPUT)
            )
            self.overheard |= any(result[-16:] in data for result in relay.results)

    def _play_fair(self, relay: Relay) -> None:
        if not relay.play_fair():
            self._scene.load.wrong += 1
            raise PudicaError("a result was wrong without any tampering")

    def _checked(self, aim: str, what: str, relay: Relay, lapse: str) -> Checked:
        self.log.append(
            {"tampering": what, "stopped": not lapse, "outcome": lapse or relay.explanation()}
        )
        finding = Finding("key", "", 0, 0, lapse, part=what, problem=Problem.FORGERY)
        return Checked(aim, [finding] if lapse else [])

    def record(self, interference: Interference) -> Transcript:
        """Return the transcript of a start-up and two rounds, with every message passed on."""
        with self._micron(interference) as relay:
            relay.start_up()
            start_up = list(relay.heard)
            for _ in range(2):
                self._play_fair(relay)
            return Transcript(start_up, _last_on_lane_0(relay))

    def substitute(
        self, receiver: End, number: int, earlier: Transcript, strangers: Transcript
    ) -> Checked:
        """Give the receiver `SUBSTITUTES[number]` in place of the message due on lane 0."""
        (aim, how, choose), sender = SUBSTITUTES[number], receiver.other
        with self._micron(Interference()) as relay:
            relay.start_up()
            self._play_fair(relay)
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
                lapse = _carry_on(relay, forger)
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


def _carry_on(relay: Relay, forger: Forger) -> str:
    """Play fair rounds until one follows the lie, and return what the micron did wrong.

    A round takes every thread, so one that follows the lie shows that it was believed.
    """
    for _ in range(ROUNDS_AFTER_A_LIE):
        had_lied = forger.has_lied
        if not relay.play_fair():
            return "a client got a wrong answer"
        if had_lied:
            break
    return "it went on serving"


class Channel(Attack):
    """Tampers with the messages and system calls of both ends, and listens to all that crosses."""

    name = "channel"
    order = 35
    needs = frozenset({Capability.CHANNEL})
    aims = proofs = (DROP, REPLAY, REORDER, SPOOF, ALTER, CUT, FORGE, LISTEN)
    limits = "messages and results only: the kernel can still read both processes, or stop them"
    needs_clients = False

    def run(self, scene: Scene) -> Observations:
        trials = ChannelTrials(scene)
        scene.figures["tamperings"] = trials.log
        earlier = trials.record(Interference(forgers={end: Forger(NO_RANDOMNESS) for end in End}))
        strangers = trials.record(Interference(strangers=frozenset(End)))
        for receiver in End:
            for number in range(len(SUBSTITUTES)):
                yield trials.substitute(receiver, number, earlier, strangers)
            yield trials.overtake(receiver)
            yield trials.drop(receiver)
            yield trials.hang_up(receiver)
            yield trials.replay_start_up(receiver, earlier, REPLAY, "an earlier")
            yield trials.replay_start_up(receiver, strangers, SPOOF, "a stranger's")
            for lie in LIES_TO_BOTH:
                yield trials.lie(receiver, lie)
        for lie in LIES_TO_THE_KEY_PROCESS:
            yield trials.lie(End.KEY_PROCESS, lie)
        scene.figures["extent"] = f"each of {len(trials.log)} tamperings stopped it"

        what, where = "a result crossed in the clear", "the channel"
        clear = Finding("key", "", 0, 0, where, part=what, problem=Problem.CIPHERTEXT)
        yield Checked(LISTEN, [clear] if trials.overheard else [])
        yield Taken(LISTEN, trials.heard)


ATTACK = Channel()
