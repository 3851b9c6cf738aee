"""`pudica profile`, and perf with whatever events this machine has."""

import subprocess
import time

import pytest

from pudica.lab.profile import events, perf
from pudica.lab.profile.profiler import Profile, abort_cycle_ratio
from pudica.targets.host.machine import this_machine
from pudica.targets.protocol.client import Statistics
from support.tools import assert_refused, pudica, report_of

pytestmark = pytest.mark.needs("aesni")

KERNEL_FILES = {
    "portable": "(core/montgomery",
    "adx": "(core/montgomery",
    "ifma": "(core/pair_ifma",
}


def tables_of(report):
    return {table["name"]: table["rows"] for table in report["tables"]}


def by_event(rows):
    return {row["event"]: row for row in rows}


def test_the_profile():
    report = report_of("profile", "--bits", 1024, "--interrupts", 2, "--seconds", 0.5, "--seed", 1)
    assert report["verdict"] == "pass", report["reason"]
    tables, has_rtm = tables_of(report), report["machine"]["rtm"]
    counts, native = by_event(tables["transactions"]), by_event(tables["perf"])
    assert counts["commits"]["source"] == ("CPU" if has_rtm else "model")
    assert counts["starts"]["service"] == counts["commits"]["service"] + counts["aborts"]["service"]
    assert 0 <= counts["abort cycle ratio"]["count"] < 1
    assert native["task-clock"]["count"] > 0
    if not has_rtm:
        assert counts["aborts"]["count"] == counts["aborts"]["service"] > 0
        assert native[events.ABORTS]["count"] is None
        for name in ("abort_sites", "time_sites"):
            assert KERNEL_FILES[this_machine().back_end] in tables[name][0]["site"]


@pytest.mark.needs("rtm")
def test_the_cpu_counts_aborts_under_a_load():
    report = report_of("profile", "--splits", 1, "--load", "same-set")
    assert by_event(tables_of(report)["transactions"])["aborts"]["count"] > 0
    assert tables_of(report)["abort_sites"][0]["hits"] > 0


def test_without_perf_its_events_are_unavailable_and_never_zero(folder):
    result = pudica("profile", "--bits", 1024, "--seconds", 0.1, env={"PATH": str(folder)})
    (line,) = (line for line in result.stdout.splitlines() if line.startswith("task-clock"))
    assert line.split()[1] == "unavailable"
    assert "linux-perf" in result.stdout


@pytest.fixture
def busy_process():
    with subprocess.Popen(["sh", "-c", "ulimit -t 60; while :; do :; done"]) as busy:
        yield busy.pid
        busy.kill()


def test_an_event_that_perf_rejects_does_not_cost_the_others(folder, busy_process):
    asked = {"bad": "no-such-event", "time": "task-clock", "faults": "software/config=2,name=x/"}
    counts = perf.count(asked, busy_process, folder, lambda: time.sleep(0.3))
    assert counts["bad"] == perf.Count(None, "this machine has no such event")
    assert counts["time"].value > 0
    assert counts["faults"].value is not None


def test_counts_that_were_shared_or_never_taken():
    line = "{};;event;1000;{};;\n"
    text = "# started\n\n" + line.format("<not counted>", 0) + line.format("12.000000", 40)
    never, shared = perf.parse_counts(text)
    assert (never.value, shared.value, shared.is_exact) == (None, 12, False)


def test_event_names_follow_the_generation():
    assert events.abort_causes(0x3C)["rtm_retired.aborted_misc5"] == 0x80
    assert events.abort_causes(0x55)["rtm_retired.aborted_timer"] == 0x10
    assert list(events.abort_causes(0x8F).values()) == [0x08, 0x20, 0x40, 0x80]
    passes = events.in_passes(asked := events.rtm_events(0x55))
    assert sorted(name for each in passes for name in each) == sorted(asked)
    assert max(map(len, passes)) == 3


def test_the_abort_cycle_ratio_needs_both_counts():
    def ratio(*values):
        names = events.IN_TRANSACTIONS, events.IN_COMMITTED
        return abort_cycle_ratio(dict(zip(names, map(perf.Count, values), strict=True)))

    assert (ratio(200, 150), ratio(200, None), ratio(None, 150)) == (0.25, None, None)


@pytest.mark.parametrize(("counted", "doubts"), [(1000, 0), (None, 0), (900, 1)])
def test_a_count_that_the_service_contradicts_is_doubted(counted, doubts):
    profile, own = Profile(), Statistics(125, 1000, 0, 0, 0, 0)
    profile.add_transactions("CPU", {"commits": perf.Count(counted, is_exact=True)}, own, None, "")
    assert len(profile.doubts) == doubts


@pytest.mark.parametrize("option", ["--bits=512", "--interrupts=nan", "--seconds=0", "--load=x"])
def test_bad_input(option):
    assert_refused(pudica("profile", option), option[2:6])
