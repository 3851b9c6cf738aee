"""`pudica check --frees` searches each block as it is freed."""

import subprocess

import pytest

from pudica.lab.check.capture import free_log
from pudica.reports.advice import advice_for
from support.checks import cases_of, gaps_of
from support.scans import noise
from support.tools import program, report_of

pytestmark = pytest.mark.needs("ptrace")

FATES = {
    **dict.fromkeys(
        ("free", "among-many", "large", "in-child", "in-thread", "before-fork", "before-exec"),
        "freed",
    ),
    "moved": "moved by realloc",
    "shrunk": "cut off by realloc",
}
STRING = """
#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <string>
int main(int argc, char **argv) {
    std::string key(32, 0);
    bool failed = read(open(argv[1], O_RDONLY), key.data(), 32) != 32;
    if (argc > 2) explicit_bzero(key.data(), 32);
    return failed;
}
"""


@pytest.fixture
def freeing(build_folder):
    return program(build_folder, "freeing", "-Wl,-z,now")


def frees_of(*command, **options):
    return cases_of(*command, frees=True, **options)["frees"]


@pytest.mark.parametrize("mode", FATES)
def test_a_block_is_found_once_as_it_goes(freeing, mode):
    (finding,) = frees_of(freeing, mode, "{aes}").findings
    assert (finding.region, advice_for(finding).name) == ("heap", "key-in-freed-block")
    assert finding.where.endswith(f"as it was {FATES[mode]}") and finding.address


@pytest.mark.parametrize("mode", FATES)
def test_a_wiped_block_passes(freeing, mode):
    case = frees_of(freeing, mode, "{aes}", "wiped", require_complete=True)
    assert (case.verdict, case.controls) == ("pass", ["planted marker", "planted block"])


def test_only_this_run_sees_what_a_busy_heap_overwrites(freeing):
    cases = cases_of(freeing, "free", "{aes}", frees=True)
    assert {moment: case.verdict for moment, case in cases.items()} == {
        "exit": "pass",
        "frees": "fail",
    }


def test_a_block_that_grows_in_place_leaves_nothing(freeing):
    assert frees_of(freeing, "grown-in-place", "{aes}").verdict == "pass"


def test_a_killed_process_loses_no_block(freeing):
    assert frees_of(freeing, "killed", "{aes}").finding_count == 2


def test_delete_is_covered(folder):
    compiler = ["g++", "-std=c++17", "-xc++", "-", "-o", folder / "string"]
    subprocess.run(compiler, input=STRING, text=True, check=True)
    assert frees_of(folder / "string", "{aes}").verdict == "fail"
    assert frees_of(folder / "string", "{aes}", "wiped").verdict == "pass"


def test_a_server_gets_the_same_start_twice(freeing):
    options = {"setup": "mkdir {dir}/new", "ready": "grep -q ready {output}", "load": "rm {aes}"}
    cases = cases_of(freeing, "free", "{aes}", "wait", frees=True, **options)
    assert [*cases] == ["before", "during", "after", "crash", "exit", "frees"]
    assert [case.verdict for case in cases.values()] == ["pass"] * 5 + ["fail"]


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        ("{program} never-frees {aes}", ()),
        ("{program} free {aes} wiped", ("-static",)),
        ("env -i {program} free {aes} wiped", ()),
        ("cat {aes} | {program} never-frees - ; :", ()),
    ],
)
def test_a_program_that_never_calls_free_cannot_pass(build_folder, script, flags):
    script = script.replace("{program}", str(program(build_folder, "freeing", *flags)))
    case = frees_of("sh", "-c", script.replace("cat {aes}", "head -c 32 /dev/zero 3<{aes}"))
    assert case.verdict == "inconclusive"
    assert any("freeing" in gap and "never calls" in gap for gap in gaps_of(case))


def test_a_hook_that_misses_its_planted_block_proves_nothing(freeing, monkeypatch):
    monkeypatch.setattr(free_log, "LOGS", 0)
    case = frees_of(freeing, "free", "{aes}")
    assert (case.verdict, case.reason) == (
        "inconclusive",
        "the hook on free missed its planted block",
    )


def test_both_runs_get_stdin_and_a_policy_can_name_the_second(freeing, folder):
    (key := folder / "key").write_bytes(noise(32))
    (scenario := folder / "s.toml").write_text(
        f'command = "{freeing} free -"\nkeys = "key"\nfrees = true\n'
        '[[allow]]\nwhen = "frees"\nregion = "heap"\nmax = 1'
    )
    with key.open() as stdin:
        report = report_of("check", "--scenario", scenario, stdin=stdin)
    assert (report["verdict"], report["cases"][-1]["finding_count"]) == ("pass", 1)
    report = report_of("check", "--scenario", scenario, input=key.read_bytes())
    assert (report["cases"][-1]["verdict"], report["cases"][-1]["finding_count"]) == ("pass", 1)
