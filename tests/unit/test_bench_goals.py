"""Which goals the benchmark sets on a described machine, and which ratio decides each."""

from dataclasses import replace

import pytest

from pudica.lab.bench.contenders import Contender
from pudica.lab.bench.figures import Figures, Ratio
from pudica.lab.bench.goals import Goal, goals_met
from pudica.lab.bench.https import https_goals
from pudica.lab.bench.libraries import Libcrypto
from pudica.lab.bench.operations import size_goals, thread_goals
from pudica.lab.bench.plan import BenchPlan
from pudica.lab.bench.results import Results
from pudica.targets.host.machine import this_machine

ALL_FEATURES = "CPUINFO: OPENSSL_ia32cap=0xfffa32035f8bffff:0x415f5ef1bf27ab"
MASKED = "CPUINFO: OPENSSL_ia32cap=0xfffa32035f8bffff:0x415f5ef19f27ab env::~0x200000"
NO_ASSEMBLY = "CPUINFO: N/A"


def library(version, cpu=ALL_FEATURES):
    described = Libcrypto.described_as(f"OpenSSL {version}.1 1 Jan 2026; {cpu}; /a; b/libcrypto.so")
    return described if version == "3.0" else replace(described, name=f"openssl-{version}")


OLD, NEW = library("3.0"), library("3.5")


@pytest.fixture
def plan_for(folder):
    def make(*libraries, ifma=True, rtm=True, cpus=2, mbedtls=""):
        machine = replace(this_machine(), aesni=True, adx=True, ifma=ifma, rtm=rtm)
        plan = BenchPlan(machine, folder, 1, 1, print, cpus=cpus)
        vars(plan).update(libraries=libraries, mbedtls=Contender("mbedtls", folder, lacks=mbedtls))
        return plan

    return make


def outcomes(plan, speeds):
    """Return the goals' rows, if each of ours is `speeds[peer]` times as fast as the peer."""
    ratios = [
        Ratio(f"{our.name} / {peer}, {bits} bits", [speed] * 6)
        for our in plan.all_of_ours
        for peer, speed in speeds.items()
        for bits in (2048, 3072, 4096)
    ]
    results = Results(plan.machine, {"sizes": size_goals(plan)}, {"sizes": Figures(ratios=ratios)})
    goals, ratios = (table.rows for table in results.tables([]))
    decided = {row["ratio"]: row["met"] for row in goals if row["median"]}
    assert decided == {row["ratio"]: row["met"] for row in ratios if "goal" in row}
    return {row["ratio"]: row for row in goals}


@pytest.mark.parametrize(
    ("ifma", "bounds"), [(True, [1.2, 1.1, 1.1]), (False, [1, 1, 1])], ids=["ifma", "adx"]
)
def test_the_bounds(plan_for, ifma, bounds):
    goals = size_goals(plan_for(OLD, NEW, ifma=ifma))
    assert [goal.bound for goal in goals] == [*bounds, *bounds, 0.85, 3, 3]
    assert not any(goal.lacks for goal in goals)


def test_beating_a_masked_or_an_old_openssl_meets_nothing(plan_for):
    speeds = {"openssl-noifma": 5, "openssl": 3, "openssl-3.5": 0.8}
    rows = outcomes(plan_for(OLD, NEW), speeds)
    against_openssl = {name: row["met"] for name, row in rows.items() if "openssl" in name}
    assert len(against_openssl) == 7 and set(against_openssl.values()) == {"no"}
    assert all("openssl-3.5" in name for name in against_openssl)


def test_an_old_openssl_decides_where_it_is_the_faster(plan_for):
    rows = outcomes(plan_for(OLD, NEW), {"openssl": 1.15, "openssl-3.5": 2})
    assert rows["peapods / openssl, 2048 bits"]["met"] == "no"
    assert rows["peapods / openssl, 3072 bits"]["met"] == "yes"


@pytest.mark.parametrize(
    ("others", "why"),
    [
        ([], "needs OpenSSL 3.5 or later"),
        ([library("3.4")], "needs OpenSSL 3.5 or later"),
        ([replace(NEW, version="LibreSSL 4.0.0")], "needs OpenSSL 3.5 or later"),
        ([library("3.5", MASKED)], "needs an OpenSSL that uses IFMA"),
        ([library("3.5", NO_ASSEMBLY)], "needs an OpenSSL that uses IFMA"),
        ([library("3.10")], None),
        ([library("4.0")], None),
    ],
    ids=["none", "3.4", "not OpenSSL", "masked", "no assembly", "3.10", "4.0"],
)
def test_large_keys_need_a_recent_openssl_at_full_speed(plan_for, others, why):
    rows = outcomes(plan_for(OLD, *others), {each.name: 9 for each in (OLD, *others)})
    assert rows["peapods / openssl, 2048 bits"]["met"] == "yes"
    for bits in (3072, 4096):
        row = rows[f"peapods / openssl, {bits} bits"]
        assert (row["met"], row.get("remark")) == ("not measured" if why else "yes", why)


def test_a_slowed_system_library_decides_nothing(plan_for):
    plan = plan_for(library("3.0", MASKED))
    assert not any(row["met"] == "yes" for row in outcomes(plan, {"openssl": 9}).values())
    assert {goal.lacks for goal in https_goals(plan)} == {"needs an OpenSSL that uses IFMA"}


def test_what_cannot_run_keeps_its_goals(plan_for):
    plan = plan_for(OLD, NEW, rtm=False, cpus=1, mbedtls="there is no header")
    goals = [*size_goals(plan), *thread_goals(plan)]
    assert len(goals) == 11
    assert {goal.lacks for goal in goals} == {
        "",
        "peapods cannot run here",
        "mbedtls cannot run here",
        "needs 2 CPUs",
    }


def test_a_goal_needs_every_one_of_its_ratios():
    goal, fast = Goal(["a", "b"], 1), [Ratio("a", [2]), Ratio("b", [1])]
    standings = [goal.standing(fast), goal.standing(fast[:1]), Goal(["a"], 3).standing(fast)]
    assert goals_met(standings) == "; goals met: 1 of 3, and 1 not measured"


@pytest.mark.parametrize(
    ("rounds", "is_clear"), [([2] * 6, True), ([2] * 5, False), ([0.9, *[2] * 5], False)]
)
def test_a_goal_within_the_noise_says_so(rounds, is_clear):
    row = Goal(["r"], 1).standing([Ratio("r", rounds)]).row()
    assert row["met"] == "yes" and ("remark" not in row) == is_clear


def test_a_cost_is_held_against_its_highest_ratio():
    costs = [Ratio("a", [1], is_cost=True), Ratio("b", [2], is_cost=True)]
    assert not Goal(["a", "b"], 1.5, is_cost=True).standing(costs).is_met
    assert Goal(["a", "b"], 2, is_cost=True).standing(costs).is_met


@pytest.mark.parametrize(
    ("rounds", "ranks"), [(5, None), (6, (1, 6)), (9, (2, 8)), (100, (40, 61)), (1000, (469, 532))]
)
def test_the_medians_interval_is_that_of_the_sign_test(rounds, ranks):
    assert Ratio("r", range(rounds, 0, -1)).interval == ranks
