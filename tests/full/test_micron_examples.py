"""examples/microns: each behaves as its plain build and its unsplit version do."""

import os
import signal
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from pudica.lab import api
from support.checks import cases_of, gaps_of
from support.regions import NEEDS_CLANG

pytestmark = NEEDS_CLANG
EXAMPLES = Path(__file__).parents[2] / "examples/microns"
BUILDS = ("split/tls", "plain/tls", "plain/unsplit")
EC = ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"]


@pytest.fixture(scope="module", autouse=True)
def pudica_on_path():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The builds, and certificates by name, each with its key and its chain."""
    folder = tmp_path_factory.mktemp("examples")
    make = ["make", "-s", "-C", EXAMPLES, "CFLAGS=-O2 -Wall -Wextra -Werror", "all"]
    subprocess.run([*make, "CC=pudica cc", f"OUT={folder}/split"], check=True)
    subprocess.run([*make, "unsplit", "CC=gcc", f"OUT={folder}/plain"], check=True)

    def issue(name, issuer, kind=EC, *extensions):
        command = ["openssl", "req", "-x509", "-nodes", "-subj", f"/CN={name}", "-newkey", *kind]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        command += ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"] if issuer else []
        command += [word for each in extensions for word in ("-addext", each)]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        if issuer == "middle":
            with (folder / f"{name}.pem").open("a") as chain:
                chain.write((folder / "middle.pem").read_text())

    name = "subjectAltName=DNS:localhost"
    issue("root", None)
    issue("stranger", None)
    issue("middle", "root")
    issue("rsa", "middle", ["rsa:2048"], name)
    issue("ec", "middle", EC, name)
    issue("client", "root", EC, name, "extendedKeyUsage=clientAuth")
    return folder


def outcome(folder, *argv):
    done = subprocess.run(
        argv, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
    )
    return done.returncode, done.stdout, done.stderr


@contextmanager
def serving(folder, build, name):
    argv = [f"{build}-server", f"{name}.pem", f"{name}.key", "0"]
    with subprocess.Popen(argv, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield str(int(server.stdout.readline()))
        finally:
            server.terminate()


@pytest.mark.parametrize("key", ["rsa", "ec"])
def test_the_servers_answer_several_clients_alike(folder, key):
    client = ["openssl", "s_client", "-quiet", "-verify_return_error", "-CAfile", "root.pem"]
    ways = [["-tls1_2"], ["-tls1_3"], ["-tls1_2", "-sigalgs", "RSA+SHA384:ECDSA+SHA384"]] * 3
    answers = []
    for build in BUILDS:
        with serving(folder, build, key) as port, ThreadPoolExecutor(6) as pool:
            commands = [[*client, "-connect", f"127.0.0.1:{port}", *way] for way in ways]
            answers.append([*pool.map(lambda argv: outcome(folder, *argv)[:2], commands)])
    assert answers[0] == answers[1] == answers[2]
    for (status, text), way in zip(answers[0], ways, strict=True):
        assert status == 0 and text.startswith(f"hello over TLSv1.{way[0][-1]} with ")


@pytest.mark.parametrize("key", ["ec.key", "root.key", "rsa.pem", "missing"])
def test_the_servers_refuse_another_key_alike(folder, key):
    certificate = "ec.pem" if key == "root.key" else "rsa.pem"
    outcomes = {outcome(folder, f"{build}-server", certificate, key, "0") for build in BUILDS}
    assert outcomes == {(1, "", "tls-server: cannot load the certificate's key\n")}


@pytest.mark.parametrize(
    ("certificate", "roots", "name", "words"),
    [
        ("rsa", "root", "localhost", "hello over TLSv1.3"),
        ("ec", "root", "example.org", "hostname mismatch"),
        ("ec", "stranger", "localhost", "unable to get local issuer"),
        ("stranger", "root", "stranger", "self-signed"),
        ("client", "root", "localhost", "certificate purpose"),
        ("ec", "missing", "localhost", "cannot load the roots"),
    ],
)
def test_the_clients_judge_alike(folder, certificate, roots, name, words):
    with serving(folder, "plain/unsplit", certificate) as port:
        arguments = f"{roots}.pem", name, port
        ((status, output, errors),) = {outcome(folder, f"{b}-client", *arguments) for b in BUILDS}
    is_trusted = words.startswith("hello")
    assert (status, bool(output)) == (int(not is_trusted), is_trusted)
    assert words in output + errors


def test_a_verdict_that_never_comes_stops_the_client(folder):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ec.pem", folder / "ec.key")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        argv = ["split/tls-client", "root.pem", "localhost", str(listener.getsockname()[1])]
        options = {"env": {"MICRON_PATIENCE": "2"}, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(argv, cwd=folder, **options) as client, listener.accept()[0] as peer:
            micron = Path(f"/proc/{client.pid}/task/{client.pid}/children").read_text()
            os.kill(int(micron), signal.SIGSTOP)
            tasks = Path(f"/proc/{int(micron)}/task")
            while not all("(stopped)" in (each / "status").read_text() for each in tasks.iterdir()):
                time.sleep(0.01)
            with pytest.raises(OSError):
                context.wrap_socket(peer, server_side=True).close()
            assert "not acknowledged" in client.stderr.read()
    assert client.returncode == 1


def test_check_fails_the_plain_server():
    report = api.check(scenario=EXAMPLES / "plain.toml")
    assert {case.verdict for case in report.cases} == {"fail"}


def test_check_passes_the_split_server_and_names_its_micron():
    report = api.check(scenario=EXAMPLES / "split.toml")
    assert {case.verdict for case in report.cases} == {"pass"}
    cases = {case.attack: case for case in report.cases}
    assert cases["exit"].details["signs_of_use"] == {"{rsa}": ["opened the file", "handshake"]}
    for moment in ("before", "after", "exit"):
        assert gaps_of(cases[moment]) == ["the secret memory of the micron 'key'"]


def test_check_passes_an_ec_key_too(folder):
    command = folder / "split/tls-server", folder / "ec.pem", folder / "ec.key", "{port}"
    cases = cases_of(*command, keys=[folder / "ec.key"], handshake=True)
    assert {case.verdict for case in cases.values()} == {"pass"}
