"""The cache loads, and the seeded aborts."""

import math
import os
import random
import signal
import subprocess
from dataclasses import replace

import pytest

from pudica.targets.base import Setup
from pudica.targets.host.cache_loads import CacheLoad, place, running
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.replica.disturbance import AbortSimulation, Cause
from pudica.targets.replica.service import ServiceReplica
from pudica.validators.common.native import native_file
from support.keys import seeded_key
from support.tools import children_of

pytestmark = pytest.mark.needs("aesni")


def replica_on(back_end, folder):
    """The service's replica, as on a machine whose fastest back end is this one."""
    machine = replace(this_machine(), adx=back_end != "portable", ifma=back_end == "ifma")
    setup = Setup(LabKeys.of({"k": seeded_key(1024)}), machine, folder)
    return ServiceReplica(native_file("pudica-service"), setup)


@pytest.mark.parametrize("back_end", ["portable", "adx", "ifma"])
def test_seeded_aborts_strike_the_arithmetic_of_the_machines_back_end(folder, back_end):
    simulation = AbortSimulation(replica_on(back_end, folder), 8, random.Random(5))
    assert simulation.extent.startswith(f"back end {back_end}, ")
    sites = simulation.run({Cause.INTERRUPT: 10}, 20).sites
    names = map(simulation.instance.sandbox.names.symbol, sites.elements())
    assert sum(back_end in name for name in names) > sites.total() / 3


@pytest.mark.parametrize("back_end", ["adx", "ifma"])
def test_seeded_aborts_come_at_their_rate_and_repeat_with_their_seed(folder, back_end):
    replica = replica_on(back_end, folder)
    first, again = (
        AbortSimulation(replica, 16, random.Random(5)).run({Cause.INTERRUPT: 20}, 10)
        for _ in range(2)
    )
    assert first == again
    assert (first.operations, first.commits, first.wrong, first.unprotected) == (10, 160, 0, 0)
    expected = 20 * (first.committed_instructions + first.aborted_instructions) / 1e6
    assert abs(first.aborts.total() - expected) < 4 * math.sqrt(expected)
    starved = AbortSimulation(replica, 1, random.Random(5)).run({Cause.EVICTION: 1000}, 2)
    assert (starved.given_up, starved.aborts.total(), starved.wasted) == (2, 400, 1)


@pytest.mark.parametrize("load", CacheLoad)
def test_a_load_stops_by_itself_and_with_the_lab(load):
    alone = subprocess.run([native_file("pudica-load"), load, "1"], capture_output=True, timeout=30)
    assert alone.returncode == -signal.SIGALRM
    before = set(children_of(os.getpid()))
    with running(load):
        (pid,) = set(children_of(os.getpid())) - before
        assert os.sched_getaffinity(pid) == {place(load).load}
    assert pid not in children_of(os.getpid())


@pytest.mark.parametrize(
    ("siblings", "same_set", "stream"),
    [
        (["0,2", "1,3", "0,2", "1,3"], (3, 1, "sibling thread"), (3, 2, "another core")),
        (["0-1", "0-1"], (1, 0, "sibling thread"), (1, 0, "sibling thread")),
        (["0", "1"], (1, 0, "another core"), (1, 0, "another core")),
        (["0"], (0, 0, "same CPU"), (0, 0, "same CPU")),
    ],
)
def test_same_set_goes_to_the_sibling_thread(folder, monkeypatch, siblings, same_set, stream):
    for cpu, text in enumerate(siblings):
        (topology := folder / f"cpu{cpu}" / "topology").mkdir(parents=True)
        (topology / "thread_siblings_list").write_text(text + "\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(len(siblings))))
    for load, expected in ((CacheLoad.SAME_SET, same_set), (CacheLoad.STREAM, stream)):
        found = place(load, folder)
        assert (found.service, found.load, found.relation) == expected
