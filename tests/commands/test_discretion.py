"""Pudica repeats no secret: not one that was typed as an argument, nor one in an exception."""

import base64
import os
import subprocess
import traceback

import pytest

from pudica.lab import api
from pudica.validators.common.discretion import could_be_secret, is_file_name, without_data
from support.keys import private_bytes
from support.scans import KEY, noise
from support.tools import PUDICA, assert_refused, pudica

PEM = private_bytes(KEY).decode()
SECRETS = {
    "pem": PEM,
    "hex": noise(32).hex(),
    "base64": "/" + base64.b64encode(noise(32)).decode().replace("A", "//"),
    "password": "Tr0ub4dor&3",
    "phrase": "legal winner thank year wave sausage worth useful legal winner thank yellow",
}


@pytest.fixture
def files(folder):
    (folder / "key").write_bytes(private_bytes(KEY, password=b"another"))
    (folder / "plain").write_bytes(noise(32, 1))
    (folder / "dump").write_bytes(noise(999, 2))
    return folder


def assert_discreet(folder, result, secret):
    saved = "".join(path.read_text() for path in folder.glob("out/*"))
    shown = result.stdout + result.stderr + saved
    pieces = [line[at : at + 10] for line in secret.splitlines() for at in range(len(line) - 9)]
    assert [piece for piece in pieces if piece in shown and "---" not in piece] == []


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        *(("scan --out out --key @ dump", kind) for kind in SECRETS),
        ("scan --key=@ dump", "pem"),
        ("scan --key plain --derived @ dump", "hex"),
        ("scan --cert @ dump", "pem"),
        ("scan --key key --password-file @ dump", "password"),
        ("scan --key plain @", "base64"),
        ("scan --key plain --field @ dump", "password"),
        ("scan --key plain --require @ dump", "pem"),
        ("check --out out --key @ true", "pem"),
        ("check --scenario @", "phrase"),
        ("check --env @ true {aes}", "hex"),
        ("check --key plain -- @", "base64"),
        ("keys list @", "pem"),
        ("doctor @", "password"),
        ("@", "hex"),
    ],
)
def test_a_secret_in_place_of_a_name(files, line, kind):
    result = pudica(*(word.replace("@", SECRETS[kind]) for word in line.split()), cwd=files)
    assert result.returncode == 2
    assert_discreet(files, result, SECRETS[kind])


@pytest.mark.parametrize("command", ["scan", "check"])
def test_a_key_that_the_shell_has_split(files, command):
    result = pudica(command, "--out", "out", "--key", *PEM.split(), "dump", cwd=files)
    assert result.returncode == 2
    assert_discreet(files, result, PEM)


def test_a_password_that_was_not_needed_is_not_in_the_report(files):
    arguments = ["--key", "plain", "--password-file", "hunter2", "--out", "out", "--json"]
    for result in (
        pudica("scan", *arguments, "dump", cwd=files),
        pudica("check", *arguments, "sh", "-c", ":<plain", cwd=files),
    ):
        assert (result.returncode, "hunter2" in result.stdout) == (0, False)


def test_a_table_of_tokens_in_place_of_a_scenario(files):
    (files / "tokens.toml").write_text(f'"{SECRETS["password"]}" = "admin"')
    result = pudica("check", "--scenario", "tokens.toml", cwd=files)
    assert_refused(result, "a scenario has no")
    assert_discreet(files, result, SECRETS["password"])


def test_the_api_does_not_repeat_a_key(files):
    with pytest.raises(api.InputError, match="never the secret itself") as refusal:
        api.scan(files / "dump", keys=PEM)
    assert PEM.splitlines()[2] not in "".join(traceback.format_exception(refusal.value))


def test_an_extensions_words_keep_the_name_of_a_log(folder):
    (log := folder / "tmp0123456789ab.log").touch()
    text = without_data(f"got {noise(16).hex()}; the log is {log}")
    assert text == f"got <withheld>; the log is {log}"


def test_a_mistyped_name_is_still_shown(files):
    for name in ("sever.pem", str(files / "id_ed25519"), "keys/2026/sever.key"):
        assert_refused(pudica("scan", "--key", name, "dump", cwd=files), name)
    assert not any(map(could_be_secret, ["core.123456", "peapods-nowipe", "--find-aes", "1000000"]))
    assert not any(map(is_file_name, ["hunter2", "swordfish", "/" + noise(16).hex() + ".key"]))


@pytest.mark.parametrize(
    ("group", "code"),
    [
        ("encodings", "def X(s): raise ValueError(s.value.hex())"),
        ("encodings", "def X(s): yield {}[s.value.hex()]"),
        ("encodings", "def X(s): raise api.PudicaError(s.value.hex())"),
        ("encodings", "def X(s): raise SystemExit(s.value.hex())"),
        ("encodings", "def X(s): return [s.value.hex()]"),
        ("encodings", "raise OSError(open('plain', 'rb').read().hex())"),
    ],
)
def test_an_extensions_exception(files, group, code):
    (info := files / "talker-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: talker\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[pudica.{group}]\nx = talker:X\n")
    (files / "talker.py").write_text(f"from pudica.lab import api\n{code}\n")
    result = subprocess.run(
        [*PUDICA, "scan", "--key", "plain", "--out", "out", "dump"],
        cwd=files,
        env=os.environ | {"PYTHONPATH": str(files)},
        capture_output=True,
        text=True,
    )
    assert result.returncode in (2, 3)
    assert result.stderr
    assert_discreet(files, result, noise(32, 1).hex())
