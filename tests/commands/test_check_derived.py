"""`check` finds what follows from a key and its signatures, where the key itself is wiped."""

import hmac
import sys

import pytest

from pudica.lab import api
from pudica.lab.check import searches
from support.scans import noise
from support.tools import program, pudica, report_of

pytestmark = pytest.mark.needs("ptrace")


@pytest.fixture(scope="module")
def keeper(build_folder):
    return program(build_folder, "keeper", "-lcrypto", "-Wl,-z,now")


def parts(report):
    return {finding.part for case in report.cases for finding in case.findings}


@pytest.mark.parametrize(
    ("mode", "key", "part"),
    [
        ("half", "{rsa.der}", "a signature mod q"),
        ("released half", "{rsa.der}", "a signature mod q"),
        ("sum", "{rsa.der}", "p+q"),
        ("multiple", "{rsa.der}", "a multiple of p"),
        ("nonce", "{p256.der}", "a signature's nonce"),
        ("inverse", "{p256.der}", "the inverse of a signature's nonce"),
    ],
)
def test_one_kept_value_fails(keeper, mode, key, part):
    report = api.check([keeper, mode, key, "{message}"])
    assert (report.verdict, parts(report)) == ("fail", {part})
    assert report.cases[0].exposures[0].broken


@pytest.mark.parametrize("key", ["rsa", "p256"])
def test_the_same_program_passes_when_it_keeps_nothing(keeper, key):
    report = api.check([keeper, "clean", f"{{{key}.der}}", "{message}"], require_complete=True)
    assert report.verdict == "pass", report.cases[0].reason
    assert report.cases[0].details["operations_traced"] == {f"{{{key}}}": 1}


def test_a_message_and_a_signature_in_the_users_own_files(keeper, folder):
    (folder / "invoice").write_text("pay 5")
    report = api.check([keeper, "nonce", "{p256.der}", folder / "invoice", folder / "invoice.sig"])
    assert parts(report) == {"a signature's nonce"}


def test_a_signature_of_an_unknown_message_is_a_gap(keeper):
    command = [keeper, "nonce", "{p256.der}", "/dev/urandom"]
    (case,) = api.check(command, require_complete=True).cases
    assert case.verdict == "inconclusive"
    assert "the nonce of a signature whose message is unknown" in case.reason


def test_captures_that_cannot_be_kept_are_a_gap(keeper, monkeypatch):
    monkeypatch.setattr(searches, "HELD_ON_DISK", 0)
    (case,) = api.check([keeper, "half", "{rsa.der}", "{message}"], require_complete=True).cases
    assert (case.verdict, searches.NOT_HELD in case.reason) == ("inconclusive", True)


def test_a_value_that_the_user_derived(folder):
    (folder / "seed").write_bytes(noise(32, 1))
    (folder / "subkey.hex").write_text(hmac.digest(noise(32, 1), b"a", "sha256").hex() + "\n")
    options = ["--key", "seed", "--derived", "subkey.hex", "--"]
    code = (
        "import hmac, os; k = hmac.digest(open('seed', 'rb').read(), b'a', 'sha256'); os._exit(0)"
    )
    result = pudica("check", *options, sys.executable, "-ISc", code, cwd=folder)
    assert (result.returncode, "[subkey.hex]" in result.stdout) == (1, True)
    report = report_of("check", *options, "sh", "-c", ":<seed", cwd=folder)
    assert report["verdict"] == "pass"
    assert report["cases"][0]["details"]["signs_of_use"] == {"seed": ["opened the file"]}
