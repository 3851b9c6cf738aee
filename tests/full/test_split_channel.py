"""The channel attack on a program that `pudica cc` splits, and on runtimes with one flaw each."""

import subprocess

import pytest

from pudica.attacks import channel
from pudica.attacks.channel import split_trials
from pudica.attacks.channel.split_system import SplitRelay
from pudica.attacks.channel.split_trials import SplitTrials
from pudica.lab.run.observer import Observer
from pudica.lab.run.plan import make_plan
from pudica.lab.run.settings import Settings
from pudica.targets.cc_micron import CC_MICRON, SplitProgram, link_subject
from pudica.targets.cc_micron.service import SplitService
from pudica.targets.host.machine import this_machine
from support.regions import NEEDS_CLANG
from support.tools import NATIVE, report_of

pytestmark = NEEDS_CLANG

TAMPERINGS = 95


def test_the_verdicts():
    report = report_of("run", "--target", "cc-micron", "--bits=1024", "--seed=1", timeout=900)
    case, control = report["cases"]
    assert (case["verdict"], case["evidence"]) == ("pass", "native"), case["reason"]
    assert (control["target"], control["verdict"]) == ("cc-micron-plain", "exposed")
    stopped, believed = (each["details"]["tamperings"] for each in (case, control))
    assert [each["stopped"] for each in stopped] == [True] * TAMPERINGS
    assert len({each["tampering"] for each in believed}) == TAMPERINGS
    # A time limit must not stand in for another check.
    for each in stopped:
        if "in time" in each["outcome"]:
            assert "dropped" in each["tampering"] or "lost" in each["tampering"]
    # Even the control notices a closed socket.
    assert [e for e in believed if e["stopped"] and "closed" not in e["tampering"]] == []
    flipped = "the answer from the guard to the main process was replaced by the one before"
    outcomes = {each["tampering"]: each["outcome"] for each in believed}
    assert outcomes[flipped] == "a false stamp was accepted"


def test_without_clang_it_is_skipped(folder):
    report = report_of("run", "--target", "cc-micron", env={"PATH": str(folder)})
    for case in report["cases"]:
        assert case["verdict"] == "skipped" and "apt install clang" in case["reason"]
    assert len(report["cases"]) == 2


def test_it_joins_the_attack_only_where_it_can_run(folder, monkeypatch):
    def targets():
        return {target.name for target in make_plan(attacks=["channel"]).targets}

    assert "cc-micron" in targets()
    monkeypatch.setenv("PATH", str(folder))
    assert "cc-micron" not in targets()


@pytest.fixture(scope="module")
def flawed(build_folder):
    """Builds the target with one piece of its runtime's source replaced."""
    home, micron, core = build_folder / "split", NATIVE / "micron", NATIVE / "core"
    home.mkdir()
    paths = [*micron.glob("runtime/*.[cS]"), *micron.glob("split/*.[cS]")]
    sources = {path.name: path for path in paths if path.name != "plain_channel.c"}
    flags = [
        "-O2",
        "-D_GNU_SOURCE",
        "-fPIE",
        *(f"-I{p}" for p in {core, *(p.parent for p in paths)}),
    ]

    def run(*argv):
        subprocess.run(argv, check=True, cwd=home)

    ciphers = [core / name for name in ("aes.c", "hmac.c", "ocb.c")]
    run("gcc", "-c", *flags, *(core / "flags.txt").read_text().split(), *ciphers)
    run("gcc", "-c", *flags, *sources.values())
    objects = {path.name for path in home.iterdir()}

    def build(file, old, new):
        source = sources[file].read_text()
        assert source.count(old) == 1
        (home / "flaw.c").write_text(source.replace(old, new))
        run("gcc", "-c", *flags, "flaw.c")
        run("ld", "-r", "-o", "all.o", "flaw.o", *objects - {f"{sources[file].stem}.o"})
        run("objcopy", "-G", "micron_call_v1", "-G", "micron_plan_v1", "all.o")
        run("ar", "rcs", "flawed.a", "all.o")
        link_subject(home / "flawed.a", home / "stamps", print)

        class Flawed(SplitProgram):
            def start(self, setup):
                return SplitService(home / "stamps", setup)

        return Flawed(**vars(CC_MICRON))

    return build


def observe(target, monkeypatch, *words):
    """The outcome of the trials that have any of the words in their names."""
    trials = SplitTrials.trials

    def chosen(self):
        return (trial for trial in trials(self) if any(word in trial.what for word in words))

    monkeypatch.setattr(SplitTrials, "trials", chosen)
    return Observer(Settings(bits=1024), this_machine(), print).observe(target, channel.ATTACK, ())


# The file, its old and new text, the trials that must catch it, and one that must not.
FLAWS = {
    "no sequence": (
        *("channel.c", "stream->sequence++", "stream->sequence"),
        ("the one before", "parts swapped", "a notice"),
        "vault was changed in one bit",
    ),
    "no RDRAND": (
        *("system.c", "^= (uint8_t)word;", "^= 0;"),
        ("an earlier run's lane", "the same run's first lane"),
        "vault was changed in one bit",
    ),
    "a fork keeps its keys": (
        *(
            "forks.c",
            "EVERY_SIDE)\n    {\n        channel_renew",
            "0)\n    {\n        channel_renew",
        ),
        ("forked child",),
        "led into the vault",
    ),
    "marked code is believed": (
        *("results.c", "expect(is_possible,", "expect(is_possible || number == SYS_openat,"),
        ("open gave",),
        "poll found",
    ),
    "no message": (
        *("system.c", 'say("stopped", reason, values);', ""),
        ("vault was changed in one bit", "poll found"),
        None,
    ),
    "status zero": (
        *("system.c", "(&stop_status, 1,", "(&stop_status, 0,"),
        ("vault was changed in one bit",),
        None,
    ),
    "no time limit": (
        *("system.c", "milliseconds / 1000, milliseconds % 1000 * 1000", "0, 0"),
        ("guard to the vault was dropped",),
        None,
    ),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_one_flaw_is_caught(flawed, monkeypatch, flaw):
    *change, caught_by, spared = FLAWS[flaw]
    if flaw == "no time limit":
        await_stop = SplitRelay.await_stop

        def impatiently(relay):
            relay.seconds_to_stop = 2
            return await_stop(relay)

        monkeypatch.setattr(SplitRelay, "await_stop", impatiently)
    outcome = observe(flawed(*change), monkeypatch, *caught_by, *filter(None, [spared]))
    assert outcome.problems == []
    stopped = {each["tampering"]: each["stopped"] for each in outcome.details["tamperings"]}
    for words in caught_by:
        assert {is_stopped for what, is_stopped in stopped.items() if words in what} == {False}
    assert sum(stopped.values()) == bool(spared)


def test_a_stop_before_the_tampering_does_not_count(monkeypatch):
    """With less patience than the runtime takes, the program stops at once, and with an error."""
    monkeypatch.setattr(split_trials, "SHORT_PATIENCE", 1e-9)
    monkeypatch.setattr(split_trials, "PAUSE_SECONDS", 0)
    outcome = observe(CC_MICRON, monkeypatch, "the call from the guard to the vault was dropped")
    assert outcome.details["tamperings"] == []
    assert "could not try this" in outcome.problems[0] and "PATIENCE" in outcome.problems[0]
