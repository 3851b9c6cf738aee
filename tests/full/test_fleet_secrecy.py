"""Where a fleet's keys go, and where they do not. Other hosts are namespaces of the test's own."""

import ast
import json
import os
import re
import shutil
import subprocess
import urllib.request

from distributed import Client

from pudica.lab import api
from support.clusters import FAULTS, comparable, empty_cluster, events, patience, scanning
from support.dump_files import tar_of
from support.dump_sets import EDGE, filler, write_keys, write_varied_dumps
from support.hosts import own_hosts
from support.scans import NUMBERS, P
from support.tools import assert_refused, pudica, report_of, wait_until

TLS = "DASK_DISTRIBUTED__COMM__TLS__"
# Dask deletes a spilled value with its task.
KEEP_SPILLS = """
import shutil, uuid, zict
def dask_setup(worker):
    spill = zict.File.__setitem__
    def keep(self, key, value):
        spill(self, key, value)
        shutil.copy(f"{self.directory}/{self.filenames[key]}", f"spilled-{uuid.uuid4().hex}")
    zict.File.__setitem__ = keep
"""
TELL_ALL = {
    "DASK_LOGGING__DISTRIBUTED": "debug",
    "DASK_DISTRIBUTED__WORKER__MEMORY__TARGET": "1e-9",
}


def tls_settings(folder, authority="authority"):
    """Make an authority and a certificate for each role, and return Dask's settings for them."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    settings = {f"{TLS}CA_FILE": f"{folder}/authority.crt"}

    def make(name, *more):
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}"]
        subprocess.run([*new.split(), *files, *more], cwd=folder, check=True, capture_output=True)

    make(authority)
    for role in ("scheduler", "worker", "client"):
        make(name := f"{authority}-{role}", "-CA", f"{authority}.crt", "-CAkey", f"{authority}.key")
        settings[f"{TLS}{role.upper()}__CERT"] = f"{folder}/{name}.crt"
        settings[f"{TLS}{role.upper()}__KEY"] = f"{folder}/{name}.key"
    return settings


def test_over_tls_to_a_host_that_has_other_files(folder):
    names, settings = write_varied_dumps(folder), tls_settings(folder)
    with (
        own_hosts(folder, "head", "node") as (head, node),
        empty_cluster(folder / "cluster", **settings) as cluster,
    ):
        shutil.copytree(folder / "dumps", head.disk / "dumps")
        # At the same paths, the node has nothing, a pipe, or a clean file of the same size and age.
        (node.disk / "dumps").mkdir()
        os.mkfifo(node.disk / "dumps/lime")
        for name in ("across", "prime"):
            original = (head.disk / "dumps" / name).stat()
            (node.disk / "dumps" / name).write_bytes(filler(original.st_size))
            os.utime(node.disk / "dumps" / name, ns=(original.st_atime_ns, original.st_mtime_ns))
        tls = ["--protocol", "tls"]
        cluster.start_scheduler(*tls, host=head.address, prefix=head.prefix(cluster.folder))
        cluster.add_worker(*tls, *FAULTS, host=node.address, prefix=node.prefix(cluster.folder))
        arguments, there = ["--key", folder / "key", *names], {"prefix": head.prefix()}
        local = report_of("scan", *arguments, **there)
        arguments += ["--json", "--scheduler", cluster.address]
        done = pudica("scan", *arguments, env=os.environ | settings, **there)
        assert comparable(json.loads(done.stdout)) == comparable(local)
        assert done.stderr.count("a worker does not see the same file") == 1
        assert {event for _, event in events(cluster, "finished")} == {"finished ParcelJob -"}

        stranger = os.environ | tls_settings(folder, "stranger") | patience(3)
        report = report_of("scan", *arguments, env=stranger, **there)
        assert all("cannot be reached" in case["reason"] for case in report["cases"])


def test_no_keys_go_off_loopback_without_tls(folder):
    write_keys(folder)
    with own_hosts(folder, "head") as (head,), empty_cluster(folder / "cluster") as cluster:
        there = head.prefix(cluster.folder)

        def scan(address, *dumps):
            arguments = ["--key", "key", *dumps, "--scheduler", address]
            return pudica("scan", *arguments, prefix=head.prefix(folder))

        cluster.start_scheduler(prefix=there)
        assert_refused(scan(f"{head.address}:8786", "key"), "the scheduler is not on loopback")

        # One that joins during a scan is left out, and one that is there already ends the scan.
        cluster.add_worker(*FAULTS, prefix=there)
        (folder / "held").write_bytes(P)
        arguments = ["held", "--scheduler", cluster.address]
        with scanning(folder, *arguments, prefix=head.prefix(folder)) as running:
            wait_until(lambda: events(cluster, "started"), 120)
            outsider = cluster.add_worker(host=head.address, prefix=there)
            assert any("has no TLS, so it is left out" in line for line in running.stderr)
            (cluster.folder / "go").touch()
            assert running.finish()[0]["verdict"] == "fail"
        assert_refused(scan(cluster.address, "key"), f"the worker tcp://{head.address}:")
        assert "out-of-band" not in outsider.log.read_text()


def leaks_in(folder, texts):
    """Search what a cluster wrote, also with the bytes that a log shows as Python's literals."""
    literals = (
        ast.literal_eval(match[0].decode())
        for text in texts
        for match in re.finditer(rb"""b'(?>[^'\\\n]|\\.){40,}'|b"(?>[^"\\\n]|\\.){40,}\"""", text)
    )
    (folder / "written").write_bytes(b"\0".join([filler(1 << 16), *texts, *literals]))
    (case,) = api.scan(folder / "written", keys=folder / "key").cases
    assert case.controls
    return case.finding_count


def test_no_key_is_in_logs_spills_task_names_or_the_schedulers_pages(folder):
    write_keys(folder)
    contents = {
        "raising": b"\1",
        "large": filler(EDGE + 999) + P,
        "tar": tar_of({P[::-1].hex()[:90]: P}),
    }
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    (folder / "keep_spills.py").write_text(KEEP_SPILLS)
    with empty_cluster(folder / "cluster", **TELL_ALL) as cluster:
        cluster.start_scheduler()
        cluster.add_worker(*FAULTS, "--preload", folder / "keep_spills.py", "--memory-limit", "2GB")
        arguments = ["--key", "key", *contents, "-", "--scheduler", cluster.address, "--json"]
        done = pudica("scan", *arguments, input=P, cwd=folder, env=os.environ | TELL_ALL)
        cases = json.loads(done.stdout)["cases"]
        assert [case["verdict"] for case in cases] == ["inconclusive", *["fail"] * 4]
        assert cases[0]["reason"].endswith(": ValueError")

        def files(pattern):
            return [path.read_bytes() for path in cluster.folder.rglob(pattern) if path.is_file()]

        with Client(cluster.address, set_as_default=False) as client:
            # All that the dashboard is drawn from.
            state = repr([client.dump_cluster_state(str(folder / "state"), exclude=())])
            state += repr(client.get_events()) + repr(client.get_scheduler_logs())
            port = client.scheduler_info()["services"]["dashboard"]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            pages = [
                direct.open(f"http://127.0.0.1:{port}/{page}").read()
                for page in ("info/main/workers.html", "info/main/logs.html", "json/counts.json")
            ]
            stored = subprocess.check_output(["gzip", "-dc", folder / "state.msgpack.gz"])
            assert b"pudica-scan-" in stored
            assert len(files("spilled-*")) >= 5
            assert any(b"'function': b" in log for log in files("*.log"))
            said = (done.stdout + done.stderr + state).encode()
            assert leaks_in(folder, [*files("*"), *pages, stored, said]) == 0

            # The control: a key that is handed to Dask as it is does land in both.
            prime = NUMBERS.q.to_bytes(128)
            client.run(len, prime)
            client.submit(bytes, prime).result()
            assert leaks_in(folder, files("spilled-*")) > 0
            assert leaks_in(folder, files("*.log")) > 0
