"""Each option of `check` and `scan` means the same as a flag, an argument and a scenario's key."""

import inspect
import shlex
from dataclasses import replace
from pathlib import Path
from typing import get_type_hints

import pytest
import typer
from typer.testing import CliRunner

from pudica.lab import api
from pudica.lab.commands.flags import with_flags_of
from pudica.lab.inputs.kinds import options_of
from pudica.lab.inputs.options import CheckOptions, ProgramOptions, ScanOptions
from pudica.lab.inputs.scenario import Scenario, load_scenario, scenario_of
from pudica.validators.errors import InputError
from support.tools import TESTS

# As typed, as passed, and as written in a scenario.
SPELLINGS = {
    "command": ("-- p 'a b'", "p 'a b'", 'command = ["p", "a b"]'),
    "keys": ("--key a --key b", ["a", Path("b")], 'keys = ["a", "b"]'),
    "fields": ("--field a --field b", ["a", "b"], 'fields = ["a", "b"]'),
    "derived": ("--derived a", "a", 'derived = "a"'),
    "explain": ("--explain", True, "explain = true"),
    "baseline": ("--baseline b", "b", 'baseline = "b"'),
    "write_baseline": ("--write-baseline b", "b", 'write_baseline = "b"'),
    "frees": ("--frees", True, "frees = true"),
    "password_file": ("--password-file f", "f", 'password_file = "f"'),
    "require_complete": ("--require complete", True, 'require = "complete"'),
    "setup": ("--setup s", "s", 'setup = "s"'),
    "ready": ("--ready r", "r", 'ready = "r"'),
    "load": ("--load l", "l", 'load = "l"'),
    "handshake": ("--handshake", True, "handshake = true"),
    "session_secrets": (
        "--session-secrets --handshake",
        True,
        "session_secrets = true\nhandshake = true",
    ),
    "steps": (
        "--step 'a=b c=d' --step e=f",
        [{"name": "a", "run": "b c=d"}, {"name": "e", "command": "f"}],
        '[[step]]\nname = "a"\ncommand = "b c=d"\n[[step]]\nname = "e"\nrun = "f"',
    ),
    "proof": ("--proof p", "p", 'proof = "p"'),
    "expect_status": ("--expect-status 0", 0, "expect_status = 0"),
    "timeout": ("--timeout 2.5", 2.5, "timeout = 2.5"),
    "env": ("--env A=b=c", {"A": "b=c"}, 'env.A = "b=c"'),
}


def typed(kind, line):
    app, got = typer.Typer(), []
    app.command("c")(with_flags_of(kind)(lambda options: got.append(options)))
    assert CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).exit_code == 0
    return got[0]


@pytest.mark.parametrize("name", options_of(ProgramOptions))
def test_three_spellings_of_one_option(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    line, argument, text = SPELLINGS[name]
    Path("s.toml").write_text(text)
    needed = {"handshake": True} if name == "session_secrets" else {}
    passed = scenario_of(CheckOptions(**{name: argument}, **needed))
    assert scenario_of(typed(CheckOptions, line)) == passed == load_scenario(Path("s.toml"))
    assert passed != Scenario()


def test_the_flags_of_scan():
    options = typed(ScanOptions, "a b --cert c --find-aes --policy p --symbols s --key k")
    named = {"certificates": "c", "find_aes": True, "policy": "p", "symbols": "s", "keys": "k"}
    assert options == ScanOptions(["a", "b"], **named, progress=options.progress)


def test_options_replace_a_scenarios_but_keys_and_variables_add(folder):
    text = 'command = "p"\nkeys = "a"\nload = "l"\ntimeout = 5\nenv = {A = "1", B = "1"}'
    (path := folder / "s.toml").write_text(text)
    given = CheckOptions("q", scenario=path, keys="b", env={"B": "2"})
    keys, variables = [folder / "a", "b"], {"A": "1", "B": "2"}
    assert scenario_of(given) == Scenario(
        "q", keys=keys, load="l", timeout=5, env=variables, folder=folder
    )
    with pytest.raises(InputError, match="timeout"):
        scenario_of(replace(given, timeout=0))


@pytest.mark.parametrize(("function", "kind"), [("check", CheckOptions), ("scan", ScanOptions)])
def test_the_api_and_the_manual_have_every_option(function, kind):
    options = options_of(kind)
    assert set(inspect.signature(getattr(api, function)).parameters) == {*options, "progress"}
    assert get_type_hints(getattr(api, function))["require_complete"] is bool
    manual = (TESTS.parent / "docs" / "api.md").read_text().partition(f"| `{function}(")[2]
    assert set(manual.partition(")")[0].split(", ")) == {*options, "*"}
    page = (TESTS.parent / "docs" / f"{function}.md").read_text()
    assert [option.flag for option in options.values() if option.flag not in page] == []
