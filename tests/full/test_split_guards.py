"""Where a split program keeps its memory, what it refuses as it runs, and how it ends."""

import ctypes
import os
import re
import resource
import signal
import subprocess
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from pudica.validators.common.native import native_file
from support.microns import FLAGS, NEEDS_MICRONS, SOURCES, built, outcome, split
from support.tools import NATIVE, children_of, is_running, report_of, wait_until

pytestmark = NEEDS_MICRONS
PR_CAPBSET_DROP, CAP_IPC_LOCK = 24, 14
IMPATIENT = {"MICRON_PATIENCE": "1"}


@pytest.fixture(scope="module")
def guarded(build_folder):
    return built(build_folder, "guarded", "-O1")


@contextmanager
def running(*argv, **options):
    """Yields the program, the vault's id, and the addresses that it has told."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    options = {"env": {}, "text": True, "start_new_session": True} | pipes | options
    with subprocess.Popen(argv, **options) as main:
        try:
            pid, dumpable, *addresses = main.stdout.readline().split()
            microns = children_of(main.pid)
            assert dumpable == "0" and int(pid) in microns and len(microns) == 3
            yield main, int(pid), [int(address, 16) for address in addresses]
        finally:
            main.kill()
    wait_until(lambda: not any(map(is_running, microns)))


def mapping_at(pid, address):
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        start, end = (int(each, 16) for each in line.split()[0].split("-"))
        if start <= address < end:
            return line
    return ""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may look at a micron")
def test_all_its_memory_is_secret(guarded):
    with running(guarded, "idle") as (main, vault, addresses):
        assert Path(f"/proc/{vault}/comm").read_text() == "vault\n"
        assert "Seccomp:\t2" in Path(f"/proc/{vault}/status").read_text()
        assert not any("secretmem" in os.readlink(fd) for fd in Path(f"/proc/{vault}/fd").iterdir())
        with open(f"/proc/{vault}/mem", "rb", 0) as memory:
            for address in addresses:
                assert "/secretmem" in mapping_at(vault, address)
                with pytest.raises(OSError):
                    os.pread(memory.fileno(), 1, address)
        with open(f"/proc/{main.pid}/mem", "rb", 0) as memory:
            assert os.pread(memory.fileno(), 32, addresses[0]) == bytes(32)


@pytest.mark.needs("ptrace")
@pytest.mark.parametrize("wipes", [True, False], ids=["deployed", "without its wipes"])
def test_a_call_leaves_nothing_in_registers_or_messages(wipes, guarded, runtime, folder):
    if not wipes:
        (folder / "flaws.h").write_text(
            '#include <string.h>\n#include "gate.h"\n'
            "#define explicit_bzero(...)\n#define wipe_registers()\n"
        )
        flaws = "-include", "flaws.h"
        guarded = folder / "unwiped"
        source = SOURCES / "guarded.c"
        assert split(*FLAGS, source, "-o", guarded, micron_runtime=runtime(folder, *flaws))
    key = os.urandom(32)
    (folder / "key").write_bytes(key)
    (folder / "input").write_bytes(key * 128)
    with (folder / "input").open("rb") as given:
        options = ["--key", folder / "key", "--proof", "true"]
        report = report_of("check", *options, "--", guarded, "passing", stdin=given)
    regions = {finding["region"] for case in report["cases"] for finding in case["findings"]}
    assert (report["verdict"], "register" in regions) == (
        ("pass", False) if wipes else ("fail", True)
    )


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        (0, "the micron 'vault' was ended by signal 11"),
        (1, "the micron 'vault' was ended by signal 6"),
        (2, "the micron 'vault' has ended"),
        (3, "the micron 'vault' has ended, or the channel to it was cut"),
        (4, "--micron-stack"),
        (5, "in the micron 'vault', another program was to be started"),
        (7, "the system call prctl"),
    ],
)
@pytest.mark.parametrize("way", ["direct", "relayed"])
def test_a_micron_that_fails_ends_the_program(guarded, way, how, cause, folder):
    status, output, errors = outcome(guarded, way, how, cwd=folder)
    assert (status, output) == (1, "") and cause in errors


def test_a_larger_stack(build_folder):
    roomy = built(build_folder, "guarded", "-O1", micron_stack_kib=512)
    assert outcome(roomy, "direct", 4) == (0, "went on\n", "")


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("smuggled 41", 1, "in the micron 'quiet', the system call socket"),
        ("smuggled 257", 1, "the system call openat"),
        ("smuggled 101", 1, "the system call 101 was made, which no micron may make"),
        ("smuggled 39", 0, ""),
        ("wrapping", 1, "a call of sum() has a negative size, or more than 256 MiB"),
        ("negative", 1, "a call of first() has a negative size"),
        ("overlapping", 1, "fill() has two MICRON_OUT buffers that overlap"),
        ("adjoining", 0, ""),
        ("reentering", 1, "nap() was called by a signal's handler"),
        ("direct 6", 0, "a forked child returned from misbehave()"),
        ("forked_unseen", 0, "nap() was called in a child that has no microns"),
    ],
)
def test_what_it_refuses(guarded, arguments, status, cause):
    found, _, errors = outcome(guarded, *arguments.split())
    assert found == status and cause in errors and bool(errors) == bool(cause)


def test_a_micron_lends_no_content_and_takes_back_no_input(guarded):
    assert outcome(guarded, "lending") == (0, f"{ord('i')}\n", "")


@pytest.mark.parametrize("mode", ["slow", "slow_and_interrupted"])
def test_a_call_may_take_longer_than_the_patience(guarded, mode):
    assert outcome(guarded, mode, env=IMPATIENT) == (0, "", "")


def test_a_silent_micron_stops_the_program_in_spite_of_signals(guarded):
    with running(guarded, "calling_for_ever", env=IMPATIENT) as (main, vault, _):
        os.kill(vault, signal.SIGSTOP)
        assert main.wait(30) == 1 and "not acknowledged in time" in main.stderr.read()


@pytest.mark.parametrize("mode", ["idle", "calling_for_ever"])
@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "signal 9"), (signal.SIGTERM, "SIGTERM came")]
)
def test_killing_a_micron_ends_the_program(guarded, mode, number, cause):
    with running(guarded, mode) as (main, vault, _):
        microns = children_of(main.pid)
        os.kill(vault, number)
        assert main.wait(30) == 1
        assert not any(map(is_running, microns))
        assert cause in (errors := main.stderr.read()) and "'vault'" in errors


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_to_the_group_ends_it_as_it_would_one_process(guarded, number):
    with running(guarded, "idle") as (main, _, _):
        os.killpg(main.pid, number)
        assert (main.wait(30), main.stderr.read()) == (-number, "")


def test_not_even_a_stopped_micron_outlives_the_program(guarded):
    with running(guarded, "idle") as (_, vault, _):
        os.kill(vault, signal.SIGSTOP)
        wait_until(lambda: "\nState:\tT" in Path(f"/proc/{vault}/status").read_text())


def test_nor_does_one_that_hangs_in_an_exit_handler(guarded):
    with running(guarded, "hanging_at_the_end") as (_, vault, _):
        assert is_running(vault)


def test_the_channel_does_not_take_the_place_of_closed_streams(guarded):
    script = 'ulimit -n 100; exec "$0" lending <&- >&- 2>&-'
    assert outcome("/bin/bash", "-c", script, guarded)[0] == 0


def test_lost_output_is_named(build_folder):
    with open("/dev/full", "w") as full:
        argv = built(build_folder, "crossing", "-O2"), "errors_and_output"
        errors = subprocess.run(argv, stdout=full, stderr=subprocess.PIPE, text=True).stderr
    assert "output to stdout was lost: No space left" in errors


def test_the_microns_have_ended_when_the_program_has(guarded):
    with running(guarded, "idle") as (main, _, _):
        microns = children_of(main.pid)
        main.stdin.close()
        assert main.wait(30) == 0 and not any(Path(f"/proc/{pid}").exists() for pid in microns)


def test_bad_surroundings_are_named(guarded):
    def lock_little():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (16384, 16384))
        ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK, 0, 0, 0)  # or root is exempt

    def open_few():
        resource.setrlimit(resource.RLIMIT_NOFILE, (8, 8))

    for options, cause in [
        ({"preexec_fn": lock_little}, "ulimit -l"),
        ({"preexec_fn": open_few}, "ulimit -n"),
        ({"env": {"MICRON_PATIENCE": "soon"}}, "MICRON_PATIENCE takes seconds"),
    ]:
        status, output, errors = outcome(guarded, "lending", **options)
        assert (status, output) == (2, "") and cause in errors


@pytest.fixture(scope="module")
def runtime():
    """Builds the runtime from its sources, with all its names visible."""

    def build(folder, *flags):
        parts = [*NATIVE.glob("micron/runtime/*.[cS]"), *NATIVE.glob("micron/split/*.[cS]")]
        parts = [path for path in parts if path.name != "plain_channel.c"]
        parts += [NATIVE / "core" / name for name in ("aes.c", "ocb.c", "hmac.c")]
        flagged = [p for p in parts if p.suffix == ".c"]
        base = ["gcc", "-c", "-O1", "-fPIC", "-D_GNU_SOURCE", *INCLUDES]
        subprocess.run([*base, *flags, *flagged], check=True, cwd=folder)
        subprocess.run([*base, *set(parts) - set(flagged)], check=True, cwd=folder)
        subprocess.run(["ld", "-r", "-o", "all", *folder.glob("*.o")], check=True, cwd=folder)
        return folder / "all"

    return build


INCLUDES = [f"-I{NATIVE / part}" for part in ("core", "micron/runtime", "micron/split")]


@pytest.fixture(scope="module")
def hostile_caller(build_folder, runtime):
    (folder := build_folder / "hostile").mkdir()
    arguments = *INCLUDES, SOURCES / "hostile_caller.c", "-o", folder / "program"
    assert split(*arguments, micron_runtime=runtime(folder))
    return folder / "program"


SIZES = [
    "longer",
    "negative",
    "beyond the message",
    "huge",
    "unterminated",
    "empty string",
    "short",
]


@pytest.mark.parametrize(
    ("forgery", "cause"),
    [
        *((each, "a call of open_to_main() has a wrong size") for each in SIZES),
        ("no function", "a function that is not here"),
        ("another micron's", "a function that is not here"),
        ("an answer", "out of turn"),
        (
            "not its to call",
            "only_for_other() was called by 'main', which the program's call graph",
        ),
        ("a copy", "'main' asked for a copy"),
    ],
)
def test_a_caller_that_has_the_keys_gets_only_what_the_source_allows(
    hostile_caller, forgery, cause
):
    status, output, errors = outcome(hostile_caller, forgery)
    assert (status, output) == (1, "") and "in the micron 'vault'" in errors and cause in errors


def test_that_caller_is_answered_when_it_forges_nothing(hostile_caller):
    assert outcome(hostile_caller, "nothing") == (0, f"answered {ord('b') + 3}\n", "")


def test_the_manual_counts_the_table():
    table = (NATIVE / "micron/runtime/system_calls.def").read_text()
    counts = Counter(re.findall(r"^(?:CALL|SOME)\(\w+, (\w+)", table, re.M))
    page = (NATIVE.parent / "docs/split.md").read_text()
    rows = {name.upper(): int(n) for name, n in re.findall(r"^\| `(\w+)` \| (\d+) \|", page, re.M)}
    assert rows == counts and f"| In all | {counts.total()} |" in page


def test_the_runtime_keeps_its_names_to_itself():
    listing = subprocess.check_output(["nm", "-gj", "--defined-only", native_file("libmicron.a")])
    assert [n for n in listing.split() if b":" not in n] == [b"micron_call_v1", b"micron_plan_v1"]
