"""How rounds become the rows of `bench --under`, and the simulated table. Nothing is timed."""

from dataclasses import replace
from itertools import cycle
from types import SimpleNamespace

import pytest

from pudica.lab.bench.cost import simulated, study, sweep, trials
from pudica.lab.bench.cost.energy import Meter
from pudica.lab.bench.cost.launcher import Launcher
from pudica.lab.bench.cost.setup import require_alike
from pudica.lab.bench.cost.stage import BenchSide
from pudica.lab.bench.cost.sweep import Pattern
from pudica.lab.bench.cost.trials import CostTrial, Sample, settle
from pudica.lab.bench.figures import Figures
from pudica.reports.curves import curves_of
from pudica.targets.processor.designs import MIB, SEV, SGX, XOM
from pudica.targets.processor.regions import ciphering_of
from pudica.validators.common.table import Table
from pudica.validators.errors import InputError, PudicaError

UNDER = SimpleNamespace(launcher=Launcher(["x"]), earlier_rows={})


def trial_of(plain, under=(), key=None, **options):
    sides = {BenchSide.PLAIN: plain, BenchSide.UNDER: under}
    turns = {side: cycle(samples).__next__ for side, samples in sides.items() if samples}
    return CostTrial(key or {"workload": "w"}, turns, **options)


def row_of(trial, plan=UNDER, rounds=3):
    for _ in range(rounds):
        trial.run_round()
    return trial.row(plan, Figures())


def test_kept_is_the_median_of_the_rounds_and_energy_their_sum():
    under = [Sample(100, 2, 8), Sample(100, 4, -2), Sample(100, 20, 6)]
    row = row_of(trial_of([Sample(100, 1, 1)], under))
    assert (row["per_second"], row["under_per_second"], row["kept"]) == (100, 25, 0.25)
    assert (row["spread"], row["joules_each"], row["under_joules_each"]) == (1.8, 0.01, 0.04)


@pytest.mark.parametrize("joules", [None, -0.1])
def test_energy_that_is_unknown_or_below_idle_is_no_figure(joules):
    row = row_of(trial_of([Sample(1, 1, joules)], [Sample(1, 1, 5), Sample(1, 1, None)]))
    assert row["joules_each"] is None and row["under_joules_each"] is None


def test_a_long_launch_does_not_pass_for_the_energy_of_the_work():
    row = row_of(trial_of([Sample(1, 1, 5, untimed=0.1)], [Sample(1, 1, 50, untimed=9)]))
    assert (row["kept"], row["joules_each"], row["under_joules_each"]) == (1, 5, None)


def sweep_turn(monkeypatch, round_trip, seconds_each):
    clock = [0]

    def run(pattern, offset, words, accesses, salt):
        clock[0] += round_trip + accesses * seconds_each

    monkeypatch.setattr(sweep, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    workload = SimpleNamespace(failure=PudicaError)
    sweeper = SimpleNamespace(run=run, capacity=8, round_trip=round_trip, workload=workload)
    return sweep._Turn(sweeper, Meter(), Pattern.RANDOM_READ, 8, sweep.ROUND_TRIPS * round_trip)


def test_a_slow_socket_does_not_pass_for_slow_memory(monkeypatch):
    sample = sweep_turn(monkeypatch, 0.01, 1e-9)()
    assert sample.per_second == pytest.approx(1e9) and sample.seconds > 0.05


def test_a_loop_that_takes_no_time_gives_no_figure(monkeypatch):
    with pytest.raises(PudicaError, match="faster than any memory"):
        sweep_turn(monkeypatch, 0.01, 0)()


@pytest.mark.parametrize(
    ("earlier", "now", "cause"),
    [
        ({"loopback": True}, {}, "made with --loopback"),
        ({}, {"loopback": True}, "made without --loopback"),
        ({"under": "env"}, {}, "made with --under"),
        ({"timed": "stress-ng 0.9"}, {}, "timed stress-ng 0.9"),
    ],
)
def test_a_baseline_of_another_setup_is_refused(earlier, now, cause):
    plain = {"under": None, "loopback": False, "timed": "stress-ng 0.15"}
    require_alike("old", plain, plain)
    require_alike("old", plain | {"under": "a"}, plain | {"under": "b", "timed": "stress-ng 1.0"})
    with pytest.raises(InputError, match=cause):
        require_alike("old", plain | earlier, plain | now)


@pytest.mark.parametrize(("by_latency", "kept"), [(True, 0.25), (False, 0.5)])
def test_slower_is_less_kept_under_a_launcher_and_against_a_baseline(by_latency, kept):
    fast, slow, key = [Sample(10, 1, None, 5, 9)], [Sample(10, 2, None, 20, 30)], {"rate": 10}
    assert row_of(trial_of(fast, slow, key, by_latency=by_latency))["kept"] == kept
    alone = SimpleNamespace(launcher=None, earlier_rows={})
    earlier = row_of(trial_of(fast, key=key), alone)
    assert "kept" not in earlier
    alone.earlier_rows = {"None, 10 a second": earlier}
    row = row_of(trial_of(slow, key=key, by_latency=by_latency), alone)
    assert (row["kept"], row["p50_us"], row["baseline_p50_us"]) == (kept, 20, 5)


def test_the_sides_take_turns_at_going_first():
    order = []
    turns = {side: lambda side=side: order.append(side[0]) or Sample(1, 1) for side in BenchSide}
    row_of(CostTrial({}, turns), rounds=4)
    assert "".join(order) == "puuppuup"


def test_uncertain_rows_get_more_rounds_whatever_their_value(monkeypatch):
    monkeypatch.setattr(trials, "time", SimpleNamespace(monotonic=lambda: 0))
    steady = trial_of([Sample(1, 1)], [Sample(1, 5)])
    noisy = trial_of([Sample(1, 1)], [Sample(1, 0.5), Sample(1, 2)])
    settle([steady, noisy], 9, 1)
    assert (steady.rounds, noisy.rounds) == (9, 9 * trials.MOST_ROUNDS)
    assert "In 1 of 2 rows" in trials.kept_note(UNDER, [steady, noisy])
    assert "quieter" not in trials.kept_note(UNDER, [steady])
    late = trial_of([Sample(1, 1)], [Sample(1, 5)])
    settle([late], 9, 0)
    assert late.rounds == 3


def test_a_launcher_is_split_as_by_a_shell():
    assert Launcher.parse("""env 'A=b c' "$D" e\\ f""").words == ["env", "A=b c", "$D", "e f"]
    assert Launcher.parse(["env", "A=b c"]).words == ["env", "A=b c"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "needs a command"),
        ("env 'open", "No closing quotation"),
        ("no-such-launcher -x", "no-such-launcher is no program"),
        ("/etc/passwd", "is no program"),
        ("A=1 env", "put `env` before"),
        ([1], "no command"),
    ],
)
def test_what_is_no_launcher(command, cause):
    with pytest.raises(InputError, match=cause):
        Launcher.parse(command)


def test_our_rows_stand_beside_the_papers_findings():
    rows = [{"workload": "scan", "kept": 0.5}, {"workload": "scan", "kept": 0.75}]
    rows.append({"workload": "load", "records": 100_000, "kept": 0.3})
    ours = {row["subject"]: row["ours"] for row in study.beside("redis", rows).rows if row["ours"]}
    assert ours == {"scan": "0.5 to 0.75", "load, past 93.5 MiB": "0.3"}
    energy = study.beside("pubsub", [{"joules_each": 2.0, "under_joules_each": 3.0}]).rows[-1]
    assert energy["ours"] == "1.5 times plain"
    rows = [{"by": "latency", "kept": 0.2}, {"by": "rate", "kept": 1.0}]
    assert study.beside("pubsub", rows).rows[0]["ours"] == "0.2"


def test_the_simulation_has_the_studys_shape(monkeypatch):
    monkeypatch.setattr(simulated, "SIZES_KIB", (64, 93 << 10, 94 << 10, 128 << 10))
    table = simulated.simulated_table()
    assert "simulated" in table.title and "never throughput" in table.note
    for pattern in Pattern:
        cached, below, above, far = (row for row in table.rows if row["workload"] == pattern.title)
        assert cached["xom_kept"] == cached["sgx_kept"] == cached["sev_kept"] == 1
        assert 0.8 < below["sgx_kept"] == below["sev_kept"] < 1
        assert above["sgx_kept"] < 0.8 * below["sgx_kept"]
        assert far["sgx_kept"] < (0.1 if pattern.is_random else 0.5)
        assert far["sev_kept"] > 0.8 and far["xom_kept"] > 0.8


def test_the_simulation_follows_the_design():
    def cycles(design, size=MIB):
        return simulated.cycles_each(design, size)[Pattern.RANDOM_READ]

    assert cycles(replace(SGX, private_frames=128)) > 10 * cycles(SGX)
    assert cycles(replace(SGX, cache_size=MIB // 4), MIB // 4) < cycles(SGX, MIB // 4) / 4
    # XOM pages its ciphertext as it is.
    assert ciphering_of(XOM.memory).swap == 0 and ciphering_of(SEV.memory).swap == 4 * 32


def test_curves_lie_on_logarithmic_axes():
    sizes = {1024: (1000, 100), 32 << 10: (100, None), 1 << 20: (10, 0)}
    rows = [
        {"workload": "w", "kib": kib, "mb_per_second": plain, "under_mb_per_second": under}
        for kib, (plain, under) in sizes.items()
    ]
    (plot,) = curves_of(Table("memory", "", rows))
    (panel,) = plot.panels
    places = [[point[:2] for point in curve.points] for curve in panel.curves]
    assert places == [[(0, 0), (50, 50), (100, 100)], [(0, 50)]]
    assert [*plot.legend.values()] == ["plain", "under the launcher"]
    assert panel.sgx_limit == pytest.approx(65.47, abs=0.01)


@pytest.mark.parametrize("cell", [None, "<b>", 0, -1, 1e-300, 1e300, float("nan"), 1e-17, 7])
def test_odd_cells_are_left_out_of_curves(cell):
    rows = [{"workload": "w", "rate": cell, "p50_us": cell}]
    assert len(curves_of(Table("redis", "", rows))) == (cell in (1e-17, 7))
