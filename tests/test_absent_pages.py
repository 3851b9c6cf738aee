"""An absent page aborts a transaction and stays absent; what runs transactions must bring it in."""

import random
import struct
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest

from pudica.attacks import eviction
from pudica.lab.catalogue import all_attacks
from pudica.lab.runner import Runner
from pudica.lab.settings import Settings
from pudica.targets.base import Capability, Setup
from pudica.targets.defects import Defect, defective_target
from pudica.targets.guest.image import guest_lacks
from pudica.targets.guest.model import GuestBus
from pudica.targets.guest.ram import Ram
from pudica.targets.labkeys import LabKeys
from pudica.targets.machine import this_machine
from pudica.targets.mimosa import MIMOSA
from pudica.targets.model.pages import PAGE, Presence
from pudica.targets.model.transaction import ModelSettings
from pudica.targets.peapods import PEAPODS
from support.keys import seeded_key
from support.regions import run
from support.tools import NATIVE, program

# A page's state, its use, and what becomes of the transaction until the page is touched.
RULES = [
    ("dropped", "read", "aborts"),
    ("dropped", "write", "aborts"),
    ("dropped", "run", "aborts"),
    ("zero", "read", "commits"),
    ("zero", "write", "aborts"),
    ("file", "read", "commits"),
    ("file", "write", "aborts"),
    ("forked", "read", "commits"),
    ("forked", "write", "aborts"),
    pytest.param("secret", "read", "aborts", marks=pytest.mark.needs("memfd_secret")),
]


@pytest.mark.needs("ptrace")
@pytest.mark.parametrize(("state", "use", "outcome"), RULES)
def test_rule_in_the_model(build_folder, state, use, outcome):
    rules = program(build_folder, "absent_pages", "-mrtm")
    assert run(rules, state, use, settings=ModelSettings()) == (0, f"commits {outcome} commits\n")


@pytest.mark.needs("rtm")
@pytest.mark.parametrize(("state", "use", "outcome"), RULES)
def test_rule_on_hardware(build_folder, state, use, outcome):
    argv = [program(build_folder, "absent_pages", "-mrtm"), state, use]
    assert subprocess.check_output(argv, text=True) == f"commits {outcome} commits\n"


PRESENT, WRITABLE, ACCESSED, DIRTY = 1, 2, 0x20, 0x40
IN_USE = PRESENT | WRITABLE | ACCESSED | DIRTY


@pytest.mark.parametrize(
    ("directory_lacks", "page_lacks", "presence"),
    [
        (0, 0, Presence.WRITABLE),
        (DIRTY, 0, Presence.WRITABLE),
        (0, DIRTY, Presence.READABLE),
        (0, WRITABLE, Presence.READABLE),
        (0, ACCESSED, Presence.ABSENT),
        (ACCESSED, 0, Presence.ABSENT),
        (0, PRESENT, Presence.ABSENT),
    ],
)
def test_a_guests_page_needs_its_accessed_and_dirty_bits(directory_lacks, page_lacks, presence):
    with closing(Ram()) as ram:
        for level, lacks in enumerate((0, 0, directory_lacks, page_lacks)):
            struct.pack_into("<Q", ram.data, level * PAGE, (level + 1) * PAGE | IN_USE & ~lacks)
        assert GuestBus(ram, 0).presence(0) is presence


def starved(target, folder):
    """The findings and figures of the part of `eviction` that takes pages away."""
    setup = Setup(LabKeys.of({"k": seeded_key(1024)}), this_machine(), folder)
    scene = SimpleNamespace(randomness=random.Random(1), load=SimpleNamespace(wrong=0), figures={})
    with target.variant_for(frozenset({Capability.REPLICA})).start(setup) as replica:
        findings = eviction._without_pages(replica, scene)
    assert not scene.load.wrong
    return findings, scene.figures


@pytest.mark.parametrize(
    "target",
    [
        PEAPODS,
        pytest.param(MIMOSA, marks=pytest.mark.skipif(bool(guest_lacks()), reason=guest_lacks())),
    ],
    ids=lambda target: target.name,
)
def test_one_round_of_aborts_brings_every_page_back(target, folder):
    transactions, tries_in_a_round = 2 * eviction.SPLITS_WITHOUT_PAGES, 5
    figures = {"aborts_for_absent_pages": transactions * tries_in_a_round}
    assert starved(target, folder) == ([], figures)


def forgetful_service(folder, file, old, new):
    """The service, with one piece of its source replaced."""
    source = (NATIVE / "service" / file).read_text()
    assert source.count(old) == 1
    (folder / file).write_text(source.replace(old, new))
    labels = [f"--label={side}/service/{file}" for side in "ab"]
    argv = ["diff", "-u", *labels, NATIVE / "service" / file, folder / file]
    (patch := folder / "patch").write_bytes(subprocess.run(argv, capture_output=True).stdout)
    return defective_target(Defect("forgetful", "", patch), lambda _: None)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("touch_to_read(__executable_start, __GNU_EH_FRAME_HDR);", "", "stays absent"),
        ("touch_to_write(", "touch_to_read(", "stays not writable"),
    ],
    ids=["code", "dirty"],
)
def test_a_forgotten_touch_is_found(folder, old, new, named):
    (finding,), _ = starved(forgetful_service(folder, "backend_core.c", old, new), folder)
    assert finding.problem == "abort" and named in finding.where


@pytest.mark.needs("ptrace", "aesni")
def test_a_service_that_forgets_its_keyring_fails_eviction(folder):
    touch = "touch_to_read(&keyring, &keyring + 1);"
    target = forgetful_service(folder, "backend_core.c", touch, "")
    runner = Runner(Settings(1024, throughput=False))
    case = runner.run([target], [all_attacks()["eviction"]]).cases[0]
    assert case.verdict == "fail"
    (finding,) = case.findings
    assert finding.problem == "abort" and "the page of keyring" in finding.where
