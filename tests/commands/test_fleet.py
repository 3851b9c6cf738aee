"""`pudica scan --scheduler` on a sound cluster. tests/full/test_fleet_faults.py breaks some."""

import os
import signal
import socket
import subprocess
import sys

import pytest
from distributed import Client

from pudica.lab import api
from pudica.lab.scan.files import CHANGED
from pudica.lab.scan.fleet.addresses import is_safe
from pudica.validators.dumps import owners
from pudica.validators.encodings.aes import round_keys
from pudica.validators.places import Place
from support.clusters import (
    FAULTS,
    comparable,
    empty_cluster,
    events,
    patience,
    scanners_on,
    scanning,
)
from support.dump_sets import EDGE, filler, write_keys, write_varied_dumps
from support.keys import private_bytes, seeded_key
from support.scans import P, elf_core, noise, waiting
from support.tools import assert_refused, pudica, report_of, wait_until


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with empty_cluster(tmp_path_factory.mktemp("fleet") / "cluster") as cluster:
        # A scheduler needs no Pudica.
        cluster.start_scheduler("--preload", "import sys; sys.modules['pudica'] = None")
        cluster.add_worker(*FAULTS, wait=False)
        cluster.add_worker(*FAULTS)
        yield cluster


@pytest.fixture
def cluster(running, folder):
    write_keys(folder)
    for name in ("events", "go"):
        (running.folder / name).unlink(missing_ok=True)
    return running


def both_reports(cluster, folder, *arguments, **options):
    return [
        comparable(report_of("scan", *arguments, *more, cwd=folder, **options))
        for more in ([], ["--scheduler", cluster.address])
    ]


def test_every_format_gives_the_local_report(cluster, folder):
    local, spread = both_reports(cluster, folder, "--key", "key", *write_varied_dumps(folder))
    assert spread == local
    assert "kept_prime" in {f["symbol"] for case in spread["cases"] for f in case["findings"]}
    done = events(cluster, "finished")
    assert {pid for pid, _ in done} == {worker.pid for worker in cluster.workers}
    # Relative paths have reached workers that run elsewhere, and only the empty dump was sent.
    assert {"finished FileJob core", "finished RangeJob sparse"} <= {event for _, event in done}
    assert len(events(cluster, "finished ParcelJob")) == 1
    assert scanners_on(cluster) == 0


def test_every_option_gives_the_local_report(cluster, folder):
    (folder / "policy").write_text('[[allow]]\nsecret = "p"\nmax = 1')
    (folder / "derived").write_bytes(noise(40, 7))
    (folder / "config.json").write_text('{"a": "Xq7-zP0v_rT92kLm4", "b": "left alone"}')
    contents = {
        "allowed": P,
        "schedule": filler(EDGE - 96) + b"".join(round_keys(noise(16))) + filler(999),
        "values": noise(40, 7) + b"Xq7-zP0v_rT92kLm4",
        "gap": elf_core((0, b"x", 4096)),
    }
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    options = "--cert cert --find-aes --derived derived --key config.json --field a --policy policy"
    arguments = [*options.split(), "--require", "complete", *contents, "-"]
    local, spread = both_reports(cluster, folder, *arguments, input=elf_core((0, P)))
    assert spread == local
    assert [(case["verdict"], case["finding_count"]) for case in spread["cases"]] == [
        ("inconclusive", 1),
        ("fail", 1),
        ("fail", 2),
        ("inconclusive", 0),
        ("pass", 1),
    ]
    assert len(events(cluster, "finished ParcelJob")) == 1


def test_a_process_and_the_api(cluster, folder):
    program = [sys.executable, "-I", "-S", "-c", "import os; print(flush=True); input()"]
    with waiting(*program, env={"PRIME": P[::-1].hex()}) as process:
        local, spread = (
            api.scan(pid=process.pid, keys=folder / "key", scheduler=address).cases[0]
            for address in (None, cluster.address.removeprefix("tcp://"))
        )
    assert spread.findings == local.findings != []
    assert events(cluster, "finished ParcelJob")


def test_owners_are_named_by_the_client(cluster, folder, monkeypatch):
    monkeypatch.setattr(owners, "check_symbols", lambda _: None)
    monkeypatch.setattr(owners, "owner_namer", lambda *_: lambda address: Place(f"{address}'s"))
    (folder / "raw").write_bytes(noise(99) + P)
    options = {"keys": folder / "key", "symbols": folder / "table"}
    local, spread = (
        api.scan(folder / "raw", scheduler=address, **options).cases[0].findings
        for address in (None, cluster.address)
    )
    assert spread == local
    assert spread[0].where == "99's, physical address 0x63"
    assert events(cluster, "finished RangeJob")


def test_an_earlier_scan_with_another_key_leaves_nothing_to_reuse(cluster, folder):
    (folder / "dump").write_bytes(noise(99) + P)
    verdicts = []
    for seed in (1, 0):
        (folder / "key").write_bytes(private_bytes(seeded_key(2048, seed)))
        verdicts.append(api.scan(folder / "dump", keys=folder / "key", scheduler=cluster.address))
    assert [report.verdict for report in verdicts] == ["pass", "fail"]


def test_a_format_that_is_refused_is_refused_alike(cluster, folder):
    (folder / "dump").write_bytes(b"7z\xbc\xaf\x27\x1c" + bytes(99))
    done = pudica("scan", "--key", "key", "dump", "--scheduler", cluster.address, cwd=folder)
    assert_refused(done, "dump is a 7-Zip archive")


@pytest.mark.parametrize("size", [999, EDGE + 999], ids=["whole", "in ranges"])
def test_a_dump_that_changes_meanwhile(cluster, folder, size):
    (folder / "held").write_bytes(filler(size))
    with scanning(folder, "held", "--scheduler", cluster.address) as scan:
        wait_until(lambda: events(cluster, "started"), 120)
        (folder / "newer").write_bytes(P + filler(size)[128:])
        if size < EDGE:
            (folder / "held").write_bytes(filler(size)[::-1])
        else:
            os.replace(folder / "newer", folder / "held")
        (cluster.folder / "go").touch()
        (case,) = scan.finish()[0]["cases"]
    assert (case["verdict"], case["reason"]) == ("inconclusive", CHANGED)


def test_ctrl_c_cancels_the_work_and_takes_the_keys_back(cluster, folder):
    (folder / "held").write_bytes(filler(999))
    with scanning(folder, *["held"] * 6, "--scheduler", cluster.address) as scan:
        wait_until(lambda: len(events(cluster, "started FileJob held")) == 2, 120)
        assert scanners_on(cluster) > 0
        scan.send_signal(signal.SIGINT)
        report, _ = scan.finish()
    assert (scan.returncode, report) == (130, None)
    wait_until(lambda: len(events(cluster, "raised CancelledError")) == 2)
    with Client(cluster.address, set_as_default=False) as client:
        wait_until(
            lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        )
    assert len(events(cluster, "started")) == 2
    assert scanners_on(cluster) == 0


def test_a_scheduler_that_is_not_there(folder):
    write_keys(folder)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        arguments = ["--key", "key", "cert", "cert", "--scheduler", address]
        report = report_of("scan", *arguments, cwd=folder, env=os.environ | patience(1))
    assert [case["verdict"] for case in report["cases"]] == ["inconclusive"] * 2
    assert f"the scheduler {address} cannot be reached" in report["cases"][0]["reason"]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("", "needs an address"),
        ("127.0.0.1", "takes tls://HOST:PORT"),
        ("tcp://127.0.0.1:99999", "takes tls://HOST:PORT"),
        ("inproc://127.0.0.1:1", "takes tls://HOST:PORT"),
        ("tcp://127.0.0.2@127.0.0.1:1", "takes tls://HOST:PORT"),
        ("tls://127.0.0.1:1", "needs ca-file"),
    ],
)
def test_bad_addresses(folder, address, cause):
    write_keys(folder)
    with pytest.raises(api.InputError, match=cause):
        api.scan(folder / "cert", keys=folder / "key", scheduler=address)


def test_which_addresses_keys_may_go_to():
    safe = ["tcp://127.0.0.1:1", "tcp://127.9.9.9:1", "tcp://[::1]:1", "tcp://localhost:1"]
    unsafe = ["tcp://192.0.2.1:1", "tcp://0.0.0.0:1", "tcp://127.0.0.1.example:1", "ws://a:1", ""]
    assert [*filter(is_safe, [*safe, *unsafe, "tls://a:1"])] == [*safe, "tls://a:1"]


def test_dask_is_needed_only_for_a_scheduler(folder):
    write_keys(folder)
    without = "import sys, pudica.lab.cli as c; sys.modules.update(dask=None, distributed=None)"
    argv = [sys.executable, "-P", "-c", f"{without}; c.main()", "scan", "--key", "key", "key"]
    options = {"cwd": folder, "capture_output": True, "text": True}
    assert subprocess.run(argv, **options).returncode == 1
    assert_refused(
        subprocess.run([*argv, "--scheduler", "localhost:1"], **options), "`fleet` extra"
    )
