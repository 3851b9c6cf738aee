"""A client that stalls in the middle of a request or a reply is dropped. An idle one is not."""

import os
import select
import socket
import time
from contextlib import suppress

import pytest

from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.client import REPLY, Request, pack_request
from support.keys import seeded_key
from support.services import sanitized_service, service_of
from support.tools import wait_until

pytestmark = pytest.mark.needs("aesni")

STALL = 0.5
ONE = (1).to_bytes(128)
RAW_ONE = pack_request(Request.RAW, "k", ONE)


@pytest.fixture
def service(folder, build_folder):
    keys, flags = LabKeys.of({"k": seeded_key(1024)}), [f"--stall-ms={STALL * 1000:.0f}"]
    with service_of(sanitized_service(build_folder), keys, folder, flags=flags) as running:
        yield running
        with running.connect() as client:
            assert client.exchange(RAW_ONE) == ONE


def connected(service):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(service.socket))
    return connection


def is_hung_up(connection, seconds):
    poller = select.poll()
    poller.register(connection, select.POLLHUP)
    return bool(poller.poll(seconds * 1000))


def holds_only_its_listener(service):
    with suppress(FileNotFoundError):
        links = [os.readlink(fd) for fd in (service.memory.folder / "fd").iterdir()]
        return sum(link.startswith("socket:") for link in links) == 1
    return False


@pytest.mark.parametrize(
    "sent",
    [RAW_ONE[:1], RAW_ONE[:-1], RAW_ONE + RAW_ONE[:60]],
    ids=["header", "body", "after a whole request"],
)
def test_a_half_sent_request(service, sent):
    with connected(service) as connection:
        started = time.monotonic()
        connection.sendall(sent)
        assert is_hung_up(connection, 10)
        assert time.monotonic() - started >= STALL - 0.01
        assert len(connection.recv(4096)) == len(sent) // len(RAW_ONE) * (REPLY.size + len(ONE))
        wait_until(lambda: holds_only_its_listener(service))


def test_trickling_gains_no_time(service):
    with connected(service) as connection, pytest.raises(ConnectionError):
        for byte in RAW_ONE:
            connection.send(bytes([byte]))
            time.sleep(STALL / 10)


def test_a_client_that_never_reads(service):
    with connected(service) as connection:
        connection.settimeout(10)
        with pytest.raises(ConnectionError):
            connection.sendall(pack_request(Request.PUBLIC_KEY, "k") * 100_000)
        wait_until(lambda: holds_only_its_listener(service))


def test_idle_clients_stay_and_each_request_has_its_own_time(service):
    with service.connect() as silent, service.connect() as slow:
        for _ in range(2):
            slow.send(RAW_ONE[:60])
            time.sleep(STALL / 10)
            assert slow.exchange(RAW_ONE[60:]) == ONE
            time.sleep(1.5 * STALL)
        assert silent.exchange(RAW_ONE) == slow.exchange(RAW_ONE) == ONE


def test_a_client_that_caught_up_with_its_replies_stays(service):
    with service.connect() as client:
        # More replies than the socket holds: each takes a buffer of several hundred bytes.
        client.send(pack_request(Request.PUBLIC_KEY, "k") * 1000)
        time.sleep(STALL / 5)
        assert len({client.receive() for _ in range(1000)}) == 1
        time.sleep(1.5 * STALL)
        assert client.exchange(RAW_ONE) == ONE
