"""`pudica check` searches everywhere that the program put the key, or names a gap."""

import os
import time
from pathlib import Path

import pytest

from pudica.lab.check.capture import files, streams
from pudica.lab.verdicts.policy import Allowance, Policy
from pudica.reports.advice import advice_for
from pudica.targets.tracing import pagemap
from pudica.validators.errors import InputError
from support.checks import case_of, cases_of, gaps_of
from support.reports import sarif_results
from support.scans import noise
from support.tools import assert_refused, program, pudica, report_of

pytestmark = pytest.mark.needs("ptrace")

KINDS = {
    ("output", "key-in-output"): "stdout early-in-long-output output-truncated output-interleaved",
    ("file", "key-in-file"): """
        file appended deleted renamed truncated overwritten tmpfile dev-shm memfd memfd-truncated
        memfd-punched out-of-order pwritev first-of-many-files mapped-file mapped-memfd mapped-shm
        mapped-and-truncated mapped-and-removed synced-and-wiped copy-file-range link-target""",
    ("file", "key-sent"): "attribute",
    ("output", "key-sent"): """
        pipe fifo writev vmsplice send sendmsg sendmmsg bytewise across-batches end-of-large-write
        blocked-write sendfile splice system-v-queue posix-queue""",
    ("mapping", "key-in-freed-memory"): """
        system-v shared-anonymous protected-file-page map-fixed mremap-fixed shm-remap
        in-a-gibibyte""",
}
MODES = {mode: kind for kind, modes in KINDS.items() for mode in modes.split()}


@pytest.fixture
def placing(build_folder):
    return program(build_folder, "placing", "-Wl,-z,now")


@pytest.mark.parametrize("mode", MODES)
def test_a_key_is_found_once_where_it_was_put(placing, mode):
    case = case_of(placing, mode, "{aes}", "{dir}")
    assert case.verdict == "fail", case.reason
    assert {(each.region, advice_for(each).name) for each in case.findings} == {MODES[mode]}
    assert max(each.length for each in case.findings) >= 32
    # A piece of it may be long enough to count as well.
    assert case.finding_count == 1 or mode == "across-batches"


@pytest.mark.parametrize("mode", MODES)
def test_other_data_in_the_same_place_passes(placing, mode):
    case = case_of(placing, mode, "{aes}", "{dir}", "decoy", require_complete=True)
    assert case.verdict == "pass", case.reason


@pytest.mark.parametrize(
    "mode",
    [
        "to-dev-null",
        "key-file-open",
        "key-file-rewritten",
        "key-file-patched",
        "key-file-mapped",
        "memfd-wiped",
        "shared-and-wiped",
        "wiped-by-the-parent",
        "refused-write",
        "data-stays-in-channels",
        "sparse-file",
    ],
)
def test_what_leaves_no_copy_passes(placing, mode):
    case = case_of(placing, mode, "{aes}", "{dir}", require_complete=True)
    assert case.verdict == "pass", case.reason


def test_a_page_that_two_processes_unmap_at_once_is_found(placing):
    assert case_of(placing, "unmapped-by-two", "{aes}", "{dir}").verdict == "fail"


@pytest.mark.parametrize(
    ("mode", "gap"),
    [
        ("io-uring", "io_uring"),
        ("aio", "AIO"),
        ("keyring", "keyrings"),
        ("spliced-socket", "spliced"),
        ("device", "/dev/null by ioctl"),
    ],
)
def test_what_cannot_be_seen_is_a_gap(placing, mode, gap):
    case = case_of(placing, mode, "{aes}", "{dir}", require_complete=True)
    is_confined = "\nSeccomp:\t0" not in Path("/proc/self/status").read_text()
    if is_confined and mode in ("io-uring", "keyring") and case.has_passed:
        return  # a container's own filter refuses these calls, before the lab's sees them
    assert (case.verdict, len(gaps_of(case))) == ("inconclusive", 1)
    assert gap in case.reason


@pytest.mark.parametrize("has_scan", [True, False])
def test_releasing_untouched_memory_costs_little(placing, monkeypatch, has_scan):
    if not has_scan:  # as before Linux 6.7
        monkeypatch.setattr(pagemap, "PAGEMAP_SCAN", 0)
        monkeypatch.setattr(pagemap, "skips_empty_ranges", lambda: False)
    start = time.process_time()
    case = case_of(placing, "untouched-mappings", "{aes}", "{dir}")
    assert case.verdict == "pass" and case.bytes_scanned < 16 << 20
    assert time.process_time() - start < 6
    assert case_of(placing, "in-a-gibibyte", "{aes}", "{dir}").verdict == "fail"


@pytest.mark.parametrize(
    ("mode", "failing"),
    [("stdout", "before during after exit"), ("pipe", "exit"), ("memfd-wiped", "")],
)
def test_a_servers_open_files_count_at_each_moment(placing, mode, failing):
    cases = cases_of(placing, mode, "{aes}", "{dir}", "wait", ready="grep -q ready {output}")
    assert [moment for moment, case in cases.items() if not case.has_passed] == failing.split()
    assert all(cases[moment].verdict == "fail" for moment in failing.split())


def test_given_files_are_no_finding_but_their_copies_are(folder):
    (key := folder / "key").write_bytes(secret := noise(32))
    (derived := folder / "derived").write_bytes(noise(64)[32:])
    given = {"keys": [key], "derived": [derived], "files": {"conf": f"key {secret.hex()}"}}
    script = f"exec 3<{key} 4<{derived} 5<{{dir}}/conf"
    assert case_of("sh", "-c", script, **given).verdict == "pass"
    assert case_of("sh", "-c", f"{script}; echo more >>{{dir}}/conf", **given).verdict == "pass"
    case = case_of("sh", "-c", f"{script}; head -c 68 {{dir}}/conf >>{{dir}}/conf", **given)
    assert [each.where for each in case.findings].count("file {dir}/conf") == 1
    case = case_of("sh", "-c", f"{script} 6<{{dir}}/copy", setup=f"cp {key} {{dir}}/copy", **given)
    assert [each.where for each in case.findings] == ["file {dir}/copy"]


def test_a_large_file_that_is_only_read_is_a_gap(monkeypatch):
    monkeypatch.setattr(files, "MAX_FOREIGN", 1 << 20)
    setup = "head -c 2000000 /dev/urandom >{dir}/large"
    case = case_of("sh", "-c", "exec 3<{aes} 4<{dir}/large", setup=setup)
    assert gaps_of(case) == ["file {dir}/large, past its first 1 MiB"]


def test_too_many_channels_at_once_are_a_gap(placing, monkeypatch):
    monkeypatch.setattr(streams, "MAX_STREAMS", 1)
    case = case_of(placing, "across-batches", "{aes}", "{dir}", "decoy")
    assert "a key sent in pieces" in gaps_of(case)[0]


def test_a_policy_can_name_a_file(placing):
    policy = Policy([Allowance(region=["file"], where=["file {dir}/f"], max=1)])
    assert case_of(placing, "file", "{aes}", "{dir}", policy=policy).verdict == "pass"
    assert case_of(placing, "memfd", "{aes}", "{dir}", policy=policy).verdict == "fail"


def test_a_file_that_is_named_after_the_key_does_not_show_it(placing, folder):
    (key := folder / "key").write_bytes(secret := noise(32))
    report = report_of("check", "--key", key, "--out", folder, placing, "file-name", key, "{dir}")
    assert {each["where"] for each in report["cases"][0]["findings"]} == {
        "a file's name",
        "file {dir}/...",
    }
    assert secret.hex()[:16] not in (folder / "report.json").read_text()
    assert {result["ruleId"] for result in sarif_results(folder)} == {"key-in-file"}


def test_no_descriptor_is_left_open(placing):
    case_of(placing, "file", "{aes}", "{dir}")
    before = os.listdir("/proc/self/fd")
    cases_of(placing, "first-of-many-files", "{aes}", "{dir}", frees=True)
    assert os.listdir("/proc/self/fd") == before


def test_32_bit_code_is_refused(placing, build_folder):
    exit32 = program(build_folder, "exit32", "-m32", "-nostdlib", "-static")
    with pytest.raises(InputError, match="32-bit"):
        case_of(placing, "x32", "{aes}", "{dir}")
    try:
        runs_here = os.spawnv(os.P_WAIT, exit32, [exit32]) == 0
    except OSError:
        runs_here = False
    if not runs_here:  # the kernel has no 32-bit mode
        assert not case_of(placing, "int-0x80", "{aes}", "{dir}").has_passed
        return
    assert_refused(pudica("check", "--", "sh", "-c", f"exec 3<{{aes}}; {exit32}"), "32-bit")
    for options in ({}, {"ready": "false"}):
        for command in ((exit32, "{aes}"), (placing, "int-0x80", "{aes}", "{dir}")):
            with pytest.raises(InputError, match="32-bit"):
                case_of(*command, **options)


def test_no_message_repeats_what_could_be_a_secret():
    with pytest.raises(InputError, match="cannot run") as raised:
        case_of("hunter2-secret", "{aes}")
    assert "hunter2" not in str(raised.value)
    with pytest.raises(InputError, match="cannot run mistyped"):
        case_of("mistyped", "{aes}")
    assert "hunter2" not in repr(case_of("hunter2-secret", "{aes}", setup="false"))
    script = 'echo "bad option $1 or $TOKEN"; exit 1'
    case = case_of("sh", "-c", script, "{aes}", "--password=hunter2", env={"TOKEN": "swordfish"})
    assert case.reason.endswith("status 1: bad option --password=... or ...")
