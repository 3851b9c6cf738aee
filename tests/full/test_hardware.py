"""The service and the lab on real transactions."""

import json
import os

import pytest

from pudica.lab.bench.answers import is_answered, known_answer
from pudica.lab.run.catalogue import all_attacks
from pudica.lab.run.runner import Runner
from pudica.lab.run.settings import Settings
from pudica.targets.defects import all_defects, defective_target
from pudica.targets.host.machine import RTM_VARIABLE
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.keys.wrapping import KEY_SIZES
from support.keys import seeded_key
from support.services import protected_service
from support.tools import pudica, report_of

pytestmark = pytest.mark.needs("rtm", "ptrace", "aesni", "memfd_secret")


@pytest.mark.parametrize("bits", KEY_SIZES)
def test_the_service_answers_at_every_key_size_and_only_by_commits(folder, bits):
    keys = LabKeys.of({"k": seeded_key(bits)})
    with protected_service(keys, folder) as service, service.connect() as client:
        answered = 0
        for request, answer in (known_answer(keys) for _ in range(50)):
            client.send(request)
            answered += is_answered(client, answer)
        counts = client.statistics()
        assert "model_commits" not in service.details()
    assert counts.commits >= 8 * answered > 0
    assert (counts.operations, counts.given_up) == (answered, 50 - answered)


@pytest.mark.parametrize("attack", ["live-read", "core-dump"])
def test_the_cpu_hides_what_the_twin_shows(attack):
    report = report_of("run", "--target", "peapods", "--attack", attack, "--require", "native")
    cases = [(case["target"], case["verdict"], case["evidence"]) for case in report["cases"]]
    assert cases == [("peapods", "pass", "native"), ("peapods-notsx", "exposed", "native")]
    assert report["verdict"] == "pass"


@pytest.mark.parametrize("attack", ["live-read", "core-dump"])
def test_the_cpu_does_not_hide_what_a_transaction_leaves_behind(attack):
    target = defective_target(all_defects()["no-wipe"], print)
    report = Runner(Settings(1024, throughput=False)).run([target], [all_attacks()[attack]])
    assert (report.cases[0].verdict, report.cases[0].evidence) == ("fail", "native")


def test_the_model_can_be_asked_for_and_is_then_named():
    environment = os.environ | {RTM_VARIABLE: "model"}
    machine = json.loads(pudica("doctor", "--json", env=environment).stdout)
    assert (machine["rtm"], machine["rtm_hidden"]) == (False, True)
    assert f"fix: unset {RTM_VARIABLE}" in pudica("doctor", env=environment).stdout
    case = ["--target", "peapods", "--attack", "core-dump", "--bits", 1024]
    report = report_of("run", *case, "--require", "native", env=environment)
    assert (report["verdict"], report["cases"][0]["evidence"]) == ("inconclusive", "model")


def test_the_benchmark_times_the_service_itself():
    report = report_of("bench", "--part", "splits", "--rounds", 1)
    rows = next(table["rows"] for table in report["tables"] if table["name"] == "splits")
    rates = {row["splits"]: row["ops_per_second"] for row in rows if row["service"] == "peapods"}
    assert rates.keys() == {1, 8, 128, 256, None} and None not in rates.values()
    assert rates[None] > 0
