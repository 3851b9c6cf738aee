"""The pytest plugin over ssh, as docs/ci.md has it, on hosts that are the test's own namespaces."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from support.hosts import own_hosts
from support.reports import validated
from support.sessions import PYTEST, verdicts
from support.tools import TESTS, report_of, wait_until

pytestmark = pytest.mark.usefixtures("not_as_a_worker")

USER = 1000
LOG_TIMES = """
import json, os
def pytest_runtest_logreport(report):
    if report.when == "call" and "PYTEST_XDIST_WORKER" in os.environ:
        with open("times", "a") as log:
            print(json.dumps([report.nodeid, report.start, report.stop]), file=log)
"""
OWN_TESTS = f"""
import pathlib, time, pytest
@pytest.mark.parametrize("number", range(6))
def test_own(assert_no_key, number):
    pathlib.Path("waiting").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.05)
    assert_no_key(scenario="{TESTS.parent}/examples/signer/after.toml")
"""


@contextmanager
def sshd_on(host, folder):
    """Run it as an ordinary user, in a namespace of processes that ends with it."""
    passed_on = {k: v for k, v in os.environ.items() if k.startswith(("PATH", "PUDICA", "PYTHON"))}
    variables = passed_on | {"TMPDIR": host.local, "XDG_CACHE_HOME": host.local}
    (host.disk / "passwd").write_text(f"tester:*:{USER}:{USER}::{host.local}:/bin/sh\n")
    (host.disk / "sshd.conf").write_text(
        f"ListenAddress {host.address}:2222\nHostKey {folder}/id\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/id.pub\nPasswordAuthentication no\n"
        f"SetEnv {' '.join(json.dumps(f'{k}={v}') for k, v in variables.items())}\n"
    )
    host.run("mount --bind passwd /etc/passwd")
    contained = ["unshare", "--pid", "--kill-child", "--mount-proc"]
    as_user = ["unshare", f"--map-user={USER}", f"--map-group={USER}"]
    sshd = [shutil.which("sshd"), "-D", "-f", host.local / "sshd.conf", "-E", host.local / "log"]
    with subprocess.Popen([*host.prefix(), *contained, *as_user, *sshd]) as server:
        try:
            log = host.disk / "log"
            wait_until(lambda: log.exists() and "listening" in log.read_text())
            yield
        finally:
            server.kill()


@pytest.fixture
def hosts(folder):
    """The controller and two others. Each has its own checkout, temporary files and cache."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "id"], check=True)
    (folder / "known").write_text(f"* {(folder / 'id.pub').read_text()}")
    (folder / "ssh.conf").write_text(
        f"User tester\nPort 2222\nIdentityFile {folder}/id\nIdentityAgent none\nBatchMode yes\n"
        f"UserKnownHostsFile {folder}/known\nConnectTimeout 5\nServerAliveInterval 3\n"
    )
    with own_hosts(folder, "controller", "one", "two") as all_hosts, ExitStack() as stack:
        for host in all_hosts:
            (host.disk / "project").mkdir()
            (host.disk / "project" / "conftest.py").write_text(LOG_TIMES)
        for host in all_hosts[1:]:
            stack.enter_context(sshd_on(host, folder))
        yield all_hosts


@contextmanager
def spread_session(folder, hosts, workers, *arguments):
    controller, *others = hosts
    project = controller.local / "project"
    rest = f"ssh_config={folder}/ssh.conf//python={sys.executable}//chdir={project}"
    gateways = [f"--tx={workers}*ssh={host.address}//{rest}" for host in others]
    argv = [*PYTEST, "--dist=load", *gateways, "--pudica-out", "report", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*controller.prefix(project), *argv], **pipes) as running:
        try:
            yield running
        finally:
            running.kill()


def ending_of(running):
    output, _ = running.communicate(timeout=280)
    assert "INTERNALERROR" not in output, output
    return running.returncode, output


def times_on(host):
    return [*map(json.loads, (host.disk / "project" / "times").read_text().splitlines())]


@pytest.mark.needs("aesni")
def test_two_hosts_give_the_verdicts_of_the_command(folder, hosts):
    options = ["target=openssl", "target=peapods", "attack=core-dump", "attack=live-read"]
    options.append("bits=1024")
    expected = report_of("run", *(f"--{each}" for each in options))
    with spread_session(folder, hosts, 2, *(f"--pudica-{each}" for each in options)) as running:
        status, output = ending_of(running)
    assert status == 0, output
    controller, *others = hosts
    report = validated(controller.disk / "project" / "report")
    assert (report["verdict"], verdicts(report)) == ("pass", verdicts(expected))
    assert report["throughput"]

    ran_on = {test: host.name for host in others for test, _, _ in times_on(host)}
    assert set(ran_on.values()) == {"one", "two"}
    for case in report["cases"]:
        named = case["details"]["machine"]["host"]
        # A control also runs beside the cases that need it.
        assert named == ran_on.get(f"pudica::{case['target']}/{case['attack']}", named)
        assert named in ran_on.values()
    (timer,) = (host for host in others if host.name == ran_on["pudica::throughput"])
    ((_, start, stop),) = (call for call in times_on(timer) if call[0] == "pudica::throughput")
    assert sum(call[1] < stop and start < call[2] for call in times_on(timer)) == 1
    for host in others:
        wait_until(lambda host=host: not [*host.disk.glob("pudica-*.lock")])
        assert not (host.disk / "project" / "report").exists()


@pytest.mark.parametrize("lost", [1, 2], ids=["one host", "both hosts"])
def test_a_host_that_falls_silent_is_no_pass(folder, hosts, lost):
    controller, *others = hosts
    for host in hosts:
        (host.disk / "project" / "test_own.py").write_text(OWN_TESTS)
    with spread_session(folder, hosts, 1) as running:
        for host in others[:lost]:
            wait_until((host.disk / "project" / "waiting").exists, 120)
            host.run("ip link set eth0 down")
        assert any("cannot be replaced" in line for line in running.stdout)
        for host in others[lost:]:
            (host.disk / "project" / "go").touch()
        status, output = ending_of(running)
    report = validated(controller.disk / "project" / "report")
    assert status == 1
    assert (report["verdict"], report["complete"]) == ("inconclusive", False)
    # The other host has taken over all but the test that was running.
    tests = {case["target"].split()[0] for case in report["cases"] if case["verdict"] == "pass"}
    assert len(tests) == (5 if lost == 1 else 0), output
