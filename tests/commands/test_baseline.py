"""A baseline accepts the copies that it lists, and no other."""

from collections import Counter
from dataclasses import replace

import pytest

from pudica.lab import api
from pudica.lab.check.baselines import MAX_RUNS, gate_of
from pudica.lab.inputs.baseline_file import load_baseline, save_baseline
from pudica.lab.inputs.options import CheckOptions
from pudica.lab.inputs.scenario import Scenario, scenario_of
from pudica.lab.verdicts.baseline import KnownCopy
from pudica.lab.verdicts.search import SearchRules, judge_search
from pudica.validators.findings import Exposure, Finding, ScanResult
from pudica.validators.places import Frame, Region
from support.keys import private_bytes
from support.scans import KEY, noise
from support.tools import assert_refused, pudica, report_of

OLD = Finding("d", "DER", 0, 100, key="keys/a.pem", capture="p (pid 1)", region=Region.HEAP)
CRUMB = replace(OLD, length=8, encoding="big-endian")


def run_with(*findings, problems=(), unlisted=0, fraction=0.5):
    findings = [replace(each, offset=1000 * number) for number, each in enumerate(findings)]
    exposures = [Exposure("d", "", OLD.key, len(findings) + unlisted, fraction, False)]
    result = ScanResult("p", "core", 9999, True, "", [], findings, exposures if findings else [])
    return [judge_search("p", "exit", [result], SearchRules(""), problems)]


def gated(folder, known, *runs):
    save_baseline(folder / "b.toml", Counter(KnownCopy.of(each, "exit") for each in known))
    runs = iter(runs)
    (case,), notes = gate_of(Scenario(baseline=folder / "b.toml"), print)([lambda: next(runs)])
    assert next(runs, None) is None
    return case, notes


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"address": 5, "where": "elsewhere", "key": "/ci/a.pem", "capture": "p (pid 2)"}, "pass"),
        ({"length": 102}, "pass"),
        ({"length": 40}, "pass"),
        ({"length": 256}, "fail"),
        ({"secret": "p"}, "fail"),
        ({"encoding": "hex"}, "fail"),
        ({"region": Region.STACK}, "fail"),
        ({"key": "b.pem"}, "fail"),
    ],
)
def test_what_a_copy_is_matched_by(folder, change, verdict):
    assert gated(folder, [OLD], run_with(replace(OLD, **change)))[0].verdict == verdict


def test_a_writer_counts_by_its_function_and_not_its_line(folder):
    def by(function, line):
        return replace(OLD, own_frame=Frame(function, "a.c", line))

    for found, verdict in ((by("load", 9), "pass"), (OLD, "pass"), (by("cache", 1), "fail")):
        assert gated(folder, [by("load", 1)], run_with(found))[0].verdict == verdict


def test_one_more_of_a_known_kind_fails_and_the_new_one_is_named(folder):
    short, new = replace(OLD, length=20), replace(OLD, length=60)
    case, _ = gated(folder, [OLD, short], run_with(new, short, OLD))
    assert (case.verdict, [f.length for f in case.findings if not f.allowed]) == ("fail", [60])
    assert gated(folder, [OLD], run_with(OLD, unlisted=1))[0].verdict == "fail"


def test_a_second_copy_at_a_reused_address_is_new(folder):
    freed = replace(OLD, address=4096, capture="released memory")
    case, _ = gated(folder, [freed], run_with(freed, freed))
    assert (case.verdict, [f.allowed for f in case.findings]) == ("fail", [False, True])


def test_a_whole_short_secret_gets_no_second_run(folder):
    assert gated(folder, [], run_with(CRUMB, fraction=1))[0].verdict == "fail"


def test_a_baseline_excuses_no_doubt(folder):
    case, notes = gated(folder, [OLD, OLD], run_with(OLD, problems=["it crashed"]))
    assert (case.verdict, case.reason, notes) == ("inconclusive", "it crashed", [])


def test_a_short_new_copy_fails_if_it_comes_again(folder):
    case, (note,) = gated(folder, [OLD], run_with(OLD, CRUMB), run_with(OLD))
    assert (case.verdict, "8 bytes of d" in note) == ("pass", True)
    assert gated(folder, [OLD], run_with(OLD, CRUMB), run_with(OLD, CRUMB))[0].verdict == "fail"


def test_entries_that_no_longer_occur_are_reported(folder):
    case, (note,) = gated(folder, [OLD, CRUMB], run_with(OLD))
    assert (case.verdict, "d, 8 bytes, big-endian, in heap" in note) == ("pass", True)


def test_it_learns_over_several_runs(folder):
    def learnt(runs):
        runs = iter(runs)
        gate = gate_of(Scenario(write_baseline=folder / "b.toml"), print)
        return gate([lambda: next(runs)]).notes, sorted(load_baseline(folder / "b.toml").values())

    notes, counts = learnt([run_with(OLD), run_with(CRUMB, OLD, OLD), *[run_with(OLD)] * 4])
    assert (counts, notes[0].endswith("3 copies, from 6 runs.")) == ([1, 2], True)
    notes, counts = learnt([run_with(OLD), run_with(OLD, problems=["it crashed"])])
    assert (counts, "No baseline was written" in notes[0]) == ([1, 2], True)
    notes, counts = learnt(run_with(*[OLD] * number) for number in range(1, 99))
    assert (counts, "will fail at times" in notes[1]) == ([MAX_RUNS], True)


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(folder, codec):
    known = Counter({KnownCopy.of(replace(OLD, part='φ(n) "x"'), "exit"): 2})
    save_baseline(path := folder / "b.toml", known)
    path.write_bytes(path.read_text().replace("\n", "  \r\n  ").encode(codec))
    assert load_baseline(path) == known


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no version"),
        ("version = 2", "format version 2"),
        ("version = 1\n[[copy]]\nwhen = 'exit'", "needs key"),
        ("version = 1\n[[copy]]\nlenght = 5", "has no 'lenght'"),
        ("version = 1\n<<<<<<< HEAD", "line 2"),
    ],
)
def test_a_bad_file_is_refused(folder, text, cause):
    (folder / "b.toml").write_text(text)
    with pytest.raises(api.InputError, match=cause):
        api.check("true {aes}", baseline=folder / "b.toml")


def test_a_baseline_that_is_to_hold_is_never_written(folder):
    (file := folder / "s.toml").write_text('write_baseline = "b.toml"')
    assert scenario_of(CheckOptions(scenario=file, baseline="b.toml")).write_baseline is None
    with pytest.raises(api.InputError, match="to hold or one to write"):
        scenario_of(CheckOptions(baseline="b.toml", write_baseline="b.toml"))


def test_no_other_file_is_overwritten(folder):
    (key := folder / "key.pem").write_bytes(private_bytes(KEY))
    assert_refused(pudica("check", "--write-baseline", key, "true", "{aes}"), "is no baseline")
    assert key.read_bytes() == private_bytes(KEY)


@pytest.mark.needs("ptrace")
def test_every_run_gets_the_key_and_the_input_that_came_by_a_pipe(folder):
    (folder / "key").write_text(noise(16).hex())
    (folder / "s.toml").write_text(
        'keys = "key"\nbaseline = "b.toml"\n'
        """command = ["sh", "-ec", 'read word; test $word = go; cat key >/dev/stderr']"""
    )
    options = {"cwd": folder, "input": b"go\n"}
    report = report_of("check", "--scenario", "s.toml", "--write-baseline", "b.toml", **options)
    assert report["verdict"] == "pass", report["cases"][0]["reason"]
    assert noise(16).hex()[:8] not in (folder / "b.toml").read_text()
    assert report_of("check", "--scenario", "s.toml", **options)["verdict"] == "pass"
    (folder / "b.toml").write_text("version = 1")
    assert report_of("check", "--scenario", "s.toml", **options)["verdict"] == "fail"
