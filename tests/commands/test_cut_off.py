"""A run that does not end leaves its finished cases in a valid report, which is no pass."""

import json
import os
import signal
import subprocess
from dataclasses import replace

import pytest

from pudica.reports.folder import write_report
from pudica.reports.report import Report
from pudica.reports.verdict import Verdict
from support.keys import private_bytes
from support.reports import FILES, schemas, validated
from support.scans import KEY, P, noise
from support.tools import PUDICA, assert_refused, pudica, wait_until

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
EARLIER_PASS = Report("scan", Verdict.PASS, "earlier", {}, [])


@pytest.fixture
def scan(folder):
    (folder / "key").write_bytes(private_bytes(KEY))
    (folder / "clean").write_bytes(noise(999))
    (folder / "leaky").write_bytes(noise(999) + P)
    os.mkfifo(folder / "slow")
    return [*PUDICA, "scan", "--json", "--key", "key", "--out", "out"]


def verdicts(report):
    return [case["verdict"] for case in report["cases"]]


@pytest.mark.parametrize(
    ("number", "dump", "case", "overall"),
    [
        (signal.SIGINT, "clean", "pass", "inconclusive"),
        (signal.SIGTERM, "leaky", "fail", "fail"),
        (signal.SIGKILL, "clean", "pass", "inconclusive"),
    ],
)
def test_a_scan_is_stopped(folder, scan, number, dump, case, overall):
    write_report(EARLIER_PASS, folder / "out")
    process = subprocess.Popen([*scan, dump, "slow"], cwd=folder, **PIPES)
    with process, (folder / "slow").open("wb"):
        process.send_signal(number)
        printed, errors = process.communicate(timeout=30)
    report = validated(folder / "out")
    assert (report["verdict"], verdicts(report)) == (overall, [case])
    assert (report["complete"], report["unfinished"]) == (False, ["slow"])
    if number != signal.SIGKILL:
        assert (process.returncode, json.loads(printed)) == (128 + number, report)
        assert number.name in report["reason"]
        assert "Traceback" not in errors


@pytest.mark.needs("aesni", "memfd_secret")
def test_a_run_is_interrupted(folder):
    options = ["--bits", "1024", "--target", "peapods", "--attack", "live-read", "--out", folder]
    with subprocess.Popen([*PUDICA, "run", "--jobs", "1", *options], **PIPES) as process:
        next(line for line in process.stderr if line.startswith("[2/"))
        process.send_signal(signal.SIGINT)
        assert "INCONCLUSIVE: cut off by SIGINT" in process.communicate(timeout=60)[0]
    report = validated(folder)
    assert (report["verdict"], verdicts(report)) == ("inconclusive", ["inconclusive"])
    assert "the control peapods-notsx has not run" in report["cases"][0]["reason"]
    assert "peapods-notsx, live-read" in report["unfinished"]
    assert report["repeat"][-1] == f"--seed={report['seed']}"


def test_a_check_is_interrupted(folder):
    write_report(EARLIER_PASS, folder / "out")
    server = ["sh", "-c", 'read key <"$0"; sleep 60', "{rsa}"]
    program = ["--ready", "true", "--load", "touch started; sleep 60", *server]
    with subprocess.Popen([*PUDICA, "check", "--out", "out", *program], cwd=folder) as process:
        wait_until((folder / "started").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    report = validated(folder / "out")
    assert (report["verdict"], report["complete"]) == ("inconclusive", False)
    assert (report["cases"][0]["attack"], verdicts(report)[0]) == ("before", "inconclusive")


def test_a_refused_command_leaves_an_earlier_fail_as_it_was(folder, scan):
    write_report(replace(EARLIER_PASS, verdict=Verdict.FAIL), folder / "out")
    before = {name: (folder / "out" / name).read_bytes() for name in FILES}
    assert_refused(pudica(*scan[len(PUDICA) :], "missing", cwd=folder), "No such file")
    assert {path.name: path.read_bytes() for path in (folder / "out").iterdir()} == before


@pytest.mark.parametrize(
    "line",
    [
        "scan --key key --out out missing",
        "scan --key missing clean --out=out",
        "scan --no-such-flag --out out",
        "check --timeout soon --out out -- true",
        "check --tiemout 5 --out out true",
        "check --out out -- ./missing {aes}",
        "run --target nobody --out out",
        "bench --rounds 0 --out out",
        "report missing.json --out out",
    ],
)
def test_a_refused_command_leaves_no_earlier_pass(folder, scan, line):
    write_report(EARLIER_PASS, folder / "out")
    assert pudica(*line.split(), cwd=folder).returncode == 2
    assert validated(folder / "out")["verdict"] == "inconclusive"
    assert not any(b"PASS" in (folder / "out" / name).read_bytes() for name in FILES)


def test_a_command_that_is_killed_before_its_first_case_leaves_no_earlier_pass(folder, scan):
    write_report(EARLIER_PASS, folder / "out")
    with (
        subprocess.Popen([*scan, "--key", "slow", "clean"], cwd=folder) as process,
        (folder / "slow").open("wb"),
    ):
        process.kill()
    assert validated(folder / "out")["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    "line",
    [
        "scan --out out --help",
        "check ./missing {aes} --out out",
        "report out --compare missing --out out",
        "bench --baseline out/report.json --out out --rounds 0",
    ],
)
def test_a_pass_stays_where_it_is_not_the_commands_to_replace(folder, line):
    write_report(EARLIER_PASS, folder / "out")
    pudica(*line.split(), cwd=folder)
    assert validated(folder / "out")["verdict"] == "pass"


def test_a_reader_that_has_left_changes_no_verdict(folder, scan):
    reading, writing = os.pipe()
    os.close(reading)
    scan.remove("--json")
    with open(writing) as pipe:
        assert subprocess.run([*scan, "clean"], cwd=folder, stdout=pipe).returncode == 0
    assert validated(folder / "out")["verdict"] == "pass"


def on_small_disk(folder, size, script, *command):
    """`out` is a disk of its own, in a private namespace; what it ends up with goes to `saved`."""
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this machine lacks user namespaces")
    (folder / "out").mkdir(exist_ok=True)
    script = (
        f"mount -t tmpfs -o size={size} none out; fill() {{ cat /dev/zero >out/filler; }}; "
        f"{script}; status=$?; rm -f out/filler; cp -r out saved; exit $status"
    )
    argv = ["unshare", "-rm", "sh", "-c", script, "sh", *command]
    done = subprocess.run(argv, cwd=folder, timeout=120, stdin=subprocess.DEVNULL, **PIPES)
    assert "Traceback" not in done.stderr
    return done


def test_room_is_kept_for_the_report(folder, scan):
    script = '{ fill; cat leaky; } >slow & "$@"'
    assert on_small_disk(folder, "1m", script, *scan, "clean", "slow").returncode == 1
    report = validated(folder / "saved")
    assert (report["complete"], verdicts(report)) == (True, ["pass", "fail"])


def test_a_pass_that_does_not_fit_is_no_pass(folder, scan):
    done = on_small_disk(folder, "140k", '"$@"', *scan, *["clean"] * 100)
    report = json.loads((folder / "saved" / "report.json").read_text())
    schemas()[0].validate(report)
    assert (done.returncode, json.loads(done.stdout)) == (3, report)
    assert (report["verdict"], verdicts(report)) == ("inconclusive", ["pass"] * 100)
    assert "No space left" in report["reason"]
    assert not any(b"PASS" in path.read_bytes() for path in (folder / "saved").iterdir())


def test_a_disk_that_is_full_from_the_start_keeps_no_earlier_pass(folder, scan):
    write_report(EARLIER_PASS, folder / "earlier")
    assert (
        on_small_disk(folder, "1m", 'cp earlier/* out; fill; "$@"', *scan, "clean").returncode == 3
    )
    assert json.loads((folder / "saved/report.json").read_text())["verdict"] == "inconclusive"


@pytest.mark.needs("aesni")
def test_a_run_whose_cores_do_not_fit(folder):
    command = [*PUDICA, "run", "--bits", "1024", "--target", "peapods", "--attack", "core-dump"]
    done = on_small_disk(folder, "600k", 'TMPDIR=$PWD/out "$@"', *command, "--out", "out")
    assert done.returncode == 3
    assert verdicts(validated(folder / "saved"))[0] == "inconclusive"
