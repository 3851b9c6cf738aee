"""What `pudica scan` does before it searches: reading its command line, and loading code."""

import subprocess
import sys
from dataclasses import asdict

import pytest
from typer.testing import CliRunner

from pudica.lab.cli import app
from pudica.lab.commands import scan
from pudica.lab.commands.plain_scan import read_plain_scan
from pudica.validators.errors import InputError
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.keys.user_keys import UserKey
from pudica.validators.search.for_users import MAX_KEYS, MAX_VALUES, scanner_for
from support.keys import private_bytes
from support.scans import KEY, noise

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


def test_too_many_keys_are_refused_before_any_is_read(tmp_path):
    keys = [word for number in range(MAX_KEYS + 1) for word in ("--key", f"missing{number}")]
    done, _ = run(tmp_path, "scan", *keys, "dump")
    assert (done.returncode, f"{MAX_KEYS} keys at most" in done.stderr) == (2, True)
    assert "cannot read the key file" in run(tmp_path, "scan", *keys[:-2], "dump")[0].stderr


def test_too_many_keys_or_values_in_a_few_files_are_refused():
    secret = Secret("key", Kind.BYTES, noise(16))
    with pytest.raises(InputError, match="keys at most"):
        scanner_for([UserKey("k", [secret], [KEY] * 60)] * 5)
    with pytest.raises(InputError, match="secret values"):
        scanner_for([UserKey("k", [secret] * (MAX_VALUES // 4))] * 5)
