"""`pudica bench`: that it measures, checks and judges. No test asks for a speed."""

import json
import os
import re
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from pudica.lab import api
from pudica.lab.bench import contenders, https, neighbour, operations
from pudica.lab.bench.baseline import Baseline
from pudica.lab.bench.libraries import Libcrypto, find_libraries
from pudica.lab.bench.plan import BenchPlan
from pudica.lab.bench.runner import run_bench
from pudica.lab.verdicts.measurements import judge_baseline
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.validators.errors import InputError, PudicaError
from support.keys import seeded_key
from support.tools import (
    PUDICA,
    TESTS,
    assert_refused,
    children_of,
    is_running,
    program,
    pudica,
    report_of,
    wait_until,
)

pytestmark = pytest.mark.needs("aesni")

TWIN = "peapods-notsx"


@pytest.fixture
def plan(folder, monkeypatch):
    monkeypatch.setattr(operations, "ROUND_SECONDS", 0.02)
    monkeypatch.setattr(https, "REQUESTS", {1: 4, 4: 8})
    return BenchPlan(replace(this_machine(), rtm=False, ifma=False), folder, 1, 2, print, cpus=2)


@pytest.fixture
def newer():
    """Where OpenSSL 3.5 is installed."""
    if not (path := os.environ.get("PUDICA_TEST_OPENSSL")):
        pytest.skip("no OpenSSL 3.5: install micromamba, and use scripts/test")
    return Path(path)


def version_of(openssl):
    said = subprocess.check_output([openssl, "version"], text=True)
    return said.partition("(Library: ")[2].rstrip(")\n")


@pytest.fixture
def flawed(plan, folder, build_folder):
    """Gives the plan's service one of the flaws in flawed.c."""

    def add(flaw):
        library, script = program(build_folder, "flawed", "-shared", "-fPIC"), folder / "flawed"
        variables = f"FLAW={flaw} LD_PRELOAD={library}"
        script.write_text(f'#!/bin/sh\n{variables} exec {plan.subject.program} "$@"\n')
        script.chmod(0o700)
        plan.ours[0] = replace(plan.subject, program=script)

    return add


def tables_of(report):
    assert report.verdict == "pass", [case.reason for case in report.cases]
    return {table.name: table.rows for table in report.tables}


def test_operations(plan):
    report = run_bench(plan, ["sizes", "threads", "splits"])
    tables = tables_of(report)
    services = [TWIN, "peapods", "micron", "openssl", "mbedtls"]
    for name, column, values, names in (
        ("key_sizes", "bits", (1024, 2048, 3072, 4096), services),
        ("threads", "threads", (1, 2), services),
        ("splits", "splits", (1, 8, 128, 256), services[:2]),
    ):
        rates = {(row["service"], row[column]): row["ops_per_second"] for row in tables[name]}
        assert rates.keys() == {(service, value) for service in names for value in values}
        assert all(rate is None if key[0] == "peapods" else rate > 0 for key, rate in rates.items())
    assert any(note.startswith("Not measured: peapods, ") for note in report.notes)
    assert {row["ratio"]: row["goal"] for row in tables["goals"] if TWIN in row["ratio"]} == {
        f"{TWIN} / openssl, 2048 bits": "at least 1",
        f"{TWIN} / mbedtls, 2048 bits": "at least 3",
        f"{TWIN} / openssl, 3072 bits": "at least 1",
        f"{TWIN} / openssl, 4096 bits": "at least 1",
        f"{TWIN}, 2 threads / 1": "at least 1.8",
        f"{TWIN}, time of 8 splits / 1": "at most 1.05",
        f"{TWIN}, time of 128 splits / 1": "at most 1.3",
    }
    told = {row["service"]: row["back_end"] for row in tables["services"]}
    assert told[TWIN] == told["micron"] == this_machine().back_end
    assert told["openssl"].startswith(f"{version_of('/usr/bin/openssl')}; ")
    assert told["mbedtls"].lower().startswith("mbed tls ")


def test_a_named_openssl_is_timed_and_the_faster_decides(newer, monkeypatch):
    monkeypatch.setattr(operations, "KEY_SIZES", [3072])
    tables = tables_of(api.bench("sizes", libcrypto=newer, rounds=1))
    told = {row["service"]: row["back_end"] for row in tables["services"]}
    version, _, file = told["openssl-3.5"].split("; ")
    assert version == version_of(newer / "bin" / "openssl")
    assert Path(file).samefile(newer / "lib" / "libcrypto.so.3")
    rows = [row for row in tables["ratios"] if re.match(rf"{TWIN} / openssl(-3.5)?,", row["ratio"])]
    (deciding,) = (row for row in rows if "goal" in row)
    assert len(rows) == 2 and deciding["median"] == min(row["median"] for row in rows)


def test_a_library_is_known_by_what_it_says_and_timed_once(plan, newer, folder):
    copy = Path(shutil.copy(newer / "lib" / "libcrypto.so.3", folder / "libcrypto 9.9; é.so"))
    paths = [newer, newer / "lib", plan.libraries[0].file, copy]
    names = [library.name for library in find_libraries(paths, plan.keys)]
    assert names == ["openssl", "openssl-3.5", "openssl-3.5-2"]


def test_what_is_no_libcrypto_is_refused(folder, build_folder):
    (text := folder / "text").write_text("no library")
    for path, cause in (
        (folder / "missing", "there is no "),
        (folder, "has 0 copies"),
        (text, "cannot time"),
        (program(build_folder, "flawed", "-shared", "-fPIC"), "no libcrypto"),
    ):
        assert_refused(pudica("bench", "--part=soak", "--libcrypto", path), cause)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"parts": ["size"]}, "no part 'size'"), ({"rounds": 0}, "rounds is from 1 to 1000")],
)
def test_bad_options_are_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        api.bench(**changes)


@pytest.mark.needs("adx")
def test_the_environment_does_not_slow_the_peer(plan, monkeypatch, folder):
    (folder / "openssl.cnf").write_text(
        "openssl_conf = a\n[a]\nalg_section = b\n[b]\ndefault_properties = provider=none\n"
    )
    hindrances = {"OPENSSL_ia32cap": ":~0x280000", "OPENSSL_CONF": str(folder / "openssl.cnf")}
    with monkeypatch.context() as patch:
        for name, value in hindrances.items():
            patch.setenv(name, value)
        assert plan.libraries[0].uses_all_of(this_machine())

    def seen_with(name):
        with replace(plan.openssl[0], environment={name: hindrances[name]}).start(
            plan.keys
        ) as peer:
            return Libcrypto.described_as(peer.arithmetic).features

    assert seen_with("OPENSSL_ia32cap") == set()
    with pytest.raises(PudicaError, match="cannot use"):
        seen_with("OPENSSL_CONF")


@pytest.mark.needs("adx")
def test_with_ifma_the_slower_rows_are_shown_and_decide_nothing(plan, monkeypatch):
    monkeypatch.setattr(operations, "KEY_SIZES", [2048])
    plan = replace(plan, machine=replace(plan.machine, ifma=True))
    # As this library would describe itself on such a CPU.
    vars(plan)["libraries"] = [replace(plan.libraries[0], features={"adx", "ifma"})]
    earlier = Baseline({f"{TWIN} / openssl-noifma, 2048 bits": 0.001}, "", 0.1)
    tables = tables_of(run_bench(plan, ["sizes"], baseline=earlier))
    goals = {row["ratio"]: row.get("goal") for row in tables["ratios"]}
    assert goals[f"{TWIN} / openssl, 2048 bits"] == "at least 1.2"
    assert goals["micron / openssl, 2048 bits"] == "at least 0.85"
    assert goals[f"{TWIN} / openssl-noifma, 2048 bits"] is None
    assert goals[f"{TWIN}-adx / openssl, 2048 bits"] is None
    told = {row["service"]: row["back_end"] for row in tables["services"]}
    assert told[f"{TWIN}-adx"] == "adx"
    assert "env::~0x200000" in told["openssl-noifma"] and "env:" not in told["openssl"]
    assert Libcrypto.described_as(told["openssl-noifma"]).features == {"adx"}


def test_a_released_baseline_is_compared(plan):
    earlier = Baseline.load(TESTS / "released/92e2666/reports/bench.json", ["splits"], 0.1)
    rows = run_bench(plan, ["splits"], baseline=earlier).tables[1].rows
    assert len(rows) == 3 and all(row["now"] > 0 for row in rows)


def test_https_on_a_named_openssl(plan, newer):
    tables = tables_of(run_bench(replace(plan, libcrypto=[newer]), ["https"]))
    told = {row["service"]: row["back_end"] for row in tables["services"]}
    for server in ("nginx", "apache"):
        assert told[server] == version_of("/usr/bin/openssl")
        assert told[f"{server} on openssl-3.5"] == version_of(newer / "bin" / "openssl")
    medians = {row["ratio"]: row["median"] for row in tables["ratios"]}
    goals = [row for row in tables["goals"] if TWIN in row["ratio"]]
    assert len(goals) == 6
    for row in goals:
        load = row["ratio"].partition(", ")[2]
        assert row["median"] == min(medians[f"nginx{on}, {load}"] for on in ("", " on openssl-3.5"))


def test_https(plan):
    rows = tables_of(run_bench(plan, ["https"]))["https"]
    measured = [row for row in rows if row["per_second"]]
    assert {(row["server"], row["protocol"], row["key"]) for row in measured} == {
        (server, protocol, key)
        for server in ("nginx", "apache")
        for protocol in ("TLS1.2", "TLS1.3")
        for key in ("plain", TWIN, "micron")
    }
    assert all(row["p95_ms"] > 0 and row["cpu_us_each"] > 0 for row in measured)


def test_refused_handshakes_are_no_speed(plan, monkeypatch):
    assert plan.libraries  # they are tried while services still get the right key
    other, start = LabKeys.of({"web": seeded_key()}), contenders.Contender.start
    monkeypatch.setattr(
        contenders.Contender, "start", lambda self, _, *a, **k: start(self, other, *a, **k)
    )
    report = run_bench(plan, ["https"])
    assert report.verdict == "fail" and "served 0 of 8 pages" in report.cases[0].reason


def test_neighbour(plan, monkeypatch):
    monkeypatch.setattr(neighbour, "WORKLOADS", {"memory": neighbour.WORKLOADS["memory"]})
    monkeypatch.setattr(neighbour, "RATE", 5)
    rows = tables_of(run_bench(plan, ["neighbour"]))["neighbour"]
    slowed = [row["beside"] for row in rows if row["score"] and "slowdown_percent" in row]
    assert slowed == [TWIN, "openssl"]


def test_a_missing_package_is_named(plan, monkeypatch, folder):
    (folder / "setpriv").symlink_to(shutil.which("setpriv"))
    monkeypatch.setenv("PATH", str(folder))
    report = run_bench(plan, ["neighbour"])
    assert (report.verdict, report.cases[0].verdict) == ("inconclusive", "skipped")
    assert "install stress-ng" in report.cases[0].reason
    assert any("mbedtls" in note and "install gcc" in note for note in report.notes)
    report = run_bench(plan, ["https"])
    assert report.reason.endswith("goals met: 0 of 12, and 12 not measured")


def test_soak():
    report = report_of("bench", "--part=soak", "--soak-seconds=3")
    assert report["verdict"] == "pass", report["cases"][0]["reason"]
    row = report["tables"][0]["rows"][-1]
    assert row["descriptors"] > 256 and row["connections"] > 256 and row["answers"] >= 256


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ("memory", "the service grew"),
        ("descriptors", "descriptors grew"),
        ("answer", "wrong result"),
        ("death", "lost the service"),
    ],
)
def test_the_soak_catches(plan, flawed, flaw, cause):
    flawed(flaw)
    vars(plan)["keys"] = LabKeys.of({"k": seeded_key(1024)})
    report = run_bench(plan, ["soak"])
    assert report.verdict == "fail" and cause in report.cases[0].reason


def test_a_slowed_service_misses_its_goal_and_its_baseline(plan, flawed, monkeypatch):
    monkeypatch.setattr(operations, "KEY_SIZES", [2048])
    flawed("delay")
    name = f"{TWIN} / openssl, 2048 bits"
    vars(plan)["rounds"] = 5
    report = run_bench(plan, ["sizes"], baseline=Baseline({name: 1}, "", 0.1))
    assert report.verdict == "fail" and report.cases[-1].reason == f"regressed: {name}"
    assert next(row for row in report.tables[-1].rows if row["ratio"] == name)["met"] == "no"


def test_the_baseline_option(folder):
    bench, path = ["--part=splits", "--rounds=1"], folder / "report.json"
    result = pudica("bench", *bench, "--out", folder)
    assert result.returncode == 0 and "Operations by splits" in result.stdout
    earlier = json.loads(path.read_text())

    def against(median, *options, encoding="utf-8"):
        for row in earlier["tables"][-1]["rows"]:
            row["median"] = median
        path.write_text(json.dumps(earlier), encoding)
        return pudica("bench", "--baseline", path, *options)

    assert against(1000, *bench, encoding="utf-16").returncode == 0
    assert against(0.001, *bench, "--out", folder).returncode == 1
    assert_refused(against(1, "--part=https"), "no ratio of the parts")

    good = path.read_text()
    medians = ("null", '"x"', "NaN", -1, 0, "true")
    bad = [good.replace('"median": 1', f'"median": {value}') for value in medians]
    cut_off = json.dumps(earlier | {"verdict": "inconclusive", "complete": False})
    unassigned = '"prat"'.join(good.rsplit('"part"', 1))
    for text in (*bad, cut_off, unassigned, "", "[" * 100_000, good.replace('"bench"', '"run"')):
        path.write_text(text)
        with pytest.raises(InputError, match=r"report\.json"):
            Baseline.load(path, ["splits"], 0.1)
    path.write_text(good)
    reason = judge_baseline(Baseline.load(folder, ["splits"], 0.1).trends([]), []).reason
    assert reason.startswith("not measured")


def test_an_interrupt_leaves_nothing(folder):
    def family(pid):
        return [each for child in children_of(pid) for each in (child, *family(child))]

    folder.chmod(0o711)
    environment = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen([*PUDICA, "bench", "--part=https"], env=environment) as process:
        wait_until(lambda: list(folder.glob("*/percentiles")), 120)
        started = family(process.pid)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM and len(started) > 4
    wait_until(lambda: not any(map(is_running, started)), 5)
    assert not list(folder.iterdir())
