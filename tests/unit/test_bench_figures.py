"""The benchmark's ratios, and how they are held against a baseline."""

import pytest

from pudica.lab.bench.baseline import Baseline
from pudica.lab.bench.figures import Figures, Ratio, interleave
from pudica.lab.verdicts.measurements import judge_baseline


def judged(baseline, ratios):
    return judge_baseline(baseline.trends(ratios), baseline.lacking(ratios))


@pytest.mark.parametrize(
    ("rounds", "is_cost", "verdict"),
    [
        ([0.95] * 5, False, "pass"),
        ([0.1, 0.95, 2, 2, 2], False, "pass"),
        ([0.8, 0.8, 0.8, 0.8, 2], False, "fail"),
        ([0.8, 0.8, 0.8, 1, 1], False, "inconclusive"),
        ([0.5] * 5, True, "pass"),
        ([1.2] * 5, True, "fail"),
        ([], False, "inconclusive"),
    ],
)
def test_baseline_verdicts(rounds, is_cost, verdict):
    ratios = [Ratio("r", rounds, is_cost=is_cost)] if rounds else []
    assert judged(Baseline({"r": 1}, "", 0.1), [*ratios, Ratio("new", [0])])[0] == verdict


def test_turns_alternate_and_ratios_pair_rounds():
    clock = iter(range(1, 7))
    samples = interleave({"a": lambda: next(clock), "b": lambda: next(clock)}, 3)
    assert samples == {"a": [1, 4, 5], "b": [2, 3, 6]}
    (figures := Figures()).compare("a / b", samples["a"], samples["b"])
    assert figures.ratios[0].value == 5 / 6


def test_a_ratio_that_the_baseline_lacks_is_named():
    reason = judged(Baseline({"r": 1}, "", 0.1), [Ratio("r", [1]), Ratio("new", [0])])[1]
    assert reason.endswith("not in the baseline: new")
