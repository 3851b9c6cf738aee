"""The Python API, and packages that extend Pudica."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from pudica.attacks.live_read import LiveRead
from pudica.lab import api
from pudica.lab.run import plan
from pudica.lab.run.catalogue import all_attacks
from support.keys import private_bytes
from support.reports import validated
from support.scans import KEY, P, noise
from support.tools import TESTS, assert_refused, pudica, report_of

EXAMPLE = TESTS.parent / "examples" / "extension"
MANUAL = (TESTS.parent / "docs" / "api.md").read_text()


def test_the_manual_names_all_that_is_public():
    assert [name for name in api.__all__ if not re.search(rf"`{name}\b", MANUAL)] == []


def test_the_manuals_example(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    (folder / "server.pem").write_bytes(private_bytes(KEY))
    (folder / "core.1234").write_bytes(noise(99) + P)
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], {})
    assert capsys.readouterr().out == "p offset 0x63\n"
    assert validated(folder / "out")["versions"]["pudica"]
    assert api.load_report("out").cases[0].findings[0].offset == 99


def test_run_and_check():
    report = api.run("openssl", "over-read", bits=1024, seed=5)
    assert ([case.verdict for case in report.cases], report.seed) == (["exposed"], 5)
    assert api.check("openssl pkey -noout -in {rsa}").cases[0].bytes_scanned > 0
    assert api.check(scenario=EXAMPLE.parent / "signer/before.toml").verdict is api.Verdict.FAIL


@pytest.mark.parametrize(
    "call",
    [
        lambda: api.run("nope"),
        lambda: api.run("mimosa", "over-read"),
        lambda: api.run(splits=0),
        lambda: api.scan("missing", find_aes=True),
        lambda: api.scan([], find_aes=True),
        lambda: api.check("'unclosed"),
        lambda: api.check("cat {aes}", scenario=""),
        lambda: api.check("cat {aes}", keys=""),
        lambda: api.scan(__file__, find_aes=True, policy=""),
        lambda: api.load_report("missing"),
        lambda: api.load_report("long" * 100),
    ],
)
def test_bad_input(call):
    with pytest.raises(api.InputError):
        call()


def test_what_a_run_leaves_out_is_noted(monkeypatch):
    class Modelled(LiveRead):
        name, only_in_model, slow = "modelled", True, True

    attacks = {"live-read": all_attacks()["live-read"], "modelled": Modelled()}
    monkeypatch.setattr(plan, "all_attacks", lambda: attacks)

    def planned(**options):
        made = plan.make_plan(**options)
        return [attack.name for attack in made.attacks], " ".join(made.notes)

    assert planned() == (["live-read"], "Not run: modelled. `pudica run --all` runs them.")
    assert planned(everything=True) == (["live-read", "modelled"], "")
    assert planned(attacks=["modelled"], native=True) == (["modelled"], "Not run: live-read.")
    names, note = planned(everything=True, native=True)
    assert (names, "native evidence was required: modelled" in note) == (["live-read"], True)
    made = plan.make_plan(["openssl"], ["modelled"], bits=1024)
    report = replace(made, settings=replace(made.settings, throughput=False)).run()
    assert report.cases[0].evidence is api.Evidence.MODEL


@pytest.fixture(scope="module")
def extended(build_folder):
    """An environment with the example installed."""
    source, site = shutil.copytree(EXAMPLE, build_folder / "extension"), build_folder / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--target", site, source], check=True)
    return os.environ | {"PYTHONPATH": str(site)}


def test_the_example_is_short():
    files = [EXAMPLE / "pyproject.toml", EXAMPLE / "pudica_example.py"]
    assert sum(len(path.read_text().splitlines()) for path in files) < 50


@pytest.mark.needs("aesni", "memfd_secret")
def test_an_outside_target_and_attack(extended):
    cases = ["--target", "boastful", "--target", "peapods", "--attack", "poll"]
    report = report_of("run", *cases, "--bits", "1024", env=extended)
    verdicts = {case["target"]: case["verdict"] for case in report["cases"]}
    assert verdicts.items() >= {"boastful": "fail", "peapods": "pass"}.items()
    assert verdicts["peapods-notsx"] == "exposed"
    assert report["versions"]["pudica-example"] == "1.0"


def test_an_outside_encoding(extended, folder):
    (folder / "key").write_bytes(secret := noise(32, 5))
    (folder / "dump").write_bytes(noise(99) + bytes(byte ^ 0xFF for byte in secret))
    arguments = ["scan", "--key", folder / "key", folder / "dump"]
    assert report_of(*arguments)["verdict"] == "pass"
    (finding,) = report_of(*arguments, env=extended)["cases"][0]["findings"]
    assert (finding["encoding"], finding["offset"]) == ("inverted", 99)


@pytest.mark.parametrize(
    ("group", "code", "cause"),
    [
        ("encodings", "import missing", "cannot be loaded"),
        ("encodings", "X = lambda secret: [api.Form('f', b'abcdefgh', b'')]", "a weight for each"),
        ("targets", "X = 1", "is not of type Target"),
        ("targets", "X = api.builtin_target('peapods')", "reuses the name 'peapods'"),
        ("attacks", "X = type('X', (api.Attack,), {'run': print})()", "sets no `name`"),
    ],
)
def test_a_broken_extension_stops_the_command(folder, group, code, cause):
    (info := folder / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[pudica.{group}]\nx = broken:X\n")
    (folder / "broken.py").write_text(f"from pudica.lab import api\n{code}\n")
    result = pudica("run", "--target=openssl", env=os.environ | {"PYTHONPATH": str(folder)})
    assert_refused(result, cause)


@pytest.mark.parametrize("code", ["raise SystemExit", "def X(secret): raise SystemExit(0)"])
def test_an_extension_that_exits_is_no_pass(folder, code):
    (info := folder / "quitter-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: quitter\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[pudica.encodings]\nx = quitter:X\n")
    (folder / "quitter.py").write_text(code)
    result = pudica("check", "--", "true", "{aes}", env=os.environ | {"PYTHONPATH": str(folder)})
    assert (result.returncode, "an extension ended" in result.stderr) == (3, True)
