"""A program written against a release keeps working. See tests/released/README.md."""

import copy
import fcntl
import hashlib
import json
import os
import shutil
import socket
import struct
import tomllib

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

from pudica.targets.client import Client
from pudica.targets.keys.labkeys import LabKeys
from support.keys import seeded_key
from support.services import service_of
from support.surface import breaks, surface
from support.tools import TESTS, report_of

RELEASES = sorted(path for path in (TESTS / "released").iterdir() if path.is_dir())
PARTS = ["python", "commands", "pytest", "entry_points", "exit_codes", "json", "protocols"]
API, GONE = "pudica.lab.api", object()
REQUIRED = {"name": "more", "kind": "keyword_only"}


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def stored(release):
    return json.loads((release / "surface.json").read_text())


@pytest.fixture(scope="module")
def today():
    return json.loads(json.dumps(surface()))


@pytest.mark.parametrize("part", PARTS)
def test_nothing_is_taken_away(stored, today, part):
    assert stored[part]
    assert list(breaks(stored[part], today[part], part)) == []


def test_every_part_is_compared(stored, today):
    assert stored.keys() <= today.keys() == set(PARTS)


def test_the_exit_codes_of_real_commands(today):
    expected = {"pass": 0, "fail": 1, "bad input": 2, "bad usage": 2, "inconclusive": 3}
    assert today["exit_codes"] == expected


def edited(listing, path, value):
    """A copy with one entry changed. A function is given the old value."""
    parent = listing = copy.deepcopy(listing)
    *steps, last = path.split("/")
    for step in steps:
        parent = parent[step]
    if value is GONE:
        del parent[last]
    else:
        parent[last] = value(parent[last]) if callable(value) else value
    return listing


@pytest.mark.parametrize(
    "path",
    [
        f"python/{API}.scan",
        f"python/{API}.Finding/members/where",
        f"python/{API}.Verdict/values/EXPOSED",
        "python/pudica.targets.client.Client/members/sign",
        "python/pudica.targets.client.ServiceError/members/status",
        "commands/pudica keys export",
        "commands/pudica check/flags/--handshake",
        "pytest/flags/--pudica-out",
        "json/report/report.cases[].findings[].where",
        "json/doctor/rtm",
        "protocols/MIMOSA_LOCK",
    ],
)
def test_a_removal_is_noticed(stored, path):
    without = edited(stored, path, GONE)
    assert list(breaks(stored, without)) == [f"{path} is gone"]
    assert list(breaks(without, stored)) == []


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (f"python/{API}.compare/parameters", lambda old: old[::-1], "no longer argument 1"),
        (f"python/{API}.compare/parameters", lambda old: old[:1], "later is gone"),
        (f"python/{API}.compare/parameters", lambda old: [*old, REQUIRED], "new and required"),
        (
            f"python/{API}.compare/parameters",
            lambda old: [each | {"kind": "positional_only"} for each in old],
            "no longer a keyword",
        ),
        (
            f"python/{API}.run/parameters",
            lambda old: [each | {"default": "other"} for each in old],
            "defaults to 'other'",
        ),
        (
            f"python/{API}.run/parameters",
            lambda old: [{"name": each["name"], "kind": each["kind"]} for each in old],
            "now required",
        ),
        (f"python/{API}.Attack/abstract", lambda old: [*old, "more"], "more is new"),
        (f"python/{API}.InputError/bases", ["BaseException", "Exception"], "PudicaError is gone"),
        ("commands/pudica run/flags/--bits/default", 4096, "2048 became 4096"),
        ("commands/pudica run/flags/--bits/required", True, "False became True"),
        ("commands/pudica run/flags/--target/repeatable", False, "True became False"),
        ("commands/pudica run/flags/--splits/max", 512, "1024 became 512"),
        ("commands/pudica run/flags/--more", {"required": True}, "new and required"),
        ("commands/pudica bench/flags/--part/choices", ["sizes"], "became ['sizes']"),
        ("commands/pudica report/arguments", lambda old: old * 2, "new and required"),
        ("json/report/report.reason/types", ["string", "null"], "null is new"),
        ("json/report/report.verdict/values", ["pass", "fail"], "inconclusive is gone"),
        ("exit_codes/inconclusive", 1, "3 became 1"),
    ],
)
def test_a_change_is_noticed(stored, path, value, cause):
    assert cause in next(breaks(stored, edited(stored, path, value)), "")


def test_a_new_optional_argument_is_no_break(stored):
    optional = REQUIRED | {"default": None}
    wider = edited(stored, f"python/{API}.run/parameters", lambda old: [*old, optional])
    assert list(breaks(stored, wider)) == []


@pytest.mark.needs("aesni", "ptrace")
def test_the_service_answers_a_released_request(stored, folder):
    numbers, key = stored["protocols"], seeded_key(1024)
    version, digest = numbers["PUDICA_PROTOCOL_VERSION"], hashlib.sha256(b"message").digest()
    head = version, numbers["PUDICA_SIGN_PKCS1"], numbers["PUDICA_SHA256"], 0, len(digest), 0
    layout = stored["python"]["pudica.targets.client.REQUEST"]["value"]
    with (
        service_of("lab-peapods-notsx", LabKeys.of({"web": key}), folder) as service,
        socket.socket(socket.AF_UNIX) as connection,
    ):
        connection.settimeout(30)
        connection.connect(str(service.socket))
        for key_id in (b"web", b"other"):
            connection.sendall(struct.pack(layout, *head, key_id) + digest)
        reply = struct.Struct(stored["python"]["pudica.targets.client.REPLY"]["value"])
        signature = key.sign(b"message", padding.PKCS1v15(), hashes.SHA256())
        expected = reply.pack(version, numbers["PUDICA_OK"], len(signature)) + signature
        expected += reply.pack(version, numbers["PUDICA_UNKNOWN_KEY"], 0)
        with connection.makefile("rb") as replies:
            assert replies.read(len(expected)) == expected


def test_the_client_makes_the_released_ioctl(stored, monkeypatch):
    numbers, calls = stored["protocols"], []

    def ioctl(_, number, argument):
        calls.append((number, len(argument), int.from_bytes(argument[:4], "little")))
        return numbers["size of pudica_reply_header"]  # all zeros: OK, and no body

    monkeypatch.setattr(fcntl, "ioctl", ioctl)
    with Client(os.devnull) as client:
        assert client.key_ids() == []
    names = "MIMOSA_EXCHANGE", "size of mimosa_exchange", "MIMOSA_VERSION"
    assert calls == [tuple(numbers[name] for name in names)]


@pytest.fixture
def extended(release, folder):
    """An environment with the release's example extension, laid out as pip would."""
    site = shutil.copytree(release / "extension", folder / "site")
    project = tomllib.loads((site / "pyproject.toml").read_text())["project"]
    (info := site / "pudica_example-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {value}" for name, value in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    return os.environ | {"PYTHONPATH": str(site)}


@pytest.mark.needs("aesni", "ptrace")
def test_the_extensions_target_and_attack_work(extended):
    report = report_of("run", "--target=boastful", "--attack=poll", "--bits=1024", env=extended)
    (case,) = report["cases"]
    assert (case["target"], case["attack"], case["verdict"]) == ("boastful", "poll", "fail")
    assert case["findings"]
    assert report["versions"]["pudica-example"] == "1.0"


def test_the_extensions_encoding_works(extended, folder):
    (folder / "key").write_bytes(secret := hashlib.sha256(b"a throwaway secret").digest())
    (folder / "dump").write_bytes(bytes(99) + bytes(byte ^ 0x36 for byte in secret))
    report = report_of("scan", "--key", folder / "key", folder / "dump", env=extended)
    (finding,) = report["cases"][0]["findings"]
    assert (finding["encoding"], finding["offset"]) == ("HMAC's inner pad", 99)
