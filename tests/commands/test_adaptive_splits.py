"""The service takes more splits while its transactions abort, and fewer when they stop."""

from contextlib import nullcontext

import pytest

from pudica.lab.bench import throughput
from pudica.lab.bench.answers import known_answer
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.client import ServiceError, Status
from pudica.targets.protocol.launch import MOST_SPLITS_IN_MODEL
from pudica.targets.protocol.limits import DEFAULT_SPLITS
from support.keys import seeded_key
from support.services import service_of

pytestmark = pytest.mark.needs("ptrace", "aesni")

KEYS = LabKeys.of({"k": seeded_key(1024)})
REQUEST, ANSWER = known_answer(KEYS)


def modelled(folder, **setup):
    return service_of("pudica-service", KEYS, folder, modelled=True, threads=1, **setup)


def commits_of_a_request(service, client, abort_rate):
    service.model.abort_rate, before = abort_rate, client.statistics().commits
    assert client.exchange(REQUEST) == ANSWER
    return client.statistics().commits - before


def starve(service, client):
    service.model.abort_rate = 1.0
    with pytest.raises(ServiceError) as refusal:
        client.exchange(REQUEST)
    assert refusal.value.status == Status.ABORTED


def test_a_stuck_operation_begins_again_with_more_and_calm_brings_them_down(folder):
    with modelled(folder) as service, service.connect() as client:
        assert commits_of_a_request(service, client, 0) == DEFAULT_SPLITS
        before = service.model.aborts
        starve(service, client)
        # Two rounds of five at 8 and at 16 splits, and then all forty at 32.
        assert service.model.aborts - before == 10 + 10 + 200
        assert client.statistics().given_up == 1
        assert [commits_of_a_request(service, client, 0) for _ in range(4)] == [32, 16, 8, 8]


def test_frequent_aborts_raise_them_though_no_operation_is_stuck(folder):
    with modelled(folder) as service, service.connect() as client:
        commits = [commits_of_a_request(service, client, 0.5) for _ in range(6)]
        assert (commits[0], commits[-1]) == (DEFAULT_SPLITS, MOST_SPLITS_IN_MODEL)
        assert client.statistics().given_up == 0


def test_splits_that_the_user_chose_stay(folder):
    with modelled(folder, splits=3) as service, service.connect() as client:
        starve(service, client)
        assert commits_of_a_request(service, client, 0) == 3


def test_a_starved_service_is_timed_as_slow_and_not_as_broken(folder, monkeypatch):
    monkeypatch.setattr(throughput, "ROUNDS", 1)
    monkeypatch.setattr(throughput, "IN_FLIGHT", 1)
    with modelled(folder) as service:
        service.model.abort_rate = 1.0
        (row,) = throughput.measure_throughput({"starved": lambda: nullcontext(service)}, KEYS)
    assert row.ops_per_second == 0
