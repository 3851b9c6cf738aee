"""`pudica bench --under`, with good and bad launchers. No test asks for a speed."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from pudica.lab import api
from pudica.lab.bench.cost import energy, launcher, peer, pubsub, redis, simulated, stress, sweep
from pudica.lab.bench.cost import generator as generating
from pudica.lab.bench.cost import stage as staging
from pudica.lab.bench.cost import trials as settling
from pudica.reports.page import to_html
from pudica.validators.errors import InputError
from support.powercap import Powercap
from support.tools import PUDICA, assert_refused, descendants_of, is_running, pudica, wait_until

PARTS = ["memory", "redis", "pubsub"]


@pytest.fixture(autouse=True)
def small(monkeypatch):
    for module, values in {
        settling: {"MOST_ROUNDS": 1},
        staging: {"IDLE_SECONDS": 0.01},
        sweep: {"SIZES_KIB": (16, 256)},
        stress: {"SIZES_KIB": (256,), "METHODS": {"swap": (4,)}},
        simulated: {"SIZES_KIB": (16,), "WARM_UP": 128, "COUNTED": 128},
        redis: {"LOAD_SECONDS": {3000: 1}, "YCSB_RECORDS": 100, "RATES": (1000, 2000)},
        pubsub: {"EVENT_BYTES": (64,), "RATES": (1000, 2000), "WARM_UP_EVENTS": 10},
        generating: {"PROBES": 1, "LEAST_REQUESTS": 20},
        peer: {"COMMANDS": {n: c._replace(requests=8192) for n, c in peer.COMMANDS.items()}},
    }.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(redis, "SCANNED_KEYS", 1)
    monkeypatch.setattr(launcher, "WATCH_SECONDS", 0.01)
    monkeypatch.setattr(redis, "SPIKE_US", float("inf"))


@pytest.fixture(autouse=True)
def nothing_is_left(monkeypatch, folder):
    """Finds processes by their environment, as a daemon is nobody's descendant."""
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield
    left = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            told = (process / "environ").read_bytes() + (process / "cmdline").read_bytes()
        except OSError:
            continue
        left += [told] if bytes(folder) in told else []
    assert not left and not [*folder.glob("pudica-*")]


def shell(script):
    return f"sh -c {shlex.quote(script)} launcher"


def tables_of(report):
    assert report.verdict == "pass", [case.reason for case in report.cases]
    return {table.name: table.rows for table in report.tables}


def test_only_the_workloads_run_under_the_launcher(folder):
    log = folder / "launched"
    report = api.bench(under=shell(f'basename "$1" >>{log}; exec "$@"'), rounds=1)
    tables = tables_of(report)
    assert [(case.target, case.attack) for case in report.cases] == [("sh", p) for p in PARTS]
    assert log.read_text().split() == ["bench-sweep", "stress-ng", "redis-server", "redis-server"]
    assert [len(tables[part]) for part in PARTS] == [9, 4, 2]
    for row in (row for part in PARTS for row in tables[part]):
        speeds = row["under_per_second"], row["per_second"]
        if row.get("by") == "latency":
            speeds = row["p50_us"], row["under_p50_us"]
        assert row["kept"] == pytest.approx(speeds[0] / speeds[1], rel=0.01)
        assert row["spread"] == 0 and "under_joules_each" in row
    assert [row["goal"] for row in tables["goals"] if row["median"]] == 2 * ["at least 0.8"]
    page = to_html(report)
    for words in ("Bandwidth in MB/s", "against requests a second", "against events a second"):
        assert words in page
    assert page.count("<aside>") == page.count("columns are theirs") == 3


LAUNCHERS = {
    "swallows output": shell('"$@" >/dev/null 2>&1'),
    "is noisy": shell('head -c 3000000 /dev/urandom; "$@" 2>&1 | cat; echo "] vm 1 2"'),
    "clears and moves": "env -i -C /",
    "closes descriptors": shell('exec "$@" <&- 3>&- 4>&- 5>&-'),
    "goes into the background": "setsid --fork",
    "leaves a daemon": shell('setsid --fork sleep 1000; exec "$@"'),
    "has other files": shell(
        "for a; do shift; case $a in --log-file=*) a=--log-file=/none/log;; esac; "
        'set -- "$@" "$a"; done; exec "$@"'
    ),
    "valgrind": "valgrind --tool=none",
}


@pytest.mark.parametrize("kind", LAUNCHERS)
def test_launchers_that_work(kind):
    tables = tables_of(api.bench(["memory", "pubsub"], under=LAUNCHERS[kind], rounds=1))
    assert all(row["kept"] > 0 for row in tables["memory"] + tables["pubsub"])


@pytest.mark.parametrize("beside", ["while :; do :; done", "sleep 1000"])
def test_a_launcher_that_burdens_the_plain_side_is_named(monkeypatch, beside):
    monkeypatch.setattr(launcher, "WATCH_SECONDS", 0.5)
    monkeypatch.setattr(settling, "BUSY_CPUS", 0.02)  # which it gets also on a busy machine
    report = api.bench("pubsub", under=shell(f'{beside} & exec "$@"'), rounds=1)
    assert ("Kept may be too high" in report.tables[0].note) == ("while" in beside)


def test_loopback(folder):
    log = folder / "addresses"
    under = shell(f'echo "$PUDICA_ADDRESS" >>{log}; exec "$@"')
    tables_of(api.bench(["memory", "pubsub"], under=under, loopback=True, rounds=1))
    assert [word.isdecimal() for word in log.read_text().split()] == [True, True]


def test_a_long_temporary_folder(folder, monkeypatch):
    (long := folder / (120 * "é")).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    tables_of(api.bench(["memory", "redis"], under="env", rounds=1))
    assert not [*long.iterdir()]


@pytest.mark.parametrize("part", ["memory", "pubsub"])
@pytest.mark.parametrize(
    ("under", "cause"),
    [
        ("true", "under true never ran: the launcher exited with 0"),
        ("echo", "never ran"),
        (shell("echo no enclave >&2; exit 7"), r"failed: the launcher exited with 7 \(no enclave"),
        (shell("kill -9 $$"), "ended by signal 9"),
        (shell("sleep 1000"), "gave no answer in 1 s"),
        (shell("trap '' TERM; while :; do echo noise; sleep 0.1; done"), r"no answer.*\(noise"),
    ],
    ids=["true", "echo", "fails", "killed", "hangs", "stubborn"],
)
def test_launchers_that_never_start_the_workload(monkeypatch, part, under, cause):
    launched = launcher.launched

    def impatient(which, *arguments):
        monkeypatch.setattr(launcher, "START_SECONDS", 1 if which and "no answer" in cause else 60)
        return launched(which, *arguments)

    monkeypatch.setattr(staging, "launched", impatient)
    with pytest.raises(InputError, match=cause):
        api.bench(part, under=under, rounds=1)


def for_stress_ng(script):
    return shell(f'case $1 in *stress-ng) {script};; *) exec "$@";; esac')


LOGS_ERRORS = "for a; do case $a in --log-file=*) echo detected 2 bit errors >${a#*=};; esac; done"
FAKE_SWEEP = """
import socket, sys
link, _ = socket.create_server(sys.argv[2], family=socket.AF_UNIX).accept()
while order := link.recv(40):
    link.sendall(order[-8:] if not order[0] else bytes(8))
"""


@pytest.mark.parametrize(
    ("part", "under", "verdict", "cause"),
    [
        ("pubsub", shell('"$@"; exit 3'), "inconclusive", "the launcher exited with 3"),
        ("memory", shell('"$@"; exit 3'), "inconclusive", "the launcher exited with 3"),
        ("memory", for_stress_ng("true"), "inconclusive", "stress-ng under sh never ran"),
        ("memory", for_stress_ng('"$@"; false'), "inconclusive", "stress-ng under sh failed"),
        ("memory", for_stress_ng('"$@" --vm-ops=1'), "inconclusive", "did 1 of 4 operations"),
        ("memory", for_stress_ng("echo '] vm 4 999 0 0 0.004 0'"), "inconclusive", "a clock"),
        ("memory", for_stress_ng("echo detected 2 memory errors; false"), "fail", "read other"),
        ("memory", for_stress_ng(LOGS_ERRORS), "fail", "read other"),
        ("memory", [sys.executable, "-c", FAKE_SWEEP], "fail", "sequential read gave other"),
    ],
    ids=["server", "sweep", "skips", "fails", "idles", "clock", "errors", "logged", "no work"],
)
def test_trouble_later_on_gives_no_figure(part, under, verdict, cause):
    report = api.bench(part, under=under, rounds=1)
    assert report.verdict == verdict and cause in report.cases[0].reason
    assert not report.tables


def test_the_rate_rises_until_latency_spikes(monkeypatch):
    monkeypatch.setattr(redis, "RATES", (1000, 2000, 4000, 8000, 16000))
    monkeypatch.setattr(redis, "SPIKE_US", 1000)
    latencies = {1000: 200, 2000: 25, 4000: 300, 8000: 5000}
    monkeypatch.setattr(generating.Generator, "probe", lambda *args: latencies[args[-1]])
    rows = tables_of(api.bench("redis", rounds=1))["redis"]
    measures = {row["rate"]: row["by"] for row in rows if "rate" in row}
    assert measures == {1000: "latency", 2000: "latency", 4000: "rate", 8000: "rate"}


def test_energy_reaches_the_rows(folder, monkeypatch):
    powercap, read = Powercap(folder), energy.Meter._read
    monkeypatch.setattr(energy, "POWERCAP", folder / "none")
    (row, _) = tables_of(api.bench("pubsub", rounds=1))["pubsub"]
    assert row["joules_each"] is None and "kept" not in row

    def drawing(meter):  # almost nothing while it is calibrated, and then 50 J a turn
        powercap.add("intel-rapl:0", 50 if meter.idle_watts else 1e-6)
        return read(meter)

    monkeypatch.setattr(energy, "POWERCAP", powercap.root)
    monkeypatch.setattr(energy.Meter, "_read", drawing)
    report = api.bench("pubsub", under="env", rounds=1)
    for row in tables_of(report)["pubsub"]:
        each = pytest.approx(50 / (row["rate"] * generating.TURN_SECONDS), rel=0.01)
        assert row["joules_each"] == each and row["under_joules_each"] == each
    assert "Joules for each operation" in to_html(report)


def test_a_baseline_from_another_machine(folder):
    parts, path = ["memory", "pubsub"], folder / "report.json"
    api.write_report(api.bench(parts, rounds=1), folder)
    text = path.read_text()

    def against(speed, **options):
        earlier = json.loads(text)
        for table in earlier["tables"]:
            for row in table["rows"] if table["name"] in parts else ():
                row.update(per_second=speed, p50_us=speed and 1e6 / speed)
        path.write_text(json.dumps(earlier))
        return api.bench(parts, rounds=1, baseline=folder, **options)

    report = against(0.001)
    tables = tables_of(report)
    assert len(tables["baseline"]) == 11 and "the baseline" in to_html(report)
    for row in tables["memory"]:
        assert row["kept"] == pytest.approx(row["per_second"] / 0.001, rel=0.01)
    report = against(1e14)
    assert report.verdict == "fail" and report.cases[-1].reason.count("to the baseline") == 11
    with pytest.raises(InputError, match="damaged row"):
        against(0)
    with pytest.raises(InputError, match="made without --under"):
        against(1, under="env")
    with pytest.raises(InputError, match="made without --loopback"):
        against(1, loopback=True)
    with pytest.raises(InputError, match="its parts: memory, pubsub"):
        api.bench(baseline=folder)


def test_a_baseline_under_a_launcher(folder):
    earlier = api.bench("pubsub", under="env", rounds=1)
    for kept, verdict in ((1e-9, "pass"), (1e9, "fail")):
        for row in earlier.tables[0].rows:
            row["kept"] = kept
        api.write_report(earlier, folder)
        report = api.bench("pubsub", under="nice", rounds=1, baseline=folder)
        assert report.verdict == verdict and "It ran under `env`" in to_html(report)
    with pytest.raises(InputError, match="made with --under"):
        api.bench("pubsub", baseline=folder)


def test_missing_packages_are_named(folder, monkeypatch):
    env, server = shutil.which("env"), shutil.which("redis-server")
    monkeypatch.setenv("PATH", str(folder))
    report = api.bench(under=env)
    assert report.verdict == "inconclusive"
    packages = [case.reason.rpartition("install ")[2] for case in report.cases]
    assert packages == ["stress-ng", "redis-server", "redis-server"]
    (folder / "redis-server").symlink_to(server)
    goals = tables_of(api.bench("redis", rounds=1))["goals"]
    assert [row["met"] for row in goals] == 2 * ["not measured"]


def test_the_command_refuses():
    assert_refused(pudica("bench", "--under", "env", "--part", "sizes"), "is for the parts memory")
    assert_refused(pudica("bench", "--under", "false", "--json"), "the launcher exited with 1")


@pytest.mark.parametrize(
    ("number", "awaited"),
    [
        (signal.SIGINT, "redis-server"),
        (signal.SIGTERM, "stress-ng"),
        (signal.SIGKILL, "redis-server"),
    ],
)
def test_a_signal_leaves_nothing(folder, number, awaited):
    def workloads():
        family = descendants_of(process.pid)
        try:
            names = [Path(f"/proc/{pid}/comm").read_text() for pid in family]
        except OSError:
            return None
        return family if sum(name.startswith(awaited) for name in names) >= 2 else None

    part = "memory" if awaited == "stress-ng" else "redis"
    quick = (
        "import pudica.lab.bench.cost.sweep as s, pudica.lab.cli as c; s.SIZES_KIB = 16,; c.main()"
    )
    argv = [*PUDICA[:2], "-c", quick, "bench", "--under=setsid --fork", f"--part={part}"]
    argv += ["--rounds=1"] if part == "memory" else []
    with subprocess.Popen(argv, process_group=0) as process:
        started = wait_until(workloads, 120)
        os.killpg(process.pid, number)
    if number == signal.SIGKILL:
        wait_until(lambda: not any(map(is_running, started)))
        shutil.rmtree(*folder.iterdir())
    else:
        assert process.returncode == 128 + number and not any(map(is_running, started))
