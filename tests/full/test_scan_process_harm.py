"""`pudica scan --pid` does no harm to a process, whatever happens to either of them."""

import ctypes
import os
import signal
import subprocess
import sys
import threading

import pytest

from pudica.lab import api
from pudica.targets.tracing import attaching
from pudica.targets.tracing.memory import ProcessMemory
from support.holders import holding, signals_counted, status_of
from support.scans import noise
from support.tools import PUDICA, assert_refused, program, pudica, wait_until

pytestmark = pytest.mark.needs("ptrace")

# The command, but it stalls in its first read of the process until it is cancelled.
STALLING = """
import pudica.lab.cli, pudica.targets.tracing.attaching as a
read = a._CancellableMemory.read
def stall(self, *arguments):
    print("holding", flush=True)
    self._cancelled.wait()
    return read(self, *arguments)
a._CancellableMemory.read = stall
pudica.lab.cli.main()
"""


@pytest.fixture
def key(folder):
    (path := folder / "key.bin").write_bytes(noise(32))
    return path


def capture(pid, folder):
    with open(folder / "core", "wb") as file:
        return attaching.write_core_of(pid, file.fileno())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("stopped", [False, True])
def test_the_process_outlives_the_scan(build_folder, folder, key, number, stopped):
    (temporary := folder / "tmp").mkdir()
    with holding(build_folder, key, "static") as process:
        if stopped:
            process.send_signal(signal.SIGSTOP)
            wait_until(lambda: status_of(process.pid, "State") == "T")
        argv = [*PUDICA[:2], "-c", STALLING, "scan", "--key", key, "--pid", str(process.pid)]
        variables = os.environ | {"TMPDIR": str(temporary)}
        with subprocess.Popen(argv, stdout=subprocess.PIPE, env=variables) as lab:
            assert lab.stdout.readline() == b"holding\n"
            assert status_of(process.pid, "State") == "t"
            process.send_signal(signal.SIGRTMIN)
            lab.send_signal(number)
            assert lab.wait(60) in (128 + number, -signal.SIGKILL)
        if stopped:
            wait_until(lambda: status_of(process.pid, "State") == "T")
            process.send_signal(signal.SIGCONT)
        assert signals_counted(process) == 1
    assert [*temporary.iterdir()] == []


def test_no_signal_is_lost(build_folder, folder, key):
    with holding(build_folder, key, "static") as process:
        sent, enough = 0, threading.Event()

        def send():
            nonlocal sent
            # Few enough for the kernel's queue, even if none is taken meanwhile.
            while sent < 3000 and not enough.wait(0.0001):
                os.kill(process.pid, signal.SIGRTMIN)
                sent += 1

        (sender := threading.Thread(target=send)).start()
        try:
            for _ in range(40):
                capture(process.pid, folder)
        finally:
            enough.set()
            sender.join()
        assert signals_counted(process) == sent


def test_a_signal_that_the_process_was_about_to_take_is_not_lost(
    build_folder, folder, key, monkeypatch
):
    request = attaching.ptrace.request

    def signal_first(what, tid, *rest):
        if what == attaching.ptrace.INTERRUPT:
            os.kill(tid, signal.SIGRTMIN)
            wait_until(lambda: status_of(tid, "State") == "t")
        request(what, tid, *rest)

    monkeypatch.setattr(attaching.ptrace, "request", signal_first)
    with holding(build_folder, key, "static") as process:
        capture(process.pid, folder)
        assert signals_counted(process) == 1


def test_threads_may_come_and_go(build_folder, folder, key):
    with holding(build_folder, key, "busy") as process:
        for _ in range(50):
            assert capture(process.pid, folder).restless == []
        assert signals_counted(process) == 0


def test_its_memory_is_as_it_was(build_folder, key):
    def writable(pid):
        with ProcessMemory(pid) as memory:
            mappings = (each for each in memory.mappings() if each.permissions[1] == "w")
            return [memory.read(each.start, each.size) for each in mappings]

    with holding(build_folder, key, "static") as process:
        process.send_signal(signal.SIGSTOP)  # or the kernel would note in it which CPU it is on
        wait_until(lambda: status_of(process.pid, "State") == "T")
        before = writable(process.pid)
        api.scan(pid=process.pid, keys=key)
        is_same = writable(process.pid) == before
        assert is_same


def test_a_process_that_is_killed_meanwhile_is_no_pass(build_folder, key, monkeypatch):
    read = ProcessMemory.read
    with holding(build_folder, key, "static") as process:

        def kill_first(*arguments):
            os.kill(process.pid, signal.SIGKILL)
            return read(*arguments)

        monkeypatch.setattr(ProcessMemory, "read", kill_first)
        with pytest.raises(api.PudicaError, match="ended before it was captured"):
            api.scan(pid=process.pid, keys=key)
        assert process.wait(60) == -signal.SIGKILL


def test_a_thread_that_does_not_stop_is_no_pass(build_folder, key, monkeypatch):
    is_stopped = attaching._is_stopped
    with holding(build_folder, key, "register") as process:
        monkeypatch.setattr(attaching, "STOP_SECONDS", 2)
        monkeypatch.setattr(attaching, "_is_stopped", lambda t: t == process.pid and is_stopped(t))
        (case,) = api.scan(pid=process.pid, keys=key).cases
        assert signals_counted(process) == 0
    assert case.verdict == "inconclusive"
    assert "did not stop" in case.reason


def test_a_threads_id_is_refused(build_folder, key):
    with holding(build_folder, key, "register") as process:
        (tid,) = {*map(int, os.listdir(f"/proc/{process.pid}/task"))} - {process.pid}
        with pytest.raises(api.InputError, match=f"its process is {process.pid}"):
            api.scan(pid=tid, keys=key)


def test_a_kernel_thread_is_refused(build_folder, key, monkeypatch):
    """A test may not see any, so a process of its own gets their flag."""
    monkeypatch.setattr(attaching, "_stat", lambda _: [b"S", *[b"0"] * 5, b"2129984"])
    with (
        holding(build_folder, key, "nowhere") as process,
        pytest.raises(api.InputError, match="kernel thread"),
    ):
        api.scan(pid=process.pid, keys=key)


def test_a_32_bit_program_is_refused(build_folder, key, monkeypatch):
    try:
        process = subprocess.Popen(program(build_folder, "pause32", "-m32", "-nostdlib", "-static"))
    except OSError:  # the kernel has no 32-bit mode, so another program must pass for one
        monkeypatch.setattr(attaching, "ELF_32_BIT", b"\x7fELF\2")
        process = subprocess.Popen(["sleep", "60"])
    with process:
        try:
            with pytest.raises(api.InputError, match="32-bit"):
                api.scan(pid=process.pid, keys=key)
        finally:
            process.kill()


def test_a_process_that_may_not_be_traced_is_refused(key):
    def drop_the_capability():
        ctypes.CDLL(None).prctl(24, 19)  # PR_CAPBSET_DROP, CAP_SYS_PTRACE; only root has it

    undumpable = "import ctypes; ctypes.CDLL(None).prctl(4, 0); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", undumpable], **pipes, env={}) as process:
        process.stdout.readline()
        result = pudica("scan", "--key", key, "--pid", process.pid, preexec_fn=drop_the_capability)
        process.kill()
    assert_refused(result, "you may not trace")
