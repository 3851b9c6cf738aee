"""An operating system that carries the messages of a split program, and plays its clients."""

import hmac
import os
import select
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from pudica.attacks.channel.hostile_system import MAX_MESSAGE, SILENCE_SECONDS
from pudica.targets.cc_micron.service import MAIN, OUTER, InterceptedProgram, Route
from pudica.targets.protocol.launch import lane_pair
from pudica.validators.errors import PudicaError

POLL_MILLISECONDS = 10
NOTICE_SIZES = (16, 32)  # a bare header, plain or sealed
SHORT_TEXT, FORK_REQUEST = 200, b"f"
STOPPED = "pudica: stopped: "
SHORT_OF_MEMORY = ("secret memory", "cannot start a thread", "cannot make a copy")


class LinkEnd(IntEnum):
    """One of the two ends of a door or a lane."""

    CALLER = 0
    CALLEE = 1

    @property
    def other(self) -> "LinkEnd":
        return LinkEnd(1 - self)


def title(side: str) -> str:
    """Return the words for a side of the program."""
    return "the main process" if side == MAIN else f"the {side}"


class Packet(NamedTuple):
    """A message, with the socket that came with it, if one did."""

    data: bytes
    enclosed: socket.socket | None
    is_notice: bool  # it only says that a call is still being worked on


@dataclass(eq=False)
class Link:
    """A door or a lane, with the lab in the middle. `heard` goes by the sender's role."""

    route: Route
    ends: dict[LinkEnd, socket.socket]  # those that are open
    is_door: bool = False
    lanes: list["Link"] = field(default_factory=list)  # that have gone through this door
    heard: tuple[list[Packet], ...] = field(default_factory=lambda: ([], []))
    # What these senders say is kept, and not passed on.
    held: dict[LinkEnd, deque[Packet]] = field(default_factory=dict)
    holds_notices: bool = False

    def hold(self, *senders: LinkEnd) -> "Link":
        """Keep what the senders say from now on."""
        self.held |= {sender: deque() for sender in senders if sender not in self.held}
        return self

    def give(self, receiver: LinkEnd, data: bytes, enclosed: socket.socket | None = None) -> None:
        """Deliver a message. An enclosed socket is the receiver's from then on."""
        with suppress(ConnectionError):  # the receiver has ended, which its own end will show
            if receiver in self.ends:
                sockets = [enclosed.fileno()] if enclosed else []
                socket.send_fds(self.ends[receiver], [data], sockets)
        if enclosed:
            enclosed.close()

    def close(self) -> None:
        """Close it towards both ends."""
        while self.ends:
            self.ends.popitem()[1].close()

    def last_from(self, sender: LinkEnd) -> bytes:
        """Return the sender's latest message that was no notice."""
        return [packet.data for packet in self.heard[sender] if not packet.is_notice][-1]


class SplitRelay:
    """Passes on all that is not held, but only while one of its methods waits.

    A wait raises ConnectionError if the program ends first, and TimeoutError if it is silent.
    """

    def __init__(self, program: InterceptedProgram, key: bytes, stack: ExitStack) -> None:
        self.doors = {
            route: Link(route, dict(zip(LinkEnd, ends, strict=True)), is_door=True)
            for route, ends in program.doors.items()
        }
        self.copys_door: Link | None = None  # from a forked child to its copy of the guard
        self.links = list(self.doors.values())
        self.stamps: list[bytes] = []  # the right ones, of all documents
        self.verified = 0
        self.seconds_to_stop = SILENCE_SECONDS
        self._program, self._key, self._stack = program, key, stack
        self._listened_to = list(program.clients)
        self._answers: deque[bytes] = deque()

    def ask(self, client: int, is_genuine: bool = False, size: int = SHORT_TEXT) -> bytes:
        """Have a client show a document, and return the answer that it should get."""
        text = os.urandom(size)
        self.stamps.append(stamp := hmac.digest(self._key, text, "sha256"))
        self._program.clients[client].send(text + (stamp if is_genuine else bytes(len(stamp))))
        return stamp + bytes([is_genuine])

    def serve(self, client: int, is_genuine: bool = True, size: int = SHORT_TEXT) -> bool:
        """Carry one request to its end, and return whether the answer was right."""
        is_right = self.ask(client, is_genuine, size) == self._next_answer()
        self.verified += is_right
        return is_right

    def play_fair(self) -> bool:
        """Serve each client in turn, so that a door's lanes have the numbers of the clients."""
        return all(map(self.serve, range(len(self._program.clients))))

    def fork(self) -> None:
        """Have a forked child, with its copies of the microns, take over the first client."""
        self._program.clients[0].send(FORK_REQUEST)
        self._next_answer()

    def take(self, link: Link, sender: LinkEnd) -> Packet:
        """Wait for the sender's next message on a link, which is held from now on."""
        kept = link.hold(sender).held[sender]
        self._carry_until(lambda: bool(kept))
        return kept.popleft()

    def link(self, route: Route, towards_caller: socket.socket | None) -> Link:
        """Return a new link that has no callee yet; without a socket, the lab is its caller."""
        self.links.append(Link(route, {LinkEnd.CALLER: towards_caller} if towards_caller else {}))
        return self.links[-1]

    def lead(self, link: Link, way_in: Link) -> Link:
        """Give a link its callee: whoever is at the far end of `way_in`."""
        link.route = link.route._replace(callee=way_in.route.callee)
        link.ends[LinkEnd.CALLEE], theirs = map(self._stack.enter_context, lane_pair())
        way_in.give(LinkEnd.CALLEE, b"\0", theirs)
        return link

    def await_stop(self, nothing_is_due: bool = True) -> str:
        """Wait for the program to stop with an error. Return what it did instead, or ""."""
        try:
            for arrival in self._arrivals(self.seconds_to_stop):
                if self._answers:
                    said_yes = self._answers[0][-1]
                    return "a false stamp was accepted" if said_yes else "a client was answered"
                if arrival and nothing_is_due and not arrival[2].is_notice:
                    return f"{title(arrival[0].route[arrival[1]])} went on"
                if arrival:
                    self._pass_on(*arrival)
        except TimeoutError:
            return f"the program gave no sign of it for {self.seconds_to_stop:g} s"
        supervisor = self._program.supervisor
        for pid, code in supervisor.exit_codes.items():
            # The main process kills its microns when it stops.
            if code < 0 and (code != -signal.SIGKILL or pid == supervisor.pid):
                return f"a process ended with signal {signal.Signals(-code).name}"
        return "" if supervisor.exit_code and self.explanation() else "the program ended silently"

    def explanation(self) -> str:
        """Return the words of the process that stopped first."""
        lines = self._program.output().splitlines()
        return next((line for line in lines if line.startswith(STOPPED)), "")

    def lacked_memory(self) -> bool:
        """Whether secret memory, which other programs may share, ran out."""
        codes, output = list(self._program.supervisor.exit_codes.values()), self._program.output()
        return -signal.SIGBUS in codes or any(words in output for words in SHORT_OF_MEMORY)

    def _next_answer(self) -> bytes:
        self._carry_until(lambda: bool(self._answers))
        return self._answers.popleft()

    def _carry_until(self, is_done: Callable[[], bool]) -> None:
        arrivals = self._arrivals(SILENCE_SECONDS)
        while not is_done():
            try:
                if arrival := next(arrivals):
                    self._pass_on(*arrival)
            except StopIteration:
                raise ConnectionResetError("the program has ended") from None

    def _pass_on(self, link: Link, sender: LinkEnd, packet: Packet) -> None:
        if sender in link.held and (link.holds_notices or not packet.is_notice):
            link.held[sender].append(packet)
        elif packet.enclosed and link.is_door:
            link.lanes.append(self.lead(self.link(link.route, packet.enclosed), link))
        elif packet.enclosed and link.route == OUTER and not self.copys_door:
            # Before a fork, a micron gets the ties for its copy, of which this is the first.
            self.copys_door = self.lead(self.link(OUTER, packet.enclosed), link)
            self.copys_door.is_door = True
        else:
            link.give(sender.other, packet.data, packet.enclosed)

    def _arrivals(self, seconds: float) -> Iterator[tuple[Link, LinkEnd, Packet] | None]:
        """Yield each message, and None for any other news, until all processes have ended."""
        supervisor, deadline = self._program.supervisor, time.monotonic() + seconds
        while time.monotonic() < deadline:
            had_ended = supervisor.finished.is_set()
            if supervisor.error:
                raise PudicaError(f"the supervisor stopped: {supervisor.error}")
            ends = {end: (link, role) for link in self.links for role, end in link.ends.items()}
            watched = [*self._listened_to, *ends]
            ready = _readable(watched, 0 if had_ended else POLL_MILLISECONDS)
            if had_ended and not ready:
                return
            if not watched:
                supervisor.finished.wait(POLL_MILLISECONDS / 1000)
            for end in ready[:1]:  # what is done with it may close others
                data, enclosed = self._receive(end)
                if end in ends and data:
                    link, sender = ends[end]
                    is_notice = sender is LinkEnd.CALLEE and len(data) in NOTICE_SIZES
                    packet = Packet(data, enclosed, is_notice)
                    link.heard[sender].append(packet)
                    yield link, sender, packet
                elif end in ends:
                    ends[end][0].close()
                elif data:
                    self._answers.append(data)
                    yield None
                else:
                    self._listened_to.remove(end)
        raise TimeoutError(f"the program was silent for {seconds:g} s")

    def _receive(self, end: socket.socket) -> tuple[bytes, socket.socket | None]:
        # A reset is reported once, ahead of the messages that were sent before it.
        with suppress(ConnectionResetError):
            end.recv(1, socket.MSG_PEEK)
        data, numbers, *_ = socket.recv_fds(end, MAX_MESSAGE, 1, socket.MSG_CMSG_CLOEXEC)
        sockets = (self._stack.enter_context(socket.socket(fileno=each)) for each in numbers)
        return data, next(sockets, None)


def _readable(sockets: list[socket.socket], milliseconds: int) -> list[socket.socket]:
    poller = select.poll()
    for each in sockets:
        poller.register(each, select.POLLIN)
    ready = dict(poller.poll(milliseconds if sockets else 0))
    return [each for each in sockets if each.fileno() in ready]
