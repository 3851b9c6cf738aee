"""Runs that leave claimed cases out: plain `pudica run`, one attack, and one test of the plugin."""

import json
import subprocess
import sys

import pytest

from pudica.targets.host.machine import this_machine
from support.reports import validated
from support.tools import pudica, report_of

protected = pytest.mark.needs("aesni", "memfd_secret")
ATTACKS = ("live-read", "over-read", "core-dump")


@protected
def test_the_main_job(folder):
    report = report_of("run", "--out", folder / "new folder")
    assert report == json.loads((folder / "new folder" / "report.json").read_text())
    assert (report["schema"], report["verdict"]) == (1, "pass")
    assert report["machine"]["rtm"] == this_machine().rtm

    cases = {(case["target"], case["attack"]): case for case in report["cases"]}
    for attack in ATTACKS:
        case = cases["peapods", attack]
        assert (case["verdict"], case["findings"]) == ("pass", [])
        keys = "model" if attack == "over-read" and not this_machine().protection_keys else "native"
        assert case["evidence"] == (keys if this_machine().rtm else "model")
        assert ("peapods-unguarded" in case["controls"]) == (keys == "model")
        assert case["operations"] >= 20
        assert case["bytes_scanned"] > 0
        assert ("peapods-nowipe" in case["controls"]) != this_machine().rtm
        for target, evidence in (("openssl", "native"), ("peapods-notsx", keys)):
            case = cases[target, attack]
            assert (case["verdict"], case["evidence"]) == ("exposed", evidence)
            assert {"secret", "encoding", "offset", "length", "where"} <= case["findings"][0].keys()
    assert cases["peapods", "live-read"]["details"]["program"] == "pudica-service"
    assert cases["peapods", "core-dump"]["details"]["program"] == "pudica-service"
    for (target, _), case in cases.items():
        chosen = None if target == "openssl" else this_machine().back_end
        assert case["details"].get("back_end") == chosen

    assert "--all" in report["notes"][0]
    assert {"target": "cc-micron", "attack": "channel"} in report["not_run"]
    timed = {row["target"] for row in report["throughput"] if row["ops_per_second"] > 0}
    on_rtm = {"peapods", "peapods-xmm7"} if this_machine().rtm else set()
    assert timed == {"openssl", "peapods-notsx", "micron", "micron-plain"} | on_rtm


@pytest.mark.needs("aesni", "memfd_secret")
def test_the_command_and_the_plugin(folder):
    shown = pudica("run", "--target=micron", "--attack=channel", "--bits=1024")
    assert shown.returncode == 0
    assert shown.stdout.splitlines()[0].startswith("PARTIAL PASS: 1 pass")
    assert "not run: micron (live-read, over-read" in shown.stdout
    options = ["--pudica", "--pudica-bits=1024", "-k", "micron/channel", "--pudica-out=out"]
    session = subprocess.run(
        [sys.executable, "-P", "-m", "pytest", *options], cwd=folder, capture_output=True, text=True
    )
    assert session.returncode == 0
    assert "\nPARTIAL PASS: 1 pass" in session.stdout
    missed = {(claim["target"], claim["attack"]) for claim in validated(folder / "out")["not_run"]}
    assert {("micron", "live-read"), ("peapods", "core-dump"), ("mimosa", "kdump")} <= missed
    assert ("micron", "channel") not in missed and ("cc-micron", "channel") in missed
