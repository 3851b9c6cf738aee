"""Two calls on one lane of the micron's channel: each gets its own answer, or the micron stops."""

from contextlib import ExitStack

import pytest

from pudica.attacks.channel.hostile_system import Relay
from pudica.lab.bench import contenders
from pudica.lab.bench.answers import known_answer
from pudica.lab.bench.clients import Clients
from pudica.targets.base import Setup
from pudica.targets.host.machine import BackEnd, this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.micron import MICRON
from pudica.targets.micron.service import End, Interference
from pudica.targets.protocol.client import Client
from pudica.targets.protocol.traffic import Traffic
from support.keys import seeded_key

pytestmark = pytest.mark.needs("aesni", "memfd_secret", "ptrace")
KEYS = LabKeys.of({"lab": seeded_key(1024)})


@pytest.fixture
def two_calls(folder):
    """Yields a relay, the two calls that it holds back, and each client with its answer."""
    service = MICRON.start(Setup(KEYS, this_machine(), folder, threads=1))
    with service.intercepted(Interference()) as micron, ExitStack() as stack:
        relay = Relay(micron, KEYS, Traffic(service, KEYS), stack)
        relay.start_up()
        calls, waiting = [], []
        for request, answer in (known_answer(KEYS), known_answer(KEYS)):
            (client := stack.enter_context(Client(micron.path))).send(request)
            calls.append(relay.take(End.FRONT, 0))
            waiting.append((client, answer))
        yield relay, calls, waiting


def answers_to(relay, calls):
    for call in calls:
        relay.give(End.KEY_PROCESS, 0, call)
    return [relay.take(End.KEY_PROCESS, 0) for _ in calls]


def test_the_second_call_does_not_wait_for_the_first_answer(two_calls):
    relay, calls, waiting = two_calls
    for message, (client, answer) in zip(answers_to(relay, calls), waiting, strict=True):
        relay.give(End.FRONT, 0, message)
        assert client.receive() == answer


@pytest.mark.parametrize("receiver", End, ids=lambda end: end.name)
def test_a_message_that_overtakes_stops_it(two_calls, receiver):
    relay, calls, waiting = two_calls
    _, second = calls if receiver is End.KEY_PROCESS else answers_to(relay, calls)
    relay.give(receiver, 0, second)
    assert relay.await_stop() == ""
    assert "out of order" in relay.explanation()
    for client, _ in waiting:
        with pytest.raises(OSError):
            client.receive()


@pytest.mark.parametrize("threads", [1, 3, 40])
def test_crowded_lanes_mix_no_answers_up(threads):
    known = [known_answer(KEYS) for _ in range(251)]
    with (
        contenders.micron(this_machine()).start(KEYS, threads) as micron,
        Clients(micron.socket, known, 100, 2) as clients,
        Client(micron.socket) as client,
    ):
        assert clients.drive(0.3) == client.statistics().operations >= 200


@pytest.mark.parametrize("asked", BackEnd, ids=str)
def test_the_front_can_hold_the_key_process_to_a_slower_back_end(asked, folder):
    machine = this_machine()
    service = MICRON.start(Setup(KEYS, machine, folder, threads=1))
    service._flags = [*service._flags, f"--back-end={asked}"]
    request, answer = known_answer(KEYS)
    with service, service.connect() as client:
        assert client.exchange(request) == answer
        used = min(asked, machine.back_end, key=lambda each: each.number)
        assert service.programs[End.FRONT].last_words().endswith(f"with the back end {used}")
