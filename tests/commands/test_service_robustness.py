"""Bad clients, bad keys and machines that lack something."""

import os
import random
import signal
import socket
import stat
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace

import pytest

from pudica.targets.host.machine import probe_features, this_machine
from pudica.targets.keys.keyfile import keyring_records
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.client import (
    MAX_BODY,
    REQUEST,
    Request,
    ServiceError,
    Status,
    pack_request,
)
from pudica.targets.protocol.launch import descriptor_holding, service_argv
from pudica.validators.common.native import native_file
from pudica.validators.errors import PudicaError
from support.keys import seeded_key
from support.services import protected_service, sanitized_service, service_of
from support.tools import program, wait_until

pytestmark = pytest.mark.needs("aesni")

ONE = (1).to_bytes(128)
RAW_ONE = pack_request(Request.RAW, "k", ONE)


@pytest.fixture
def keys():
    return LabKeys.of({"k": seeded_key(1024)})


@pytest.fixture(params=["plain", "sanitized"])
def service(request, keys, folder, build_folder):
    binary = "lab-peapods-notsx" if request.param == "plain" else sanitized_service(build_folder)
    with service_of(binary, keys, folder) as running:
        yield running
        with running.connect() as client:
            assert client.exchange(RAW_ONE) == ONE


def status_of(client, request):
    try:
        client.exchange(request)
    except ServiceError as error:
        return error.status
    return Status.OK


def raw_socket(service):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(10)
    connection.connect(str(service.socket))
    return connection


def test_bad_requests_get_errors_on_a_connection_that_stays_usable(service):
    with service.connect() as client:
        assert status_of(client, pack_request(99, "k")) == Status.BAD_REQUEST
        assert status_of(client, pack_request(Request.RAW, "other", ONE)) == Status.UNKNOWN_KEY
        assert (
            status_of(client, pack_request(Request.SIGN_PSS, "k", ONE, (9, 3)))
            == Status.BAD_REQUEST
        )
        assert client.exchange(RAW_ONE) == ONE


@pytest.mark.parametrize(("version", "size"), [(2, 0), (1, MAX_BODY + 1), (1, 2**32 - 1)])
def test_a_bad_header_is_refused_at_once(service, version, size):
    with service.connect() as client:
        header = REQUEST.pack(version, Request.RAW, 0, 0, size, 0, b"k")
        assert status_of(client, header) == Status.BAD_REQUEST
        with pytest.raises(OSError):
            client.exchange(RAW_ONE)


def test_seeded_garbage(service):
    randomness, seen = random.Random(1), set()
    with service.connect() as client:
        for _ in range(3000):
            size = randomness.choice([0, 20, 32, 64, 127, 128, 129, MAX_BODY])
            salt = randomness.choice([0, 20, 94, 95, 2**32 - 1])
            small = [randomness.randrange(limit) for limit in (10, 7, 7)]
            header = REQUEST.pack(1, *small, size, salt, b"k")
            seen.add(status_of(client, header + randomness.randbytes(size)))
    assert seen == {Status.OK, Status.BAD_REQUEST, Status.BAD_INPUT, Status.DECRYPT_FAILED}
    for _ in range(200):
        with raw_socket(service) as connection, suppress(ConnectionError):
            connection.sendall(randomness.randbytes(randomness.randrange(5000)))


def test_half_sent_requests_hold_no_worker(service):
    with ExitStack() as stack:
        clients = [stack.enter_context(service.connect()) for _ in RAW_ONE]
        for cut, client in enumerate(clients):
            client.send(RAW_ONE[:cut])
        for cut, client in reversed(list(enumerate(clients))):
            assert client.exchange(RAW_ONE[cut:]) == ONE


def test_requests_that_arrive_together_are_answered_in_order(service, keys):
    public, randomness = keys.private["k"].public_key().public_numbers(), random.Random(1)
    requests = []
    for number in range(60):
        block = pow(number, public.e, public.n).to_bytes(128)
        filler = bytes(randomness.choice([0, 1, 1000, MAX_BODY]))
        requests += [pack_request(Request.RAW, "k", block), pack_request(99, "k", filler)]
    with service.connect() as client:
        client.send(b"".join(requests))
        for number in range(60):
            assert client.receive() == number.to_bytes(128)
            assert status_of(client, b"") == Status.BAD_REQUEST


def test_requests_before_a_half_close_are_all_answered(service):
    with raw_socket(service) as connection:
        connection.sendall(RAW_ONE * 5)
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile("rb").read().count(ONE) == 5


def test_clients_that_never_read_hold_no_worker(service):
    with ExitStack() as stack:
        for _ in range(4):
            connection = stack.enter_context(raw_socket(service))
            connection.settimeout(0.2)
            with pytest.raises(TimeoutError):
                connection.sendall(pack_request(Request.PUBLIC_KEY, "k") * 100_000)
        with service.connect() as client:
            assert client.exchange(RAW_ONE) == ONE


def test_vanishing_clients_leave_no_descriptor(service):
    def descriptors():
        return len(os.listdir(service.memory.folder / "fd"))

    before = descriptors()
    for cut in [*range(len(RAW_ONE)), *[len(RAW_ONE)] * 100]:
        with raw_socket(service) as connection:
            connection.sendall(RAW_ONE[:cut])
    wait_until(lambda: descriptors() <= before)


def test_concurrent_clients_get_their_own_answers(service, keys):
    public = keys.private["k"].public_key().public_numbers()

    def ask(number):
        with service.connect() as client:
            block = pow(number, public.e, public.n).to_bytes(128)
            return {int.from_bytes(client.private_operation("k", block)) for _ in range(10)}

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(ask, range(64))) == [{number} for number in range(64)]


def test_a_key_altered_in_memory_gives_an_error(keys, folder):
    with protected_service(keys, folder) as service, service.connect() as client:
        keyring = service.memory.symbol_address("keyring")
        sealed = keyring + service.memory.read(keyring, 4096).index(keys.file.keys[0].sealed[:32])
        original = service.memory.read(sealed, 1)
        service.memory.write(sealed, bytes([original[0] ^ 1]))
        assert status_of(client, RAW_ONE) == Status.TAMPERED
        service.memory.write(sealed, original)
        assert client.exchange(RAW_ONE) == ONE


def test_a_key_altered_before_the_start_stops_it(keys, folder):
    altered = replace(keys.file.keys[0], e=3)
    keys = replace(keys, file=replace(keys.file, keys=(altered,)))
    with pytest.raises(PudicaError, match=r"status 2.*altered"), protected_service(keys, folder):
        pass


def test_endless_aborts_end_in_an_error_and_the_service_recovers(keys, folder):
    with service_of("pudica-service", keys, folder, modelled=True) as service:
        with service.connect() as client:
            service.model.abort_rate = 1.0
            assert status_of(client, RAW_ONE) == Status.ABORTED
            assert client.statistics().given_up == 1
            service.model.abort_rate = 0.3
            assert client.exchange(RAW_ONE) == ONE
        for span in service.workspaces():
            assert service.memory.read(span.address, span.size) == bytes(span.size)


def test_operations_get_different_keys_across_restarts(keys, folder):
    names = set()
    with service_of("lab-peapods-notsx", keys, folder, threads=1) as service:
        for _ in range(3):
            span = service.workspaces()[0]
            with service.connect() as client:
                for _ in range(3):
                    client.exchange(RAW_ONE)
                    names.add(service.memory.read(span.address + span.size + 16 + 544, 16))
            service.restart()
    assert len(names) == 9


def test_the_deployed_binary_has_no_heartbeat(keys, folder):
    with protected_service(keys, folder) as service, service.connect() as client:
        heartbeat = pack_request(0x80, body=struct.pack("<QQ", 0, 100))
        assert status_of(client, heartbeat) == Status.BAD_REQUEST


def answers_user(service, uid, groups=()):
    if (pid := os.fork()) == 0:
        try:
            os.setgroups(groups)
            os.setgid(uid)
            os.setuid(uid)
            service.connect().exchange(RAW_ONE)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def test_the_socket_is_private(service):
    assert stat.S_IMODE(service.socket.stat().st_mode) == 0o600


@pytest.mark.skipif(os.geteuid() != 0, reason="this machine lacks a second user: run as root")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_only_allowed_users_are_served(keys, folder):
    folder.chmod(0o755)
    flags = ["--allow-user=61001", "--allow-group=61100"]
    with service_of("lab-peapods-notsx", keys, folder, flags=flags) as service:
        assert answers_user(service, 61001)
        assert answers_user(service, 61002, [61100])
        assert not answers_user(service, 61002, [61101])
    with service_of("lab-peapods-notsx", keys, folder) as service:
        service.socket.chmod(0o666)
        assert not answers_user(service, 61001)


def start_unsupervised(name, keys, folder, *flags, prefix=()):
    fds = [descriptor_holding(data) for data in (keyring_records(keys.file), keys.unlocked.master)]
    argv = service_argv(native_file(name), folder / "socket", *fds, 1, 8, flags)
    process = subprocess.Popen(
        [*prefix, *argv], pass_fds=fds, stderr=subprocess.PIPE, text=True, env={}
    )
    for fd in fds:
        os.close(fd)
    return process


@pytest.mark.parametrize(("call", "name"), [("447", "memfd_secret"), ("330", "protection keys")])
@pytest.mark.needs("memfd_secret")
def test_weak_storage_must_be_accepted(keys, folder, build_folder, call, name):
    prefix = [program(build_folder, "without"), call]
    with start_unsupervised("lab-peapods-notsx", keys, folder, prefix=prefix) as process:
        assert process.wait(10) == 2
        assert f"no {name}" in process.stderr.read()

    flag = "--accept-weak-storage"
    with start_unsupervised("lab-peapods-notsx", keys, folder, flag, prefix=prefix) as process:
        also = [] if this_machine().protection_keys else ["protection keys"]
        warnings = {lacking: process.stderr.readline() for lacking in dict.fromkeys([name, *also])}
        said = process.stderr.readline()
        process.send_signal(signal.SIGTERM)
        assert all(f"warning: no {lacking}" in line for lacking, line in warnings.items())
        assert "serving" in said
        assert process.wait(10) == 0
    assert not (folder / "socket").exists()


def test_the_binary_serves_only_where_a_transaction_commits(keys, folder):
    with start_unsupervised("pudica-service", keys, folder, "--accept-weak-storage") as process:
        said = process.stderr.readline()
        if commits := probe_features()["rtm"]:
            while said and "serving" not in said:
                said = process.stderr.readline()
            process.terminate()
        assert ("serving" if commits else "never runs unprotected") in said
        assert process.wait(10) == (0 if commits else 2)


def test_a_socket_in_use_or_a_file_is_never_replaced(service, keys, folder):
    flag = "--accept-weak-storage"
    with start_unsupervised("lab-peapods-notsx", keys, folder, flag) as process:
        assert process.wait(10) == 2
    (other := folder / "other").mkdir()
    (other / "socket").write_text("mine")
    with start_unsupervised("lab-peapods-notsx", keys, other, flag) as process:
        assert process.wait(10) == 2
    assert (other / "socket").read_text() == "mine"
