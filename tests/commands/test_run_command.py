"""`pudica run`, `serve` and `doctor`, as a user runs them."""

import json
import os
import signal
import subprocess

import pytest

from pudica.targets.host.machine import probe_features, this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.model.process import ModelWatcher
from pudica.targets.model.protection_keys import KeyModel
from pudica.targets.model.transaction import ModelSettings
from pudica.targets.protocol.client import Client
from pudica.targets.tracing.corefile import write_core
from pudica.targets.tracing.supervisor import Command, Supervisor
from pudica.validators.dumps import open_dump
from pudica.validators.search.scanner import Scanner
from support.keys import seeded_key
from support.tools import PUDICA, assert_refused, children_of, is_running, pudica, wait_until

protected = pytest.mark.needs("aesni", "memfd_secret")


@protected
def test_require_native_and_the_table():
    arguments = ["--target", "peapods", "--attack", "live-read", "--bits", "1024"]
    result = pudica("run", *arguments, "--require", "native")
    assert result.returncode == (0 if this_machine().rtm else 3)
    assert "live-read on peapods" in result.stderr
    assert "exposed native" in result.stdout
    assert ("not on hardware" in result.stdout) != this_machine().rtm


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--target", "pea\x1b[31m"], "choose from"),
        (["--attack", "nope"], "live-read"),
        (["--bits", "512"], "not 512"),
        (["--splits", "0"], "--splits"),
        (["--jobs", "0"], "--jobs"),
        (["--require", "more"], "native"),
        (["--out", "/dev/null/x"], "cannot make the folder"),
    ],
)
def test_bad_usage(arguments, cause):
    result = pudica("run", *arguments)
    assert_refused(result, cause)
    assert "\x1b" not in result.stderr


@protected
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing_behind(folder, number):
    command = [*PUDICA, "run", "--jobs", "1", "--target", "peapods", "--attack", "core-dump"]
    environment = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        wait_until(lambda: list(folder.glob("*/socket")))
        services = wait_until(lambda: children_of(process.pid))
        process.send_signal(number)
        assert process.wait(30) == 128 + number
        assert "Traceback" not in process.stderr.read()
    assert not any(map(is_running, services))
    assert list(folder.iterdir()) == []


def test_doctor_names_a_fix_for_whatever_is_missing():
    machine = json.loads(pudica("doctor", "--json").stdout)
    text = pudica("doctor").stdout
    assert text.count("\nNO ") == text.count("fix: ")
    assert ("yes a real RTM" in text) == machine["rtm"]


def test_a_misspelt_wish_for_the_model_is_refused():
    assert_refused(pudica("doctor", env=os.environ | {"PUDICA_RTM": "off"}), "PUDICA_RTM is 'off'")


@pytest.fixture
def served(folder):
    keys = LabKeys.of({"web": seeded_key(1024)})
    keys.file.save(folder / "keys")
    (folder / "passphrase").write_bytes(keys.passphrase + b"\n")
    arguments = ["serve", folder / "keys", "--passphrase-file", folder / "passphrase"]
    return keys, [*map(str, arguments), "--socket", str(folder / "socket")]


def test_serve_refuses_a_machine_without_rtm_and_else_a_wrong_passphrase(served, folder):
    (folder / "passphrase").write_text("wrong")
    cause = "wrong passphrase" if probe_features()["rtm"] else "never runs unprotected"
    assert_refused(pudica(*served[1], "--accept-weak-storage"), cause)
    assert not (folder / "socket").exists()


@protected
def test_serve_keeps_neither_passphrase_nor_key(served, folder):
    keys, arguments = served
    command = Command([*PUDICA, *arguments], {"PASSPHRASE": keys.passphrase.decode()})
    watchers = [] if this_machine().protection_keys else [KeyModel()]
    watchers += [] if this_machine().rtm else [ModelWatcher(ModelSettings())]
    with Supervisor(command, watchers) as supervisor:
        wait_until((folder / "socket").exists)
        with Client(folder / "socket") as client:
            assert len(client.sign("web", b"message")) == 128
        process = supervisor.processes[supervisor.pid]
        assert process.refused_dumps
        supervisor.call(lambda: write_core(folder / "core", supervisor.freeze(process), False))
        supervisor.send_signal(signal.SIGTERM)
        assert supervisor.finished.wait(10)
        assert supervisor.exit_code == 0
    with open_dump(folder / "core") as capture:
        result = Scanner(keys.secrets()).scan(capture)
    assert (result.findings, result.damage) == ([], "")
    assert any("secretmem" in gap.reason for gap in result.gaps)
