"""`pudica scan`, as a user runs it."""

import json
import os
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization

from pudica.lab.run.outcome import Outcome
from pudica.validators.encodings.aes import round_keys
from pudica.validators.keys.secret import rsa_secrets
from pudica.validators.search.crosscheck import CrossCheck
from support.dump_files import tar_of, zip_of
from support.keys import certificate, private_bytes
from support.reports import validated
from support.scans import KEY, NUMBERS, P, elf_core, noise
from support.tools import PUDICA, assert_refused, pudica, report_of


@pytest.fixture
def key(folder):
    (folder / "key").write_bytes(private_bytes(KEY))
    return ["--key", folder / "key"]


def dump(folder, data, name="dump"):
    (folder / name).write_bytes(data)
    return folder / name


def test_each_dump_is_a_case(folder, key):
    contents = {
        "clean": noise(999),
        "leaky": noise(99) + P,
        "empty": b"",
        "cut": elf_core((0, P[:3]))[:-1],
    }
    paths = [dump(folder, data, name) for name, data in contents.items()]
    report = report_of("scan", *key, *paths, "--out", folder / "out")
    assert report == validated(folder / "out")
    assert [case["verdict"] for case in report["cases"]] == [
        "pass",
        "fail",
        "inconclusive",
        "inconclusive",
    ]
    assert report["cases"][0]["controls"] == ["planted marker"]
    finding = report["cases"][1]["findings"][0]
    assert (finding["secret"], finding["offset"], finding["length"]) == ("p", 99, 128)
    assert report_of("scan", *key, paths[0], paths[2])["verdict"] == "inconclusive"
    assert "not the memory that the file left out" in pudica("scan", *key, paths[0]).stdout


def test_cert_and_unknown_aes_from_a_pipe(folder):
    (folder / "cert").write_bytes(certificate(KEY).public_bytes(serialization.Encoding.PEM))
    data = noise(5000) + P + b"".join(round_keys(noise(16)))
    report = report_of("scan", "--cert", folder / "cert", "--find-aes", "-", input=data)
    assert [(f["secret"], f["offset"]) for f in report["cases"][0]["findings"]] == [
        ("p", 5000),
        ("key", 5128),
    ]


def test_an_error_message_in_place_of_a_dump(key):
    assert report_of("scan", *key, "-", input=b"No coredumps found.\n")["verdict"] == "inconclusive"


def test_an_allowance_covers_unlisted_copies_only_if_it_asks_nothing_of_them(folder, key):
    for rule, verdict in ((b'secret = "p"', "pass"), (b'encoding = "little-endian"', "fail")):
        policy = dump(folder, b"[[allow]]\n" + rule, "policy")
        assert (
            report_of("scan", *key, "--policy", policy, dump(folder, P * 300))["verdict"] == verdict
        )


def test_require_complete(folder, key):
    with_gap, whole = (
        dump(folder, elf_core((0, b"x", 4096))),
        dump(folder, elf_core((0, b"x")), "whole"),
    )
    assert "left out" in pudica("scan", *key, with_gap).stdout
    assert report_of("scan", *key, with_gap)["verdict"] == "pass"
    assert report_of("scan", *key, with_gap, "--require", "complete")["verdict"] == "inconclusive"
    assert report_of("scan", *key, whole, "--require", "complete")["verdict"] == "pass"


def test_a_policy_accepts_only_so_many_copies(folder, key):
    policy = ["--policy", dump(folder, b"baseline = 1\n", "policy")]
    assert report_of("scan", *key, *policy, dump(folder, P))["verdict"] == "pass"
    assert report_of("scan", *key, *policy, dump(folder, P + P))["verdict"] == "fail"


def test_output_holds_no_key_bytes_and_no_control_characters(folder, key):
    path = dump(folder, private_bytes(KEY) + P, "[red]\x1b[2J\udcff core")
    text = pudica("scan", *key, path, "--out", folder)
    assert "[red]\\x1b[2J" in text.stdout
    assert "\x1b" not in text.stdout + text.stderr
    output = dump(folder, (text.stdout + text.stderr).encode(), "scan.log")
    assert report_of("scan", *key, output, folder / "report.json")["verdict"] == "pass"


def test_an_unknown_format_says_so_and_is_never_complete(folder, key):
    path = dump(folder, noise(999))
    assert "searched as raw" in pudica("scan", *key, path).stdout
    (case,) = report_of("scan", *key, path, "--require", "complete")["cases"]
    assert case["verdict"] == "inconclusive"
    assert "unknown format" in case["gaps"][0]["reason"]


@pytest.mark.parametrize("write", [tar_of, zip_of])
def test_members_from_a_pipe_with_hostile_names(folder, key, write):
    (folder / "here").mkdir()
    names = ["../outside", "<script>\x1b[2J|\n", P[::-1][:40].hex()]
    archive = write(dict(zip(names, [noise(99), P, noise(99)], strict=True)))
    done = pudica("scan", *key, "-", "--out", "out", input=archive, cwd=folder / "here")
    cases = validated(folder / "here/out")["cases"]
    assert [(case["target"], case["verdict"]) for case in cases] == [
        ("stdin:../outside", "pass"),
        (f"stdin:{names[1]}", "fail"),
        ("stdin:(member 3, whose name is secret)", "pass"),
        ("stdin", "fail"),
    ]
    assert {path.name for path in folder.iterdir()} == {"here", "key"}
    written = "".join(path.read_text() for path in (folder / "here/out").iterdir())
    for hostile in ("\x1b", names[2]):
        assert hostile not in done.stdout + done.stderr + written
    assert "<script>\\x1b" not in (folder / "here/out/report.html").read_text()


def test_bad_usage(folder, key):
    assert_refused(pudica("scan", folder / "key"), "--key")
    assert_refused(pudica("scan", *key, folder / "missing"), "No such file")
    assert_refused(pudica("scan", "--key", folder, folder / "key"), "Is a directory")
    for path in (folder, "/dev/zero", "/proc/self/status"):
        assert_refused(pudica("scan", *key, path), "not a dump file")


def peak_and_report(key, feed):
    """The peak is measured by a small parent, as a fork of this process would start out large."""
    command = ["/usr/bin/time", "-f", "%M", *PUDICA, "scan", "--json", *key, "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        for data in feed:
            process.stdin.write(data)
        output, errors = process.communicate()
    return int(errors.split()[-1]) // 1024, json.loads(output)["cases"][0]


def test_a_stream_past_4_gib_is_searched_in_bounded_memory(key):
    peak, case = peak_and_report(key, [bytes(1 << 24)] * 257 + [P])
    assert [finding["offset"] for finding in case["findings"]] == [257 << 24]
    assert peak < 256


def test_a_million_copies(key):
    peak, case = peak_and_report(key, [P * 1000] * 1000)
    assert (case["finding_count"], len(case["findings"])) == (1_000_000, 200)
    assert peak < 256


@pytest.mark.parametrize(
    ("leak", "finder"),
    [(b"", None), (P[16:32], "bgrep"), (b"".join(round_keys(os.urandom(16))), "aeskeyfind")],
    ids=["clean", "bgrep", "aeskeyfind"],
)
def test_a_hit_by_another_scanner_is_a_doubt(folder, leak, finder):
    check, outcome = CrossCheck(rsa_secrets(NUMBERS), folder), Outcome()
    check.add(noise(8190) + leak[:9])
    check.add(leak[9:])
    opinions = check.opinions()
    assert {(o.tool, o.worked) for o in opinions} == {("aeskeyfind", True), ("bgrep", True)}
    outcome.add_opinions(opinions)
    assert [problem.split()[0] for problem in outcome.problems] == ([finder] if finder else [])


def test_only_pages_that_were_cleared_are_left_out_of_a_later_cross_check(folder):
    clean, leaking, cleared = noise(1 << 16), noise(5000, 1) + P[16:32], set()

    def hits_and_size(*chunks, ask=True):
        check = CrossCheck(rsa_secrets(NUMBERS), folder, cleared)
        for chunk in chunks:
            check.add(chunk)
        hits = sum(opinion.hits for opinion in check.opinions()) if ask else None
        return hits, (folder / "cross-check").stat().st_size

    hits_and_size(clean, leaking, ask=False)
    assert hits_and_size(clean)[1] > len(clean)
    for _ in range(2):
        hits, size = hits_and_size(clean, leaking)
        assert hits == 1
        assert size < 2 * len(leaking)
