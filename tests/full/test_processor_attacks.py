"""The attacks on the modelled processors catch seeded flaws, and prove nothing when blinded.

test_all_cases.py has the table of the sound designs.
"""

import random
from dataclasses import replace
from operator import attrgetter

import pytest

from pudica.attacks.base import Scene
from pudica.attacks.hostile.forging import Fate, Forgery, Trials
from pudica.attacks.hostile.victim import Victim
from pudica.lab.run.catalogue import all_attacks
from pudica.lab.run.runner import Runner
from pudica.lab.run.settings import Settings
from pudica.targets import processor
from pudica.targets.keys.keysource import KeySource
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.processor import designs
from pudica.targets.processor.ciphers import LineCipher
from pudica.targets.processor.service import ProcessorService
from pudica.targets.protocol.traffic import Traffic
from pudica.validators.places import Region
from support.keys import seeded_key
from support.processor_flaws import with_cipher
from support.tools import pudica, report_of

TARGETS = {target.name: target for target in processor.TARGETS}


def case_of(target, attack):
    settings = Settings(1024, seed=1, keys=KeySource(seed=1), throughput=False)
    return Runner(settings).run([target], [all_attacks()[attack]]).cases[0]


@pytest.mark.parametrize(
    ("flawed", "attack", "shows"),
    [
        ("xom-unbound-mac", "memory-forge", "went on with a moved line"),
        ("xom-lasting-key", "context-forge", "went on with replayed registers"),
        ("sgx-unchecked-tree", "memory-replay", "went on with an old line"),
        ("sev-clear-line", "bus-read", "crossed in the clear"),
    ],
)
def test_a_seeded_flaw_turns_a_pass_into_a_fail(flawed, attack, shows):
    case = case_of(TARGETS[flawed], attack)
    assert case.verdict == "fail"
    assert shows in case.reason


@pytest.mark.parametrize(
    ("design", "program", "attack", "verdict"),
    [
        ("xom", "branching", "page-trace", "fail"),
        ("sev", "spilling", "page-trace", "pass"),
        ("sgx", "spilling", "ciphertext-watch", "pass"),
        ("xom", "spilling", "ciphertext-watch", "exposed"),
    ],
)
def test_a_leaky_core_gives_its_key_away_only_through_its_own_channel(
    design, program, attack, verdict
):
    case = case_of(replace(TARGETS[design], program=f"lab-enclave-{program}"), attack)
    assert case.verdict == verdict
    assert any(exposure.broken for exposure in case.exposures) == (verdict != "pass")


def test_versions_that_wrap_in_the_cipher_make_ciphertexts_repeat():
    def masks(self, address, version):
        return LineCipher._masks(self, address, version % 16)

    flawed = replace(TARGETS["sgx"], design=with_cipher(designs.SGX, _masks=masks))
    assert case_of(flawed, "ciphertext-watch").verdict == "fail"


@pytest.mark.parametrize("attack", ["bus-read", "context-read", "context-forge", "memory-replay"])
def test_a_claim_makes_no_pass(attack):
    case = case_of(replace(TARGETS["sgx"], design=designs.PLAIN), attack)
    assert case.verdict == "fail"


def test_forgeries_that_never_reach_the_ram_prove_nothing(monkeypatch):
    monkeypatch.setattr("pudica.attacks.context_forge.put", lambda *_: None)
    monkeypatch.setattr("pudica.attacks.context_forge.flipped", lambda data, _: data)
    case = case_of(TARGETS["xom"], "context-forge")
    assert case.verdict == "inconclusive"
    assert "never captured" in case.reason


def test_a_wrong_signature_that_gets_past_the_core_is_told_as_a_lost_key():
    keys = LabKeys.of({"lab": seeded_key(1024)})
    service = ProcessorService(designs.PLAIN, keys)
    scene = Scene(service, Traffic(service, keys, 0), random.Random(1), also=lambda _: service)
    numbers = keys.private["lab"].private_numbers()

    def wrong_by(difference):
        def carry_out(victim: Victim, _length):
            victim.run()
            head, signature = victim.process.replies[0][:-128], victim.process.replies[0][-128:]
            wrong = (int.from_bytes(signature) + difference) % numbers.public_numbers.n
            victim.process.replies[0] = head + wrong.to_bytes(128)

        trials = Trials(scene, Region.MAPPING, attrgetter("forged_line_at"))
        return trials.make(Forgery("", "", carry_out))

    assert [wrong_by(n) for n in (0, 1, numbers.p)] == [Fate.UNUSED, Fate.WRONG, Fate.BROKEN]


def test_the_table_fits_a_terminal_and_names_its_evidence():
    names = "bus-read context-read context-forge memory-forge memory-replay page-trace"
    attacks = [word for name in names.split() for word in ("--attack", name)]
    result = pudica("run", "--target", "sev", "--bits", 1024, *attacks, timeout=600)
    rows = [line.split() for line in result.stdout.splitlines()]
    assert result.returncode == 0
    assert ["all", "model", "sev", "plain-cpu", "sgx-branching"] in rows
    assert ["bus-read", "pass", "exposed", "-"] in rows
    assert "Nothing ran on XOM, SGX or SEV hardware" in result.stdout


def test_the_cycle_model_gives_the_papers_tables_and_no_throughput():
    report = report_of("bench", "--part", "xomos")
    (case,) = report["cases"]
    assert (case["target"], case["verdict"], case["evidence"]) == ("xom", "pass", "model")
    assert report["throughput"] == []
    system, rsa = (table["rows"] for table in report["tables"])
    assert all("simulated" in table["title"] for table in report["tables"])

    rows = {row["operation"]: row for row in system}
    assert list(rows) == ["system call", "signal", "context switch", "xom_alloc"]
    assert rows["context switch"]["added_instructions"] == 35 * (13 - 2)
    assert 400_000 <= rows["xom_alloc"]["added_cycles"] < 410_000
    assert 0 < rows["system call"]["added_cycles"] < rows["signal"]["added_cycles"]

    plain = {row["l2_kib"]: row["cycles"] for row in rsa if row["compartment"] == "none"}
    for row in (row for row in rsa if row["compartment"] != "none"):
        assert plain[row["l2_kib"]] < row["cycles"] < 1.1 * plain[row["l2_kib"]]
        assert row["transitions"] == {"fine": 2, "coarse": 4}[row["compartment"]]
