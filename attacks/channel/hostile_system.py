"""An operating system that carries the messages of `pudica serve --micron`."""

import os
import select
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple

from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.micron.service import End, Intercepted
from pudica.targets.protocol.client import Client, Request, ServiceError, pack_request
from pudica.targets.protocol.traffic import Traffic
from pudica.validators.errors import PudicaError

SILENCE_SECONDS, POLL_SECONDS = 15.0, 0.001
MAX_MESSAGE = 1 << 16


class EarlyAnswerError(PudicaError):
    """The front answered a client before its call had been passed on to the key process."""


class Message(NamedTuple):
    """One message that the relay took from the channel."""

    sender: End
    lane: int
    data: bytes


class Relay:
    """Carries a micron's messages by hand, and plays its clients.

    Nothing crosses unless it is given. A closed lane raises ConnectionError.
    """

    def __init__(self, micron: Intercepted, keys: LabKeys, load: Traffic, stack: ExitStack) -> None:
        self.heard: list[Message] = []
        self.results: list[bytes] = []  # that the clients have asked for
        self.lanes = range(len(micron.lanes[End.FRONT]))
        self._micron, self._keys, self._load, self._stack = micron, keys, load, stack
        self._clients: list[socket.socket] = []

    def take(self, sender: End, lane: int) -> bytes:
        """Wait for the sender's next message on a lane, and return it without passing it on."""
        self._micron.lanes[sender][lane].settimeout(SILENCE_SECONDS)
        if not (data := self._micron.lanes[sender][lane].recv(MAX_MESSAGE)):
            raise ConnectionResetError(f"{sender.title} has closed the channel")
        self.heard.append(Message(sender, lane, data))
        return data

    def take_all(self, sender: End) -> list[bytes]:
        """Take one message from each of the sender's lanes."""
        return [self.take(sender, lane) for lane in self.lanes]

    def give(self, receiver: End, lane: int, data: bytes) -> None:
        """Deliver a message to the receiver on a lane."""
        self._micron.lanes[receiver][lane].send(data)

    def give_all(self, receiver: End, messages: list[bytes]) -> None:
        """Deliver one message on each lane, in the order of the lanes."""
        for lane, data in enumerate(messages):
            self.give(receiver, lane, data)

    def cut(self, end: End, lane: int) -> None:
        """Close a lane towards one end."""
        self._micron.lanes[end][lane].shutdown(socket.SHUT_RDWR)

    def start_up(self) -> None:
        """Pass everything on until the front listens, and connect a client for each lane."""
        for _ in self._until_silence():
            for sender in End:
                for lane in self._readable(sender):
                    self.give(sender.other, lane, self.take(sender, lane))
            if self._connect():
                return

    def _connect(self) -> bool:
        while len(self._clients) < len(self.lanes):
            with ExitStack() as opened:
                client = opened.enter_context(socket.socket(socket.AF_UNIX))
                if client.connect_ex(str(self._micron.path)):
                    return False
                client.settimeout(SILENCE_SECONDS)
                self._clients.append(client)
                self._stack.push(opened.pop_all())
        return True

    def ask(self) -> list[bytes]:
        """Have every client make a request, which takes up every lane, and return the calls."""
        key_id, key = next(iter(self._keys.private.items()))
        public, size = key.public_key().public_numbers(), key.key_size // 8
        for client in self._clients:
            self.results.append(result := b"\0" + os.urandom(size - 1))
            block = pow(int.from_bytes(result), public.e, public.n).to_bytes(size)
            client.sendall(pack_request(Request.RAW, key_id, block))
        for _ in self._until_silence():
            if any(map(_has_data, self._clients)):
                raise EarlyAnswerError("a client was answered before its call was passed on")
            if len(self._readable(End.FRONT)) == len(self.lanes):
                break
        return self.take_all(End.FRONT)

    def ask_again(self) -> list[bytes]:
        """While every lane has a call, have new clients put a second on each, and return those."""
        waiting, self._clients = self._clients, []
        if not self._connect():
            raise ConnectionRefusedError("the front takes no more clients")
        calls = self.ask()
        self._clients += waiting
        return calls

    def play_fair(self) -> bool:
        """Pass on one round of requests untouched, and return whether the results were right."""
        try:
            self.give_all(End.KEY_PROCESS, self.ask())
            self.give_all(End.FRONT, self.take_all(End.KEY_PROCESS))
            results = [Client(client).receive() for client in self._clients]
        except (ServiceError, EarlyAnswerError):
            return False
        right = results == self.results[-len(results) :]
        self._load.verified += right * len(results)
        return right

    def await_stop(self, nothing_is_due: bool = True) -> str:
        """Wait for the micron to stop with an error. Return what it did instead, or ""."""
        front, key_process = self._micron.programs
        try:
            for _ in self._until_silence():
                has_ended = front.supervisor.finished.is_set()
                if self._key_process_speaks() and nothing_is_due:
                    return "the key process answered"
                if nothing_is_due and any(map(_has_data, self._clients)):
                    return "a client was answered"
                if has_ended:
                    break
        except TimeoutError:
            return f"the micron gave no sign of it for {SILENCE_SECONDS:g} s"
        if error := front.supervisor.error or key_process.supervisor.error:
            raise PudicaError(f"the supervisor stopped: {error}")
        for program in (key_process, front):
            if (program.supervisor.exit_code or 0) < 0:
                return program.problem()
        return (
            "" if front.supervisor.exit_code and front.last_words() else "the front ended silently"
        )

    def explanation(self) -> str:
        """Return the last words of the end that stopped first."""
        front, key_process = self._micron.programs
        return (key_process if key_process.supervisor.exit_code else front).last_words()

    def _key_process_speaks(self) -> bool:
        """Whether the key process has sent a message, which is then taken.

        If it has closed its end instead, the front gets to see that, as on a real socket.
        """
        for lane in self._readable(End.KEY_PROCESS):
            with suppress(ConnectionError):
                return bool(self.take(End.KEY_PROCESS, lane))
            self._micron.programs[End.KEY_PROCESS].supervisor.finished.wait(SILENCE_SECONDS)
            with suppress(OSError):
                self.cut(End.FRONT, lane)
        return False

    def _readable(self, sender: End) -> list[int]:
        lanes = self._micron.lanes[sender]
        return [lane for lane in self.lanes if _is_readable(lanes[lane])]

    @staticmethod
    def _until_silence() -> Iterator[None]:
        deadline = time.monotonic() + SILENCE_SECONDS
        while time.monotonic() < deadline:
            yield
            time.sleep(POLL_SECONDS)
        raise TimeoutError(f"the micron was silent for {SILENCE_SECONDS:g} s")


def _is_readable(connection: socket.socket) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(0))


def _has_data(connection: socket.socket) -> bool:
    with suppress(ConnectionError):
        return _is_readable(connection) and bool(connection.recv(1, socket.MSG_PEEK))
    return False
