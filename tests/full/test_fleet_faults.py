"""Whatever befalls a cluster, `pudica scan --scheduler` ends, and passes only what was searched."""

import signal
import time

import pytest
from distributed import Client

from pudica.lab.scan.fleet.cluster import DEADLY
from support.clusters import (
    FAULTS,
    cluster_of,
    comparable,
    events,
    kill,
    patience,
    scanners_on,
    scanning,
)
from support.dump_sets import EDGE, filler, write_keys
from support.scans import P, noise
from support.tools import TESTS, report_of, wait_until

SHORT = patience(5)


@pytest.fixture(autouse=True)
def dumps(folder):
    write_keys(folder)
    for name in ("clean", "held", "poison"):
        (folder / name).write_bytes(filler(999))
    for name in ("leaky", "held-leaky"):
        (folder / name).write_bytes(filler(999) + P)
    for name in ("held-large", "poison-large"):
        (folder / name).write_bytes(filler(EDGE + 999) + P)


def outcome(folder, cluster, *dumps, **variables):
    with scanning(folder, *dumps, "--scheduler", cluster.address, **variables) as scan:
        report, said = scan.finish()
    return [(case["verdict"], case["reason"]) for case in report["cases"]], said


def verdicts(report):
    return [case["verdict"] for case in report["cases"]]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "freezes"])
def test_a_worker_that_is_lost_loses_nothing(folder, fate):
    dumps = ["held-leaky", "held", "held-large", "clean", "leaky"]
    with (
        cluster_of(folder / "cluster", 2, *FAULTS) as cluster,
        scanning(folder, *dumps, "--scheduler", cluster.address, **SHORT) as scan,
    ):
        busy = wait_until(lambda: [pid for pid, event in events(cluster) if "held" in event], 120)
        next(each for each in cluster.workers if each.pid == busy[0]).send_signal(fate)
        (cluster.folder / "go").touch()
        report, _ = scan.finish()
    assert comparable(report) == comparable(report_of("scan", "--key", "key", *dumps, cwd=folder))


def test_a_worker_that_comes_late_or_in_place_of_the_last_takes_over(folder):
    with (
        cluster_of(folder / "cluster", 0) as cluster,
        scanning(folder, "held-leaky", "held", "--scheduler", cluster.address) as scan,
    ):
        assert "waiting up to 30 s for a worker\n" in scan.stderr
        first = cluster.add_worker(*FAULTS)
        wait_until(lambda: events(cluster, "started"))
        kill(first)
        (cluster.folder / "go").touch()
        cluster.add_worker()
        assert verdicts(scan.finish()[0]) == ["fail", "pass"]


@pytest.mark.parametrize(
    ("victim", "fate", "reason"),
    [
        ("worker", signal.SIGKILL, "all workers have gone"),
        ("scheduler", signal.SIGKILL, "was lost"),
        ("scheduler", signal.SIGSTOP, "was lost (no answer)"),
    ],
    ids=["all workers die", "the scheduler dies", "the scheduler freezes"],
)
def test_what_nobody_finished_is_inconclusive(folder, victim, fate, reason):
    dumps = ["clean", "held-leaky", "held-large"]
    with (
        cluster_of(folder / "cluster", 2, *FAULTS, "--nthreads", "4") as cluster,
        scanning(folder, *dumps, "--scheduler", cluster.address, **SHORT) as scan,
    ):
        assert "scanning held-leaky\n" in scan.stderr
        for process in cluster.workers if victim == "worker" else [cluster.scheduler]:
            process.send_signal(fate)
        report, _ = scan.finish()
    assert (scan.returncode, verdicts(report)) == (3, ["pass", "inconclusive", "inconclusive"])
    assert all(reason in case["reason"] for case in report["cases"][1:])


def test_no_workers_at_all(folder):
    with cluster_of(folder / "cluster", 0) as cluster:
        cases, _ = outcome(folder, cluster, "clean", "leaky", **SHORT)
    assert cases == [("inconclusive", "the cluster cannot search: it has no workers")] * 2


def test_a_job_that_kills_every_worker_spoils_only_itself(folder):
    with cluster_of(folder / "cluster", 0) as cluster:
        cluster.add_worker(*FAULTS, nanny=True)
        cases, _ = outcome(folder, cluster, "poison", "clean", "poison-large", **patience(60))
    assert cases[0] == ("inconclusive", DEADLY)
    # The last one's first range is lost, and the key is in its second.
    assert [verdict for verdict, _ in cases[1:]] == ["pass", "fail"]


def test_the_keys_of_a_client_that_is_killed_run_out(folder):
    with cluster_of(folder / "cluster", 1, *FAULTS) as cluster:
        with scanning(folder, "held", "--scheduler", cluster.address, **SHORT):
            wait_until(lambda: events(cluster, "started"), 120)
            assert scanners_on(cluster) > 0
        wait_until(lambda: events(cluster, "raised CancelledError"), 60)
        assert scanners_on(cluster) == 0


def test_a_worker_that_differs_gets_no_work(folder):
    (extra := folder / "extension" / "extra-1.dist-info").mkdir(parents=True)
    (extra / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (extra / "entry_points.txt").write_text("[pudica.encodings]\nmasked = pudica_example:inverted")
    extended = {"PYTHONPATH": f"{extra.parent}:{TESTS.parent / 'examples' / 'extension'}"}
    (folder / "key").write_bytes(secret := noise(32))
    (folder / "leaky").write_bytes(filler(999) + bytes(byte ^ 0xFF for byte in secret))
    with cluster_of(folder / "cluster", 0) as cluster:
        cluster.add_worker(*FAULTS, wait=False)
        cluster.add_worker(*FAULTS, wait=False, FAULT="version", **extended)
        cluster.add_worker("--preload", "import sys; sys.modules['pudica'] = None")
        ((verdict, reason),), said = outcome(folder, cluster, "leaky", **extended)
        assert (verdict, events(cluster)) == ("inconclusive", [])
        assert "the cluster cannot search: the worker" in reason
        for cause in ("its extensions differ", "has Pudica 0.0.1+other, not", "has no Pudica"):
            assert cause in said
        cluster.add_worker(**extended)
        cases, _ = outcome(folder, cluster, *["leaky"] * 8, **extended)
        assert ({verdict for verdict, _ in cases}, events(cluster)) == ({"fail"}, [])


def test_a_worker_that_finds_nothing_misses_its_marker(folder):
    (folder / "large").write_bytes((folder / "held-large").read_bytes())
    with cluster_of(folder / "cluster", 0) as cluster:
        cluster.add_worker(*FAULTS, FAULT="blind")
        cases, _ = outcome(folder, cluster, "leaky", "large")
    assert cases == [("inconclusive", "the search missed its planted marker")] * 2


def test_an_answer_to_another_task_is_not_taken(folder):
    with cluster_of(folder / "cluster", 0) as cluster:
        cluster.add_worker(*FAULTS, FAULT="replay")
        assert outcome(folder, cluster, "clean")[0][0][0] == "pass"
        cases, _ = outcome(folder, cluster, "leaky")
    assert cases == [("inconclusive", "the cluster gave an answer that is not to this task")]


def test_a_worker_that_is_paused_is_not_waited_for(folder):
    with cluster_of(folder / "cluster", 0) as cluster:
        limits = {"DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "0.001"}
        cluster.add_worker("--memory-limit", "2GB", **limits)
        cases, said = outcome(folder, cluster, "clean", **SHORT)
    assert cases[0][0] == "inconclusive"
    assert "is paused" in said


def test_a_worker_that_is_stuck_in_a_read_is_not_waited_for(folder):
    with cluster_of(folder / "cluster", 0) as cluster:
        cluster.add_worker(*FAULTS, FAULT="stuck")
        cases, said = outcome(folder, cluster, "held", **patience(2))
    assert cases[0][0] == "inconclusive"
    assert "makes no progress" in said


def test_a_cluster_that_never_gets_to_the_scan(folder):
    with (
        cluster_of(folder / "cluster", 1) as cluster,
        Client(cluster.address, set_as_default=False) as other_user,
    ):
        busy = other_user.submit(time.sleep, 300)
        wait_until(lambda: any(other_user.call_stack().values()))
        cases, _ = outcome(folder, cluster, "clean", **patience(2))
        assert not busy.done()
    assert cases == [("inconclusive", "the cluster has run none of the scan's tasks for 20 s")]
