"""The sweep's recorder, and its comparisons."""

import random
import struct
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESOCB3

from pudica.reports.migration import with_place_fields
from pudica.targets.base import Setup
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.model.hooks import ModelError
from pudica.targets.model.transaction import Injection
from pudica.targets.replica import aborts
from pudica.targets.replica.instance import Instance
from pudica.targets.replica.requests import KnownRequests
from pudica.targets.replica.service import ServiceReplica
from pudica.validators.common.native import native_file
from pudica.validators.errors import PudicaError
from pudica.validators.places import Place
from pudica.validators.traces.ciphertext import CiphertextAudit
from pudica.validators.traces.dependence import RSA_KEY, differing_state, repeated_products
from pudica.validators.traces.recording import (
    CHANGE,
    Commit,
    Content,
    Declared,
    Recording,
    Seal,
    Sealing,
)
from support.keys import seeded_key

KEY, OTHER_KEY = seeded_key(1024), seeded_key(1024, 1)
MASTER = bytes(range(16))


def replica_of(folder, kind=ServiceReplica):
    setup = Setup(LabKeys.of({"k": KEY}), this_machine(), folder)
    return kind(native_file("pudica-service"), setup)


def question():
    return KnownRequests(random.Random(1), KEY, OTHER_KEY).raw()


def test_the_recorder_sees_the_writes_that_unicorn_reports(folder):
    written = []
    for way in ({"record": True}, {"track_writes": True}):
        instance = Instance(replica_of(folder), KEY, MASTER, 3, **way)
        assert instance.ask(KnownRequests(random.Random(1), KEY).pkcs1()).is_right
        written.append(instance.sandbox.model.written.by_set())
    assert written[0] == written[1]
    assert len(written[0]) == 64


def test_the_count_of_instructions_does_not_depend_on_what_was_translated_before(folder):
    instance = Instance(replica_of(folder), KEY, MASTER, 2, record=True)
    cold, warm = (instance.ask(question()) and instance.take_recording("") for _ in range(2))
    assert cold.instructions == warm.instructions
    assert cold.trace == warm.trace


def test_aborts_strike_from_the_first_instruction_to_the_last(folder):
    instance = Instance(replica_of(folder), KEY, MASTER, 2, record=True)
    lengths = instance.ask(question()).lengths
    undisturbed = instance.take_recording("").instructions
    plan = aborts.every_cause(lengths, random.Random(1))
    planned = [plan(at, attempt) for at in range(2) for attempt in range(len(aborts.STATUSES))]
    assert {each.status for each in planned[:7]} == set(aborts.STATUSES)
    assert (planned[0].after, planned[6].after) == (0, lengths[0] - 1)
    run = instance.ask(question(), plan)
    assert (run.is_right, run.injected, run.commits) == (True, len(planned), 2)
    retrying = (
        instance.take_recording("").instructions - undisturbed - sum(e.after for e in planned)
    )
    assert 0 < retrying < 200 * len(planned)
    assert instance.statistics().capacity_aborts == 2
    assert instance.ask(question(), lambda *_: Injection(0)).gave_up


def recordings_under_both_keys(replica, replace_result=True):
    shown = question().answer(KEY) if replace_result else None
    instances = [Instance(replica, key, MASTER, 2, record=True) for key in (KEY, OTHER_KEY)]
    assert all(instance.ask(question(), shown=shown).is_right for instance in instances)
    return [instance.take_recording("") for instance in instances]


def test_only_a_replaced_result_is_exempt(folder):
    assert differing_state(*recordings_under_both_keys(replica_of(folder)), RSA_KEY) == []
    found = differing_state(*recordings_under_both_keys(replica_of(folder), False), RSA_KEY)
    assert "job.output" in found[0].where


def test_what_the_set_up_leaves_undeclared_is_found(folder):
    class Careless(ServiceReplica):
        def set_up(self, sandbox, conditions):
            sandbox.write(sandbox.allocate("a forgotten copy", 64), conditions.keys[0].sealed[:64])
            return super().set_up(sandbox, conditions)

    (found,) = differing_state(*recordings_under_both_keys(replica_of(folder, Careless)), RSA_KEY)
    assert found.where.startswith("a forgotten copy, left by the set-up, still visible")
    assert found.length == 64
    assert with_place_fields(found, is_search=False).site == found.site


def test_an_import_without_a_stub_is_a_model_error(folder):
    instance = Instance(replica_of(folder), KEY, MASTER, 1)
    del instance.sandbox.stubs["getrandom"]
    with pytest.raises(ModelError, match="getrandom"):
        instance.ask(question())


class Numbers:
    instruction = place = staticmethod(lambda address: Place(hex(address)))

    @staticmethod
    def writer(recording, time, address, fallback):
        return fallback


def recording_of(changes=(), commits=()):
    log = b"".join(CHANGE.pack(*change) for change in changes)
    return Recording("", memoryview(struct.pack("I", 0)).cast("I"), log, commits, 99, True, Numbers)


def test_a_difference_that_lasts_one_instruction_is_found_and_timed():
    one, other = (
        recording_of([(5, 0xA, 0x8000, 0, secret), (6, 0xB, 0x8000, secret, 0)])
        for secret in (1, 2)
    )
    (found,) = differing_state(one, other, RSA_KEY)
    assert found.where == "0x8000, written by 0xa, visible for 1 instruction(s)"
    # Under one key the value can happen to be what was there already.
    assert differing_state(recording_of(), other, RSA_KEY)[0].where == found.where


def test_the_blinding_of_one_prime_alone_is_not_enough():
    fresh = random.Random(1)
    one, other = ([fresh.getrandbits(64) for _ in range(2000)] for _ in range(2))

    def judged(products):
        first, second = (replace(recording_of(), products=each) for each in (one, products))
        return [finding.where for finding in repeated_products(first, second, "flaw")]

    assert judged(one[:150] + other[150:]) == []
    assert judged(one[:1000] + other[1000:]) == ["50% of the products are the same"]
    with pytest.raises(PudicaError, match="too few multiplications"):
        judged([])


STATE, TAG = Declared("s", Content.CIPHERTEXT, 0x8000, 16), Declared("t", Content.TAG, 0x8000, 16)


def sealed_commits(master, nonces=(1, 2)):
    commits, before = [], bytes(16)
    for time, number in enumerate(nonces, 1):
        seal = Seal(master, number.to_bytes(12), bytes([time]) * 16, bytes(16), STATE.address)
        after = AESOCB3(master).encrypt(seal.nonce, seal.plain, None)[:16]
        commits.append(Commit(time, 0, {STATE: (before, after)}, [seal], Sealing(master)))
        before = after
    return commits


def tags(*values):
    blocks = [value.to_bytes(16) for value in (0, *values)]
    return [Commit(at, 0, {TAG: (blocks[at - 1], blocks[at])}, []) for at in range(1, len(blocks))]


def with_key_in_tag(master):
    return [replace(c, ciphertexts={TAG: (bytes(16), master)}) for c in sealed_commits(master, [1])]


@pytest.mark.parametrize(
    ("commits_under", "flaw"),
    [
        (sealed_commits, None),
        (lambda master: sealed_commits(master, (1, 1)), "nonce is used twice"),
        (lambda master: [replace(c, seals=[]) for c in sealed_commits(master)], "not the output"),
        (lambda master: sealed_commits(MASTER), "does not change with the master key"),
        (lambda master: tags(master[0] ^ 0x10, master[0] ^ 0x20), "keystream is used twice"),
        (with_key_in_tag, "not the output"),
        (
            lambda master: [replace(c, sealing=Sealing(b"")) for c in sealed_commits(master)],
            "not the one",
        ),
    ],
)
def test_the_audit_of_ciphertext(commits_under, flaw):
    one, other = (recording_of(commits=commits_under(master)) for master in (MASTER, MASTER[::-1]))
    found = [finding.part for finding in CiphertextAudit().check(one, other)]
    assert len(found) == bool(flaw)
    assert all(flaw in part for part in found)
