"""What users stored with a release opens, whole, today. See tests/released/README.md."""

import json
import os
import shutil
import subprocess
from dataclasses import asdict, is_dataclass
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding
from typer.testing import CliRunner

from pudica.lab import api
from pudica.lab.cli import app
from pudica.lab.inputs.scenario import load_scenario
from pudica.targets.keys.keyfile import KeyFile
from pudica.targets.keys.keysource import KeySource
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.keys.provider import install_provider
from support.reports import sarif_results, validated
from support.services import service_of
from support.tools import TESTS, report_of

RELEASED = TESTS / "released"
RELEASES = sorted(path for path in RELEASED.iterdir() if path.is_dir())
EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
KEY_ID, MESSAGE = "released", b"a message"
KINDS_OF_REPORT = {"run", "check", "scan", "bench", "profile", "defects", "pytest"}


def each_file(pattern):
    paths = sorted(RELEASED.glob(f"*/{pattern}"))
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(RELEASED)))


def read_json(path):
    return json.loads(path.read_text())


def invoke(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


def as_saved(today, saved):
    """Today's data or object, without the fields that were added since the saved data."""
    if is_dataclass(today):
        today = {name: getattr(today, name) for name in saved if hasattr(today, name)}
    if isinstance(today, dict) and isinstance(saved, dict):
        return {name: as_saved(today[name], saved[name]) for name in saved if name in today}
    if isinstance(today, list | tuple) and isinstance(saved, list) and len(today) == len(saved):
        return [*map(as_saved, today, saved)]
    return today


def assert_signed(release, signature):
    public = serialization.load_pem_public_key((release / "public-key.txt").read_bytes())
    public.verify(signature, MESSAGE, padding.PKCS1v15(), hashes.SHA256())


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def keys(release):
    file = KeyFile.load(release / "wrapped-keys.json")
    passphrase = (release / "passphrase.txt").read_bytes().strip()
    return LabKeys({}, passphrase, file, file.unlock(passphrase), KeySource())


@pytest.fixture
def scenarios(release, folder, monkeypatch):
    """A copy, under the name that it had when the release ran it."""
    shutil.copytree(release / "scenarios", folder / "scenarios")
    monkeypatch.chdir(folder)


def test_a_release_has_every_kind_of_report(release):
    reports = [*map(read_json, release.glob("reports/*.json"))]
    assert {report["command"] for report in reports} >= KINDS_OF_REPORT
    assert {report["verdict"] for report in reports} == set(EXIT_CODES)
    assert {report["complete"] for report in reports} == {True, False}


def test_the_key_file_gives_what_it_gave(release):
    file, listed = release / "wrapped-keys.json", read_json(release / "key-list.json")
    assert as_saved(json.loads(invoke("keys", "list", file, "--json").stdout), listed) == listed
    assert invoke("keys", "export", file).stdout == (release / "public-key.txt").read_text()


@pytest.mark.needs("aesni", "ptrace")
def test_the_key_signs(release, keys, folder):
    with service_of("lab-peapods-notsx", keys, folder) as service, service.connect() as client:
        assert client.key_ids() == [KEY_ID]
        assert_signed(release, client.sign(KEY_ID, MESSAGE))


@pytest.mark.needs("aesni", "ptrace")
def test_openssl_signs_with_the_key_reference(release, keys, folder):
    environment = {"PATH": os.environ["PATH"], "OPENSSL_CONF": install_provider(folder, print)}
    argv = ["openssl", "dgst", "-sha256", "-sign", release / "key-reference.txt"]
    with service_of("lab-peapods-notsx", keys, folder) as service:
        assert service.socket == folder / "socket"  # the reference names /proc/self/cwd/socket
        options = {"input": MESSAGE, "env": environment, "cwd": folder, "timeout": 60}
        assert_signed(release, subprocess.check_output(argv, **options))


@each_file("scenarios/*/*.toml")
def test_a_scenario_means_what_it_meant(path, monkeypatch):
    monkeypatch.chdir(release := path.parents[2])
    name = str(path.relative_to(release))
    saved, scenario = read_json(release / "scenarios.json")[name], load_scenario(Path(name))
    today = json.loads(json.dumps(asdict(scenario) | {"timeout": scenario.seconds}, default=str))
    assert as_saved(today, saved) == saved
    allowances = zip(today["policy"]["allowances"], saved["policy"]["allowances"], strict=True)
    added = [now[condition] for now, was in allowances for condition in now.keys() - was.keys()]
    assert not any(added)


@each_file("reports/*.json")
def test_a_report_opens_whole(path):
    saved = read_json(path)
    del saved["schema"]  # of the file, not of the report
    assert as_saved(api.load_report(path), saved) == saved


@each_file("reports/*.json")
def test_a_report_renders_and_exits_by_its_verdict(path, folder):
    saved, result = read_json(path), invoke("report", path, "--out", folder)
    assert result.exit_code == EXIT_CODES[saved["verdict"]]
    assert saved["reason"].split()[0] in result.stdout
    assert as_saved(validated(folder), saved) == saved


def alerts(results):
    """What GitHub follows an alert by."""
    return [(each["ruleId"], each["partialFingerprints"], each["locations"]) for each in results]


@each_file("reports/*.json")
def test_a_report_raises_the_alerts_that_it_raised(path, folder):
    api.write_report(api.load_report(path), folder)
    (saved,) = read_json(path.with_suffix(".sarif"))["runs"]
    (today,) = read_json(folder / "report.sarif")["runs"]
    assert alerts(today["results"]) == alerts(saved["results"])
    rules = [[rule["id"] for rule in run["tool"]["driver"]["rules"]] for run in (today, saved)]
    assert rules[0] == rules[1]


@pytest.mark.needs("ptrace")
@pytest.mark.usefixtures("scenarios")
@pytest.mark.parametrize(
    ("name", "scenario", "verdict"),
    [("check-fail", "failing", "fail"), ("check-policy", "policy", "pass")],
)
def test_the_same_check_today_is_unchanged(release, folder, name, scenario, verdict):
    earlier, out = release / "reports" / f"{name}.json", folder / "out"
    today = report_of(
        "check", "--scenario", f"scenarios/leaky/{scenario}.toml", "--out", out, seeded=True
    )
    assert today["verdict"] == verdict
    compared = invoke("report", out, "--compare", earlier, "--json")
    assert compared.exit_code == EXIT_CODES[verdict]
    tables = {table["name"]: table["rows"] for table in json.loads(compared.stdout)["tables"]}
    # A symbol, the heap, the stack and a register.
    assert [row["change"] for row in tables["changes"]] == ["unchanged"] * 4
    assert "verdict_changes" not in tables
    (saved,) = read_json(earlier.with_suffix(".sarif"))["runs"]
    assert sorted(map(str, alerts(sarif_results(out)))) == sorted(
        map(str, alerts(saved["results"]))
    )


@pytest.mark.needs("ptrace")
@pytest.mark.usefixtures("scenarios")
def test_an_example_scenario_still_finds_no_copy_of_its_key():
    (case,) = api.check(scenario="scenarios/signer/after.toml").cases
    # Whether libcrypto leaves HMAC's states in a register depends on the CPU.
    assert [each for each in case.findings if not each.encoding.startswith("HMAC")] == []
    assert (case.details["doubts"], case.controls) == ([], ["planted marker"])
    assert case.verdict is (api.Verdict.FAIL if case.findings else api.Verdict.PASS)
