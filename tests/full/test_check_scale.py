"""`pudica check` on programs that write much, and on other runtimes."""

import json
import os
import signal
import subprocess
import sys

import pytest

from support.checks import case_of, cases_of, gaps_of
from support.tools import PUDICA, children_of, is_running, program, wait_until

pytestmark = pytest.mark.needs("ptrace")

# The key is only ever in the kernel, or in a buffer that is wiped.
SERVER = """
import os, socket, sys
key = os.open(sys.argv[1], os.O_RDONLY)
with socket.create_server(("127.0.0.1", int(sys.argv[2]))) as server:
    while True:
        with server.accept()[0] as client:
            if client.recv(100) == b"key":
                os.sendfile(client.fileno(), key, 0, 32)
            client.sendall(bytes(8000))
"""
CLIENT = """
import socket, sys
for number in range(3000):
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
        server.sendall(sys.argv[2].encode() if number == 10 else b"page")
        while server.recv(1 << 16):
            pass
"""


@pytest.fixture
def placing(build_folder):
    return program(build_folder, "placing", "-Wl,-z,now")


@pytest.mark.parametrize("mode", ["many-writes", "many-sends"])
def test_many_small_writes_fit_the_default_timeout(placing, mode):
    case = case_of(placing, mode, "{aes}", "{dir}", require_complete=True)
    assert case.verdict == "pass", case.reason


def test_memory_stays_bounded(placing, folder):
    # GNU time is not everywhere, and the test's own peak would count for a direct child.
    peak = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [*PUDICA, "check", "--out", folder, placing, "a-gibibyte-sent", "{aes}", "{dir}"]
    said = subprocess.check_output([sys.executable, "-c", peak, *command], stdin=subprocess.DEVNULL)
    (case,) = json.loads((folder / "report.json").read_text())["cases"]
    assert case["verdict"] == "pass" and case["bytes_scanned"] > 1 << 30
    assert int(said.split()[-1]) < 256 << 10


@pytest.mark.parametrize(("request_text", "found"), [("key", 1), ("page", 0)])
def test_one_reply_among_thousands_of_connections(request_text, found):
    cases = cases_of(
        *(sys.executable, "-c", SERVER, "{aes}", "{port}"),
        files={"client.py": CLIENT},
        load=f"{sys.executable} {{dir}}/client.py {{port}} {request_text}",
        require_complete=True,
    )
    assert [each.usage for each in cases["exit"].findings] == ["sent"] * found
    assert cases["after"].has_passed and cases["exit"].has_passed == (not found)


def test_pythons_objects_are_seen_as_they_are_freed():
    for script, verdict in (("read(32)", "fail"), ("close()", "pass")):
        code = f"import sys; open(sys.argv[1], 'rb', 0).{script}"
        assert cases_of(sys.executable, "-c", code, "{aes}", frees=True)["frees"].verdict == verdict


@pytest.mark.parametrize(
    ("sign", "heap"), [(b"\xff Go buildinf:", "garbage-collected"), (b"<jemalloc>: ", "allocator")]
)
def test_a_program_with_another_heap_cannot_pass_by_a_few_frees(build_folder, folder, sign, heap):
    (other := folder / "other").write_bytes(program(build_folder, "freeing").read_bytes() + sign)
    other.chmod(0o700)
    case = cases_of(other, "free", "{aes}", "wiped", frees=True)["frees"]
    assert case.verdict == "inconclusive" and heap in gaps_of(case)[0]


def test_a_helper_that_frees_nothing_is_only_a_gap(build_folder):
    freeing = program(build_folder, "freeing")
    script = f"{freeing} free {{aes}} wiped; {program(build_folder, 'faults')} never_opens -"
    case = cases_of("sh", "-c", script, frees=True)["frees"]
    assert case.verdict == "pass" and any("faults" in gap for gap in gaps_of(case))


def test_an_interrupt_amid_writes_leaves_nothing_behind(folder):
    script = ": <{rsa}; exec yes"
    environment = os.environ | {"TMPDIR": str(folder)}
    command = [*PUDICA, "check", "--frees", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
        wait_until(lambda: any(each.stat().st_size > 40 << 20 for each in folder.glob("*/output")))
        started = children_of(process.pid)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert started and not any(map(is_running, started))
    assert list(folder.iterdir()) == []
