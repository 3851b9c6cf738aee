"""The micron under the lab's attacks, and the attacks against microns with one flaw each."""

import subprocess
from dataclasses import replace

import pytest

from pudica.attacks import channel, live_read, over_read
from pudica.attacks.channel import hostile_system
from pudica.attacks.channel.hostile_system import Relay
from pudica.lab.run.observer import Observer
from pudica.lab.run.settings import Settings
from pudica.targets.host.machine import this_machine
from pudica.targets.micron import MICRON, Micron
from pudica.targets.micron.service import End, MicronService
from support.tools import NATIVE, core_sources, report_of

pytestmark = pytest.mark.needs("aesni", "memfd_secret")


def test_the_verdicts():
    report = report_of("run", "--target", "micron", "--require", "native", "--bits", "1024")
    expected = "pass" if this_machine().protection_keys else "inconclusive"
    assert report["verdict"] == expected, [case["reason"] for case in report["cases"]]
    assert {case["verdict"] for case in report["cases"]} == {"pass", "exposed"}
    cases = {(case["target"], case["attack"]): case for case in report["cases"]}
    for attack in ("live-read", "over-read", "channel"):
        case, control = cases["micron", attack], cases["micron-plain", attack]
        assert (case["verdict"], control["verdict"]) == ("pass", "exposed")
        modelled = attack == "over-read" and not this_machine().protection_keys
        assert case["evidence"] == ("model" if modelled else "native")
        deployed = case["details"]["key_process"] == "pudica-micron"
        assert deployed == (attack != "over-read")
    # Every single tampering works on the control.
    for target, stopped in (("micron", True), ("micron-plain", False)):
        tamperings = cases[target, "channel"]["details"]["tamperings"]
        assert [each["stopped"] for each in tamperings] == [stopped] * 42

    cores = cases["micron", "core-dump"]
    assert cores["verdict"] == "exposed"
    assert "master" in {finding["secret"] for finding in cores["findings"]}
    for finding in cores["findings"]:
        assert finding["where"].startswith("register ")
        assert "key process" in finding["capture"]


def observe(target, attack, machine=None):
    observer = Observer(Settings(bits=1024), machine or this_machine(), print)
    return observer.observe(target, attack.ATTACK, ())


@pytest.fixture(scope="module")
def flawed(build_folder):
    """Builds the lab's micron with one piece of its source replaced."""
    home, micron = build_folder / "micron", NATIVE / "micron"
    flags = ["-O2", "-D_GNU_SOURCE", "-DPUDICA_LAB", "-DPUDICA_LAB_NO_TSX", "-fPIE", "-pthread"]
    flags += [f"-I{NATIVE / 'core'}", *(f"-I{micron / part}" for part in ("runtime", "serve"))]

    def gcc(*arguments, cwd=home):
        subprocess.run(["gcc", *flags, *arguments], check=True, cwd=cwd)

    def archive(name, sources, *extra):
        (home / name).mkdir(parents=True)
        gcc("-c", *extra, *sources, cwd=home / name)
        subprocess.run(["ar", "rc", f"{name}.a", *(home / name).iterdir()], check=True, cwd=home)

    core_flags = (NATIVE / "core" / "flags.txt").read_text().split()
    archive("core", [*core_sources(), NATIVE / "core" / "transaction.S"], *core_flags)
    hosts = [*(NATIVE / "service").glob("*.c"), *(NATIVE / "requests").glob("*.c")]
    archive("service", [path for path in hosts if not path.name.startswith("backend_")])
    own = {"key": ["key_process.c", "vault.c"], "front": ["front.c", "heartbeat.c"]}
    for name, sources in own.items():
        archive(name, [micron / "serve" / source for source in sources])
    shared = {path.name: path for path in (*micron.glob("runtime/*.[cS]"), micron / "serve/link.c")}
    archive("shared", [path for name, path in shared.items() if name != "plain_channel.c"])

    def build(file, old, new):
        source = shared[file].read_text()
        assert source.count(old) == 1
        (home / file).write_text(source.replace(old, new))
        gcc("-c", file, "-o", "flaw.o")
        rest = ["shared.a", "core.a", "-Wl,-)", "-l:libcrypto.so.3"]
        gcc("-o", "key.bin", "flaw.o", "-Wl,-(", "key.a", *rest)
        wrap = "-Wl,--wrap=heartbeat_answer"
        gcc("-o", "front.bin", wrap, "flaw.o", "-Wl,-(", "front.a", "service.a", *rest)

        class Flawed(Micron):
            def start(self, setup):
                modelled = self.models_keys(setup.machine, setup.needs)
                return MicronService(home / "front.bin", home / "key.bin", setup, modelled)

        return Flawed(**vars(MICRON))

    return build


@pytest.mark.parametrize(
    ("file", "old", "new", "caught_by"),
    [
        ("channel.c", "stream->sequence++", "stream->sequence", "the one before"),
        ("channel.c", "expect(is_authentic,", "expect(is_authentic || 1,", "in one bit"),
        ("system.c", "^= (uint8_t)word;", "^= 0;", "an earlier session was played"),
        ("system.c", "room, MSG_TRUNC);", "room, 0);", "made longer"),
        ("system.c", "milliseconds / 1000, milliseconds % 1000 * 1000", "0, 0", "dropped"),
    ],
    ids=["no sequence", "no tag check", "no RDRAND", "no length check", "no time limit"],
)
def test_channel_catches_one_flaw(flawed, monkeypatch, file, old, new, caught_by):
    if caught_by == "dropped":
        await_stop = Relay.await_stop

        def impatiently(relay, **options):
            with monkeypatch.context() as patch:
                patch.setattr(hostile_system, "SILENCE_SECONDS", 2)
                return await_stop(relay, **options)

        monkeypatch.setattr(Relay, "await_stop", impatiently)
    outcome = observe(flawed(file, old, new), channel)
    assert outcome.problems == []
    assert sum(caught_by in breach.part for breach in outcome.breaches) == len(End)


def test_over_read_catches_a_guard_left_open(flawed):
    target = flawed("secret_memory.c", "[guard], PKEY_DISABLE_ACCESS);", "[guard], 0);")
    for keys in {this_machine().protection_keys, False}:
        observer = Observer(
            Settings(bits=1024), replace(this_machine(), protection_keys=keys), print
        )
        outcome = observer.observe(target, over_read.ATTACK, over_read.ATTACK.guarded)
        assert over_read.MASTER_KEY in outcome.leaked


@pytest.mark.parametrize("attack", [live_read, over_read], ids=lambda each: each.ATTACK.name)
def test_session_keys_in_ordinary_memory_are_caught(flawed, attack):
    outcome = observe(flawed("link.c", "secret_map(&secrets,", "(void)(&secrets,"), attack)
    assert {finding.secret for finding in outcome.findings} == {"key"}
