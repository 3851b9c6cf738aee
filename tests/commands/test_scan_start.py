"""What `pudica scan` does before it searches: reading its command line, and loading code."""

import subprocess
import sys
from dataclasses import asdict, replace

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from typer.testing import CliRunner

from pudica.lab import api
from pudica.lab.cli import app
from pudica.lab.commands import scan
from pudica.lab.commands.plain_scan import read_plain_scan
from pudica.validators.errors import InputError
from pudica.validators.keys import user_keys
from pudica.validators.keys.material import no_password
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.keys.user_keys import UserKey
from pudica.validators.search import patterns
from pudica.validators.search.for_users import scanner_for
from support.keys import private_bytes
from support.scans import KEY, P, noise
from support.tools import PUDICA

LISTING = """
import atexit, sys
atexit.register(lambda: print("modules:", *sys.modules))
from pudica.lab.cli import main
main()
"""
NOT_FOR_A_SCAN = {
    *("typer", "click", "pydantic", "unicorn", "volatility3", "elftools", "yaml", "distributed"),
    *("cryptography.x509", "rich.table", "pudica.attacks", "pudica.lab.run", "pudica.lab.check"),
    *(
        "pudica.lab.bench",
        "pudica.targets.guest",
        "pudica.targets.model",
        "pudica.targets.tracing",
        "pudica.validators.keys.config",
        "msgspec",
    ),
}


def run(folder, *arguments):
    argv = [sys.executable, "-P", "-c", LISTING, *arguments]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, timeout=60)
    return done, set(done.stdout.rpartition("modules:")[2].split())


def test_a_scan_loads_nothing_that_it_does_not_need(tmp_path):
    (tmp_path / "key.pem").write_bytes(private_bytes(KEY))
    (tmp_path / "dump").write_bytes(noise(99_999))
    done, modules = run(tmp_path, "scan", "--key", "key.pem", "dump")
    assert (done.returncode, modules & NOT_FOR_A_SCAN) == (0, set())
    assert "pudica.validators.search.scanner" in modules


@pytest.mark.parametrize("form", [PrivateFormat.PKCS8, PrivateFormat.TraditionalOpenSSL], ids=str)
@pytest.mark.parametrize("name", ["key", "a.pem", "a.key"])
def test_a_lone_key_is_read_as_any_other_file_is(tmp_path, monkeypatch, name, form):
    for key in (KEY, ec.generate_private_key(ec.SECP384R1())):
        data = key.private_bytes(Encoding.PEM, form, NoEncryption())
        (path := tmp_path / name).write_bytes(data)
        assert user_keys._lone_key(data, path)
        assert not user_keys._lone_key(data + b"password=Xq7-zP0v_rT92kLm4\n", path)
        quickly = user_keys.load_user_key(path, no_password)
        with monkeypatch.context() as patch:
            patch.setattr(user_keys, "_lone_key", lambda *_: None)
            slowly = user_keys.load_user_key(path, no_password)
        assert replace(slowly, private=quickly.private) == quickly


def test_ctrl_c_while_the_command_loads_prints_no_traceback():
    code = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, given):
    if event == "import" and given[0] == "pudica.reports.report":
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
from pudica.lab.cli import main
main()
"""
    done = subprocess.run([sys.executable, "-P", "-c", code, "scan"], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


def test_a_command_loads_no_other(tmp_path):
    done, modules = run(tmp_path, "report", "--help")
    assert done.returncode == 0
    assert "pudica.lab.commands.report" in modules
    assert not modules & {f"pudica.lab.commands.{name}" for name in ("run", "check", "keys")}


@pytest.mark.parametrize(
    "line",
    [
        "",
        "--key k dump",
        "a --key k - --json --key - b --out x --derived d --out y",
        "--cert c --find-aes --find-aes --policy p --symbols s --password-file - ./a//b",
    ],
)
def test_a_plain_command_line_is_read_as_the_parser_reads_it(line, monkeypatch):
    calls = []
    monkeypatch.setattr(scan, "run_scan", lambda *given: calls.append(given))
    assert CliRunner().invoke(app, ["scan", *line.split()]).exit_code == 0
    ((parsed, *rest),), (plain, *plain_rest) = calls, read_plain_scan(line.split())
    assert (asdict(plain), plain_rest) == (asdict(parsed), rest)


@pytest.mark.parametrize(
    "line",
    ["--help", "--key", "--key --json d", "--key=k d", "--ke k", "-x", "-- d", "--pid 1", "d,"],
)
def test_any_other_is_left_to_the_parser(line):
    assert read_plain_scan(line.replace(",", " ").split(" ")) is None


@pytest.mark.parametrize("key", [["--key", "key"], ["--key=key"]], ids=["plain", "parsed"])
def test_a_file_that_is_named_as_stdin_can_be_searched(tmp_path, monkeypatch, key):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "key").write_bytes(private_bytes(KEY))
    (tmp_path / "-").write_bytes(P)
    for name, status in (("./-", 1), ("-", 0)):
        argv = [*PUDICA, "scan", *key, name]
        assert subprocess.run(argv, input=noise(999), capture_output=True).returncode == status
    assert api.scan("./-", keys="key").cases[0].finding_count == 1


def test_hundreds_of_key_files_are_searched_for(tmp_path):
    keys = [b"\x80" + noise(15, number) for number in range(300)]
    for number, key in enumerate(keys):
        (tmp_path / str(number)).write_bytes(key)
    (tmp_path / "dump").write_bytes(bytes(99) + keys[-1])
    report = api.scan(tmp_path / "dump", keys=[tmp_path / str(n) for n in range(len(keys))])
    assert [finding.key for finding in report.cases[0].findings] == [str(tmp_path / "299")]


def test_more_forms_than_the_index_can_place_are_refused(monkeypatch):
    monkeypatch.setattr(patterns, "MAX_FORM_BYTES", 1 << 16)
    secrets = [Secret("key", Kind.BYTES, noise(16, number)) for number in range(99)]
    assert scanner_for([UserKey("k", secrets[:1])])
    with pytest.raises(InputError, match="too many for one search"):
        scanner_for([UserKey("k", secrets)])
