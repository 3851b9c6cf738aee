"""`pudica serve --micron`, as a user runs it."""

import ctypes
import os
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import pytest

from pudica.targets.host.machine import this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.client import Client, ServiceError, Status
from pudica.targets.protocol.launch import WEAK_STORAGE
from pudica.targets.protocol.traffic import EXERCISES
from support.keys import seeded_key
from support.tools import (
    PUDICA,
    assert_refused,
    children_of,
    is_running,
    pudica,
    wait_until,
    without_protection_keys,
)

pytestmark = pytest.mark.needs("aesni", "memfd_secret")
PR_CAPBSET_DROP, CAP_IPC_LOCK = 24, 14


@pytest.fixture(scope="module")
def keys():
    return LabKeys.of({f"k{bits}": seeded_key(bits) for bits in (1024, 2048, 3072, 4096)})


@pytest.fixture
def arguments(keys, folder):
    keys.file.save(folder / "keys")
    (folder / "passphrase").write_bytes(keys.passphrase)
    files = [folder / "keys", "--passphrase-file", folder / "passphrase"]
    weak = [] if this_machine().protection_keys else [WEAK_STORAGE]
    return ["serve", "--micron", *map(str, files), "--socket", str(folder / "socket"), *weak]


@contextmanager
def serving(arguments, folder, back_end=None):
    """Yields the front, and the id of the key process, which must not outlive it."""
    options = {"stderr": subprocess.PIPE, "text": True, "cwd": folder, "start_new_session": True}
    with subprocess.Popen([*PUDICA, *arguments], **options) as front:
        try:
            for _ in range(2 if WEAK_STORAGE in arguments else 0):  # one from each process
                assert "warning: no protection keys" in front.stderr.readline()
            line = front.stderr.readline()
            assert "serving 4 key(s)" in line
            assert line.split()[-1] == (back_end or this_machine().back_end)
            (key_process,) = children_of(front.pid)
            yield front, key_process
        finally:
            front.kill()
    wait_until(lambda: not is_running(key_process))


@pytest.mark.parametrize("threads", ["1", "64"])
def test_every_operation_with_every_size_of_key(keys, arguments, folder, threads):
    def is_right(exercise, key_id):
        with Client(folder / "socket") as client:
            return exercise(client, key_id, keys.private[key_id].public_key(), os.urandom(32))

    with serving([*arguments, "--threads", threads], folder), Client(folder / "socket") as client:
        jobs = list(product(EXERCISES, keys.private))
        with ThreadPoolExecutor(len(jobs)) as pool:
            assert all(pool.map(is_right, *zip(*jobs, strict=True)))
        with pytest.raises(ServiceError) as refusal:
            client.private_operation("k1024", b"\xff" * 128)
        assert refusal.value.status == Status.BAD_INPUT
        assert client.private_operation("k1024", (1).to_bytes(128)) == (1).to_bytes(128)
        assert client.statistics().operations == len(jobs) + 1


def test_neither_process_keeps_what_it_was_started_with(arguments, folder):
    if os.geteuid():
        with serving(arguments, folder) as (_, key_process), pytest.raises(PermissionError):
            os.listdir(f"/proc/{key_process}/fd")
        return
    with serving(arguments, folder) as (front, key_process):
        for pid in (front.pid, key_process):
            assert Path(f"/proc/{pid}/environ").read_bytes() == b""
            names = [os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()]
            assert not any("memfd" in name or "secretmem" in name for name in names)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_group_ends_both_quietly(arguments, folder, number):
    with serving(arguments, folder) as (front, _):
        os.killpg(front.pid, number)
        assert (front.wait(10), front.stderr.read()) == (0, "")
    assert not (folder / "socket").exists()


def test_an_idle_front_reports_the_loss_of_its_key_process(arguments, folder):
    with serving(arguments, folder) as (front, key_process):
        os.kill(key_process, signal.SIGKILL)
        assert front.wait(10) == 1
        assert "the key process was ended by signal 9" in front.stderr.read()


@pytest.mark.needs("kernel_cores")
def test_the_kernel_writes_no_core_of_the_key_process(arguments, folder):
    def crash(pid):
        before = set(folder.iterdir())
        resource.prlimit(pid, resource.RLIMIT_CORE, (resource.RLIM_INFINITY,) * 2)
        os.kill(pid, signal.SIGABRT)
        wait_until(lambda: not is_running(pid))
        return set(folder.iterdir()) - before

    with serving(arguments, folder) as (_, key_process):
        assert not crash(key_process)
    with subprocess.Popen(["sleep", "30"], cwd=folder, env={"PATH": os.defpath}) as control:
        assert crash(control.pid)


def test_it_does_not_model_protection_keys(arguments, build_folder):
    strict = [each for each in arguments if each != WEAK_STORAGE]
    result = pudica(*strict, prefix=without_protection_keys(build_folder))
    assert_refused(result, "lacks protection_keys")


def test_refusals(arguments, folder):
    # Each returns only when no process holds its stderr, so none leaves a key process behind.
    assert_refused(pudica(*arguments, "--splits", "2"), "--splits")
    assert_refused(pudica(*arguments, "--socket", folder / "no" / "socket"), "cannot listen")

    def lock_little():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
        ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK, 0, 0, 0)  # or root is exempt

    assert_refused(pudica(*arguments, preexec_fn=lock_little), "ulimit -l")
    (folder / "passphrase").write_text("wrong")
    assert_refused(pudica(*arguments), "wrong passphrase")


@pytest.mark.parametrize("back_end", ["portable", "adx", "ifma", "avx2"])
def test_a_back_end_that_is_asked_for_is_used_or_refused(arguments, keys, folder, back_end):
    arguments = [*arguments, "--back-end", back_end]
    if not getattr(this_machine(), back_end, back_end == "portable"):
        assert_refused(pudica(*arguments), "--back-end")
        return
    with serving(arguments, folder, back_end), Client(folder / "socket") as client:
        public = keys.private["k2048"].public_key().public_numbers()
        result = client.private_operation("k2048", (7).to_bytes(256))
        assert pow(int.from_bytes(result), public.e, public.n) == 7
