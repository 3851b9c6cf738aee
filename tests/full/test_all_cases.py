"""`pudica run --all`, made once: every case, and what each of the slow attacks must show."""

import re

import pytest

from pudica.targets.host.cache_loads import CacheLoad
from pudica.targets.host.machine import this_machine
from pudica.targets.mimosa import MIMOSA
from pudica.validators.traces.recording import Content
from support.regions import NEEDS_CLANG
from support.reports import validated
from support.tools import report_of

pytestmark = [*NEEDS_CLANG, pytest.mark.usefixtures("guest_is_built")]

GUEST_ATTACKS = ("devmem", "kdump", "cold-boot", "register-log")
BACK_ENDS = ["ifma", "adx", "portable"]
READS_AND_CONTEXT, MEMORY = "bus-read context-read context-forge", "memory-forge memory-replay"
# For each target, the attacks that it passes, and those that expose it.
VERDICTS = {
    "cc-micron": ("channel", ""),
    "cc-micron-plain": ("", "channel"),
    "cc-rsa": ("sweep tamper", ""),
    "cc-rsa-notsx": ("", "sweep"),
    "cc-rsa-trusting": ("", "tamper"),
    "micron": ("live-read over-read channel", "core-dump devmem kdump cold-boot"),
    "micron-plain": ("", "live-read over-read channel"),
    "mimosa": ("devmem kdump cold-boot register-log sweep tamper eviction", ""),
    "mimosa-notsx": ("", "devmem kdump cold-boot register-log sweep eviction"),
    "mimosa-noguard": ("", "register-log"),
    "mimosa-trusting": ("", "tamper"),
    "openssl": ("", "live-read over-read core-dump devmem kdump cold-boot"),
    "peapods": (
        "live-read over-read core-dump sweep tamper residue eviction",
        "devmem kdump cold-boot",
    ),
    "peapods-notsx": ("", "live-read over-read core-dump devmem kdump cold-boot sweep eviction"),
    "peapods-trusting": ("", "tamper"),
    "peapods-careless": ("", "residue"),
    "peapods-xmm7": ("live-read", "core-dump"),
    "xom": (f"{READS_AND_CONTEXT} memory-forge page-trace", "memory-replay ciphertext-watch"),
    "sgx": (f"{READS_AND_CONTEXT} {MEMORY} page-trace ciphertext-watch", ""),
    "sev-es": (f"{READS_AND_CONTEXT} page-trace", f"{MEMORY} ciphertext-watch"),
    "sev": ("bus-read page-trace", f"context-read context-forge {MEMORY} ciphertext-watch"),
    "plain-cpu": ("", f"{READS_AND_CONTEXT} {MEMORY}"),
    "sgx-branching": ("", "page-trace"),
    "sev-spilling": ("", "ciphertext-watch"),
}
# These run only where the machine lacks what they are the controls of.
MODELS_CONTROLS = ("-nowipe", "-unguarded")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    out = tmp_path_factory.mktemp("all-cases")
    printed = report_of("run", "--all", "--out", out, timeout=3000)
    assert validated(out) == printed
    return printed


@pytest.fixture(scope="module")
def cases(report):
    return {(case["target"], case["attack"]): case for case in report["cases"]}


def with_controls(cases, target, attack):
    case = cases[target, attack]
    return [case, *(cases[control, attack] for control in case["controls"])]


def test_every_verdict(report, cases):
    expected = {pair: "exposed" for pair in cases if pair[0].endswith(MODELS_CONTROLS)}
    for target, (passed, exposing) in VERDICTS.items():
        expected |= {(target, attack): "pass" for attack in passed.split()}
        expected |= {(target, attack): "exposed" for attack in exposing.split()}
    wrong = [f"{at}: {c['reason']}" for at, c in cases.items() if c["verdict"] != expected.get(at)]
    assert {pair: case["verdict"] for pair, case in cases.items()} == expected, "\n".join(wrong)
    assert (report["verdict"], report["not_run"]) == ("pass", []), report["reason"]


def test_every_copy_outside_the_guest_has_a_region(cases):
    for (target, attack), case in cases.items():
        copies = [finding for finding in case["findings"] if finding["problem"] == "copy"]
        if attack not in (*GUEST_ATTACKS, "eviction"):
            assert [f["where"] for f in copies if not f["region"]] == [], (target, attack)


def test_the_modelled_processors(cases):
    for target in ("xom", "sgx", "sev-es", "sev"):
        for case in (case for (name, _), case in cases.items() if name == target):
            assert (case["evidence"], case["operations"] >= 20) == ("model", True)
            assert bool(case["controls"]) == (case["verdict"] == "pass")
    for control in (
        cases["sgx-branching", "page-trace"],
        cases["sev-spilling", "ciphertext-watch"],
    ):
        assert {"p", "dp"} <= {exposure["secret"] for exposure in control["exposures"]}
    stopped, went_on = (
        cases[name, "memory-replay"]["details"]["forgeries"] for name in ("sgx", "sev")
    )
    effective = sum(stopped.values()) - stopped["without_effect"]
    assert stopped["stopped_by_processor"] == effective > 1000
    assert went_on["stopped_by_processor"] == 0 < went_on["withheld_by_core"]


def test_the_guests_attacks(report, cases):
    for attack in GUEST_ATTACKS:
        protected, control = cases["mimosa", attack], cases["mimosa-notsx", attack]
        assert protected["operations"] >= 20
        assert protected["evidence"] == MIMOSA.evidence(this_machine())
        assert [check["worked"] for check in protected["details"]["cross_checks"]] == [True, True]
        assert any("vmalloc area of module mimosa" in f["where"] for f in control["findings"])
    for attack in GUEST_ATTACKS[:3]:
        for target in ("micron", "mimosa", "peapods"):
            assert cases[target, attack]["details"]["back_end"] in ("adx", "ifma")
        findings = cases["micron", attack]["findings"]
        assert any("mapping secretmem of service" in finding["where"] for finding in findings)
        findings = cases["peapods", attack]["findings"]
        assert {finding["secret"] for finding in findings} == {"master"}
        assert any("mapping secretmem of service" in finding["where"] for finding in findings)
        assert any("heap of service" in f["where"] for f in cases["openssl", attack]["findings"])
    assert cases["mimosa", "devmem"]["details"]["reads"] >= 20_000
    printed = cases["mimosa-noguard", "register-log"]["findings"]
    assert {(f["secret"], f["encoding"]) for f in printed} == {("master", "hex of 64-bit words")}
    assert not any(row["target"].startswith("mimosa") for row in report["throughput"])


@pytest.mark.parametrize("target", ["peapods", "mimosa"])
def test_sweep(cases, target):
    case, *controls = with_controls(cases, target, "sweep")
    assert (case["verdict"], case["evidence"]) == ("pass", "model"), case["reason"]
    assert re.search(r"[\d,]+ instructions and [\d,]+ abort points", case["reason"])
    assert case["details"]["instructions"] > 10_000_000
    assert case["details"]["abort_points"] > 1000
    assert case["controls"] == [f"{target}-notsx", f"{target}-nowipe"]
    for control in controls:
        assert control["verdict"] == "exposed"
        assert {"copy", "dependence"} <= {finding["problem"] for finding in control["findings"]}
        named = r"written by `.+` in \w+ \(core/\w+\.\w:\d+\).*visible"
        assert any(re.search(named, finding["where"]) for finding in control["findings"])
        files = {frame["file"] for f in control["findings"] for frame in f["written_by"]}
        assert any(file.startswith("core/") for file in files)
    tables = {table["name"]: table["rows"] for table in case["tables"]}
    assert {row["holds"] for row in tables["exempt"]} == set(Content)
    assert case["details"]["back_ends"] == [row["back_end"] for row in tables["back_ends"]]
    assert case["details"]["back_ends"] == BACK_ENDS
    for row in tables["back_ends"]:
        assert row["instructions"] > 10_000_000 and row["abort_points"] > 1000 and row["kernels"]
    assert tables["back_ends"][0]["kernels"] == 12  # three for each size
    sizes = [(row["back_end"], row["bits"]) for row in tables["write_sets"]]
    assert sizes == [(each, bits) for each in BACK_ENDS for bits in (1024, 2048, 3072, 4096)]
    assert all(150 < row["lines"] < 400 and row["fullest_set"] < 8 for row in tables["write_sets"])


@pytest.mark.parametrize("target", ["peapods", "mimosa", "cc-rsa"])
def test_tamper(cases, target):
    case, trusting, _ = with_controls(cases, target, "tamper")
    assert (case["verdict"], case["evidence"]) == ("pass", "model"), case["reason"]
    assert case["controls"] == [f"{target}-trusting", f"{target}-nowipe"]
    rows, details = case["tables"][0]["rows"], case["details"]
    assert details["back_ends"] == (["adx"] if target == "cc-rsa" else BACK_ENDS)
    for back_end in details["back_ends"]:
        own = [row for row in rows if row["back_end"] == back_end]
        assert {row["transaction"] for row in own if row["read"] == "inside"} == {1, 2, 3}
        assert {row["transaction"] for row in own if row["read"] == "outside"} == {0, 1, 2, 3}
    assert details["words"] == sum(row["words"] for row in rows) > 700
    assert details["changes"] > 3 * details["words"]
    assert f"tried {details['words']:,} words" in case["reason"]
    assert trusting["verdict"] == "exposed"
    assert {finding["problem"] for finding in trusting["findings"]} == {"dependence", "forgery"}
    assert "is aimed at" in trusting["reason"]


def test_sweep_on_the_rsa_example(cases):
    verdicts = {case["target"]: case["verdict"] for case in with_controls(cases, "cc-rsa", "sweep")}
    assert verdicts == {"cc-rsa": "pass", "cc-rsa-notsx": "exposed", "cc-rsa-nowipe": "exposed"}


def test_residue(cases):
    case, careless, *_ = with_controls(cases, "peapods", "residue")
    assert case["verdict"] == "pass", case["reason"]
    assert case["evidence"] == ("native" if this_machine().rtm else "model")
    assert case["operations"] >= 10_000 and case["details"]["program"] == "pudica-service"
    assert careless["verdict"] == "exposed" and "peapods-careless" in case["controls"]


def test_eviction_is_survived_and_timed_under_the_twins_name(report, cases):
    case, *controls = with_controls(cases, "peapods", "eviction")
    assert case["verdict"] == "pass", case["reason"]
    assert {control["verdict"] for control in controls} == {"exposed"}
    assert case["details"]["aborts_under_load"] > 0
    rows = case["tables"][0]["rows"]
    assert {row["splits"] for row in rows} == {1, 128, 256}
    worst = {
        r["splits"]: r
        for r in rows
        if (r["cause"], r["per_million_instructions"]) == ("interrupt", 10)
    }
    assert worst[1]["wasted"] > 0.7 > worst[256]["wasted"] > 0

    (table,) = report["tables"]
    timed = {"openssl", "peapods-notsx"} | ({"peapods"} if this_machine().rtm else set())
    loads = ("none", *CacheLoad)
    assert {(r["target"], r["load"]) for r in table["rows"]} == {
        (t, n) for t in timed for n in loads
    }
    assert all(r["p95_ms"] >= r["median_ms"] > 0 for r in table["rows"] if r["target"] != "peapods")
