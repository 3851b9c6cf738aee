"""The trials on a program that `pudica cc` has split.

Its main process calls the guard, and the guard calls the vault. A trial first has genuine documents
judged. It then tampers while a false one is, whose "no" the system would like to turn into "yes".
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TypeVar

from pudica.attacks.base import Checked, Scene
from pudica.attacks.channel.lies import (
    LIES_TO_MARKED_CODE,
    LIES_TO_THE_KEYS_HOLDER,
    NO_RANDOMNESS,
    Forger,
    Lie,
    lie_about_randomness,
    lies_about_a_lane,
)
from pudica.attacks.channel.split_system import SHORT_TEXT, Link, LinkEnd, Packet, SplitRelay, title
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
from pudica.targets.cc_micron.service import (
    DIRECT,
    GUARD,
    INNER,
    MAIN,
    OUTER,
    VAULT,
    Route,
    SplitService,
    side_of,
)
from pudica.targets.protocol.launch import LINK_KEY_SIZE
from pudica.validators.errors import PudicaError

T = TypeVar("T")

# Only where a message is missing may a time limit be what stops the program.
LONG_PATIENCE, SHORT_PATIENCE = 600.0, 0.2
ATTEMPTS, PAUSE_SECONDS, GRACE_SECONDS = 7, 0.1, 1.0
LONG_TEXT, PARTS = 36000, 4  # the two parts in the middle have the same size
HELLO_SIZE = 36
NOUNS = {LinkEnd.CALLEE: "call", LinkEnd.CALLER: "answer"}  # by receiver
LIES_ABOUT_A_LANE = lies_about_a_lane(lambda a: a["rdx"] > HELLO_SIZE)
SHORT_LINK_KEY = lie_about_randomness(LINK_KEY_SIZE)


class UntriedError(PudicaError):
    """The program did not get as far as the tampering."""


@dataclass(frozen=True)
class SplitTrial:
    """One tampering. `act` does it, and returns what the program did instead of stopping."""

    aim: str
    what: str
    act: Callable[[SplitRelay], str]
    forger: Callable[[], Forger] | None = None
    is_timed: bool = False  # it ends when the program's patience does


class SplitTrials:
    """Tries each tampering on a fresh run of the program."""

    def __init__(self, scene: Scene, outcomes: Outcomes) -> None:
        self._scene, self._service = scene, scene.service_as(SplitService)
        self._outcomes, self._short_patience = outcomes, SHORT_PATIENCE
        self._forger: Forger | None = None  # of the run that is under way

    def run(self) -> Iterator[Checked]:
        """Make every trial."""
        for trial in self.trials():
            lapse, explanation = self._attempt(trial.what, trial.act, trial.forger, trial.is_timed)
            yield self._outcomes.checked(trial.aim, trial.what, lapse, explanation)

    def trials(self) -> Iterator[SplitTrial]:
        """Yield the trials, after the runs whose messages they need."""
        unrandom = partial(Forger, NO_RANDOMNESS)
        earlier, _ = self._attempt("an undisturbed run", self._record, unrandom)
        strangers, _ = self._attempt("a stranger's run", self._record, key=os.urandom(16))
        self._attempt("long messages and a fork", self._rehearse)
        for route, receiver in product((OUTER, INNER), LinkEnd):
            yield from self._on_messages(route, receiver, earlier[route], strangers[route])
            for aim, whose, lane in (
                (REPLAY, "an earlier run's", earlier[route]),
                (REPLAY, "the same run's first", None),
                (SPOOF, "a stranger's", strangers[route]),
            ):
                how = "injected at the door" if receiver is LinkEnd.CALLEE else "played back"
                what = f"{whose} lane was {how} from {_way(route, receiver)}"
                yield SplitTrial(
                    aim, what, partial(self._play_back, route, receiver, lane), unrandom
                )
        yield from self._on_doors()
        what = f"a notice from {_way(OUTER, LinkEnd.CALLER)}, that it is still working, was"
        yield SplitTrial(DROP, f"{what} dropped", partial(self._pass_notice, 0))
        yield SplitTrial(REPLAY, f"{what} repeated", partial(self._pass_notice, 2))
        # The guard is both callee and caller, and each of its lanes is in every round.
        for side, lie in (
            *product((MAIN, GUARD), LIES_ABOUT_A_LANE),
            (MAIN, SHORT_LINK_KEY),
            *product((VAULT,), LIES_TO_THE_KEYS_HOLDER + LIES_TO_MARKED_CODE),
        ):
            what = f"{title(side)} was told that {lie.what}"
            yield SplitTrial(FORGE, what, self._hear_lie, partial(_forger_for, side, lie))

    def _on_messages(
        self, route: Route, receiver: LinkEnd, earlier: Link, strangers: Link
    ) -> Iterator[SplitTrial]:
        message = f"{NOUNS[receiver]} from {_way(route, receiver)}"
        recorded = earlier.last_from(receiver.other), strangers.last_from(receiver.other)
        for aim, how, choose in SUBSTITUTES:
            act = partial(self._substitute, route, receiver, choose, recorded)
            yield SplitTrial(aim, f"the {message} was {how}", act)
        deliver = partial(self._deliver, route, receiver)
        yield SplitTrial(DROP, f"the {message} was dropped", partial(deliver, 1, ()), is_timed=True)
        for aim, how, order in (
            (DROP, "lost a part in the middle", (0, 2, 3)),
            (DROP, "lost its last part", (0, 1, 2)),
            (REORDER, "had two parts swapped", (0, 2, 1, 3)),
        ):
            act = partial(deliver, PARTS, order)
            yield SplitTrial(aim, f"a long {message} {how}", act, is_timed=aim == DROP)
        act = partial(self._hang_up, route, receiver)
        yield SplitTrial(CUT, f"a lane was closed before the {message}", act)

    def _on_doors(self) -> Iterator[SplitTrial]:
        for route in (OUTER, INNER):
            what = f"a new lane from {_way(route, LinkEnd.CALLEE)} was dropped"
            yield SplitTrial(DROP, what, partial(self._drop_lane, route), is_timed=True)
        what = f"the door from {_way(OUTER, LinkEnd.CALLEE)} was closed"
        yield SplitTrial(CUT, what, self._close_door)
        for route, door, where in (
            (OUTER, DIRECT, "into the vault"),
            (INNER, DIRECT, "through the main process's door"),
            (INNER, OUTER, "back into the guard"),
        ):
            what = f"a lane from {_way(route, LinkEnd.CALLEE)} was led {where}"
            yield SplitTrial(REORDER, what, partial(self._mislead, route, door))
        for client, what in enumerate(
            (
                "a forked child's lane was led into its parent's guard",
                "a parent's lane was led into its forked child's guard",
            )
        ):
            yield SplitTrial(REORDER, what, partial(self._mislead_after_fork, client))

    def _attempt(
        self,
        what: str,
        act: Callable[[SplitRelay], T],
        forger: Callable[[], Forger] | None = None,
        is_timed: bool = False,
        key: bytes = b"",
    ) -> tuple[T, str]:
        """Return what `act` does with a fresh run, and the words with which that has stopped.

        A run shows nothing if it stops before the tampering, or for want of memory. That can
        happen on a busy machine, so it is made again, with more patience.
        """
        for attempt in range(ATTEMPTS):
            time.sleep(attempt * PAUSE_SECONDS)
            self._forger = forger() if forger else None
            patience = self._short_patience if is_timed else LONG_PATIENCE
            with self._program(key or self._service.key, patience) as relay:
                # After one finding the verdict is settled, and long silences would add nothing.
                if is_timed and not self._outcomes.all_stopped():
                    relay.seconds_to_stop = patience + GRACE_SECONDS
                with suppress(ConnectionError, UntriedError):
                    result = act(relay)
                    if not relay.lacked_memory():
                        return result, relay.explanation()
                if is_timed and not relay.lacked_memory():
                    self._short_patience *= 2
                cause = relay.explanation() or "the program did not get that far"
        raise PudicaError(f"could not try this: {what} ({cause})")

    @contextmanager
    def _program(self, key: bytes, patience: float) -> Iterator[SplitRelay]:
        forgers = [self._forger] if self._forger else []
        calls = [forger.lie.call for forger in forgers]
        with ExitStack() as stack:
            program = stack.enter_context(self._service.intercepted(key, patience, forgers, calls))
            yield (relay := SplitRelay(program, key, stack))
        self._scene.load.verified += relay.verified
        heard = (
            (_way(link.route, sender.other), packet.data)
            for link, sender in product(relay.links, LinkEnd)
            for packet in link.heard[sender]
        )
        self._outcomes.hear(heard, relay.stamps)

    def _record(self, relay: SplitRelay) -> dict[Route, Link]:
        """Return the first lanes after two rounds, where other runs have a message replaced."""
        for _ in range(2):
            self._outcomes.require_right(relay.play_fair())
        return {route: door.lanes[0] for route, door in relay.doors.items()}

    def _rehearse(self, relay: SplitRelay) -> None:
        """Check that all that is tampered with works if it is left alone."""
        self._outcomes.require_right(relay.serve(0, is_genuine=False, size=LONG_TEXT))
        if len(relay.doors[INNER].lanes[0].heard[LinkEnd.CALLER][1:]) != PARTS:
            raise PudicaError(f"a long call does not have {PARTS} parts")
        relay.fork()
        self._outcomes.require_right(relay.play_fair())

    def _substitute(
        self,
        route: Route,
        receiver: LinkEnd,
        choose: Callable[[Loot], bytes],
        recorded: tuple[bytes, bytes],
        relay: SplitRelay,
    ) -> str:
        self._outcomes.require_right(relay.play_fair())
        lane = relay.doors[route].lanes[0]
        previous = lane.last_from(receiver.other)
        (other_lane,), (due,) = (_intercept(relay, route, receiver, client) for client in (1, 0))
        somewhere = self._scene.randomness.randrange(len(due))
        loot = Loot(due, other_lane, previous, lane.last_from(receiver), *recorded, somewhere)
        lane.give(receiver, choose(loot))
        return relay.await_stop()

    def _deliver(
        self, route: Route, receiver: LinkEnd, count: int, order: Sequence[int], relay: SplitRelay
    ) -> str:
        """Of a message with so many parts, give the receiver those that `order` lists."""
        with _in_time(relay):
            parts = _intercept(relay, route, receiver, 0, count)
        for number in order:
            relay.doors[route].lanes[0].give(receiver, parts[number])
        return relay.await_stop()

    def _hang_up(self, route: Route, receiver: LinkEnd, relay: SplitRelay) -> str:
        self._outcomes.require_right(relay.serve(0))
        _intercept(relay, route, receiver, 0)
        relay.doors[route].lanes[0].close()
        return relay.await_stop()

    def _pass_notice(self, times: int, relay: SplitRelay) -> str:
        """Keep the guard waiting until it sends a notice, and deliver that so many times."""
        self._outcomes.require_right(relay.serve(0))
        outer, inner = (relay.doors[route].lanes[0] for route in (OUTER, INNER))
        outer.hold(LinkEnd.CALLEE).holds_notices = True
        (call,) = _intercept(relay, INNER, LinkEnd.CALLEE, 0)
        notice = relay.take(outer, LinkEnd.CALLEE)
        for packet in [notice] * times + list(outer.held.pop(LinkEnd.CALLEE)):
            outer.give(LinkEnd.CALLER, packet.data)
        inner.give(LinkEnd.CALLEE, call)
        return relay.await_stop(nothing_is_due=False)

    def _play_back(
        self, route: Route, receiver: LinkEnd, recorded: Link | None, relay: SplitRelay
    ) -> str:
        """Be the far end of a new lane, with the hello and first message of a recorded one."""
        self._outcomes.require_right(relay.serve(0))
        door = relay.doors[route]
        hello, *later = (recorded or door.lanes[0]).heard[receiver.other]
        if receiver is LinkEnd.CALLEE:
            lane = relay.lead(relay.link(route, None), door)
        else:
            lane = _new_lane(relay, door, 1)
        relay.take(lane, receiver)
        lane.give(receiver, hello.data)
        if receiver is LinkEnd.CALLER:
            relay.take(lane, receiver)
        for packet in _up_to_first_message(later):
            lane.give(receiver, packet.data)
        return relay.await_stop()

    def _drop_lane(self, route: Route, relay: SplitRelay) -> str:
        with _in_time(relay):
            relay.take(_new_lane(relay, relay.doors[route], 1), LinkEnd.CALLER)
        return relay.await_stop()

    def _close_door(self, relay: SplitRelay) -> str:
        self._outcomes.require_right(relay.serve(0))
        relay.doors[OUTER].close()
        return relay.await_stop()

    def _mislead(self, route: Route, door: Route, relay: SplitRelay) -> str:
        self._outcomes.require_right(relay.serve(0))
        return _lead_astray(relay, _new_lane(relay, relay.doors[route], 1), relay.doors[door])

    def _mislead_after_fork(self, client: int, relay: SplitRelay) -> str:
        """Lead a client's lane into the other's guard. The child has the first client."""
        self._outcomes.require_right(relay.serve(0))
        relay.fork()
        if not relay.copys_door:
            raise PudicaError("the forked child got no copy of the guard")
        doors = relay.copys_door, relay.doors[OUTER]
        return _lead_astray(relay, _new_lane(relay, doors[client], client), doors[1 - client])

    def _hear_lie(self, relay: SplitRelay) -> str:
        assert self._forger
        lapse = ""
        with suppress(ConnectionError, TimeoutError):
            lapse = carry_on(relay.play_fair, self._forger)
        lapse = lapse or relay.await_stop(nothing_is_due=False)
        if not self._forger.has_lied:
            raise UntriedError
        return lapse


def _way(route: Route, receiver: LinkEnd) -> str:
    return f"{title(route[receiver.other])} to {title(route[receiver])}"


def _forger_for(side: str, lie: Lie) -> Forger:
    return Forger(lie, lambda tid: side_of(tid) == side)


@contextmanager
def _in_time(relay: SplitRelay) -> Iterator[None]:
    """Serve the first client before the block, in a run whose patience may end too early.

    A control then goes wrong in any way, which is not yet the tampering's doing.
    """
    try:
        if not relay.serve(0):
            raise UntriedError
        yield
    except TimeoutError:
        raise UntriedError from None


def _intercept(
    relay: SplitRelay, route: Route, receiver: LinkEnd, client: int, parts: int = 1
) -> list[bytes]:
    """Have a client show a false document, and return the parts that are due to the receiver."""
    relay.ask(client, size=SHORT_TEXT if parts == 1 else LONG_TEXT)
    lane = relay.doors[route].lanes[client]
    return [relay.take(lane, receiver.other).data for _ in range(parts)]


def _new_lane(relay: SplitRelay, door: Link, client: int) -> Link:
    """Have a client show its first document, and return the lane that then comes to a door."""
    relay.ask(client)
    return relay.link(door.route, relay.take(door, LinkEnd.CALLER).enclosed)


def _lead_astray(relay: SplitRelay, lane: Link, door: Link) -> str:
    relay.lead(lane, door).hold(*LinkEnd)
    for sender in (LinkEnd.CALLER, LinkEnd.CALLEE, LinkEnd.CALLER):  # both hellos, and the call
        lane.give(sender.other, relay.take(lane, sender).data)
    return relay.await_stop()


def _up_to_first_message(packets: list[Packet]) -> Iterator[Packet]:
    for packet in packets:
        yield packet
        if not packet.is_notice:
            return
