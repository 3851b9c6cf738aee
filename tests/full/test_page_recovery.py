"""What runs transactions must bring its absent pages back in."""

import random
import subprocess
from types import SimpleNamespace

import pytest

from pudica.attacks import eviction
from pudica.lab.run.catalogue import all_attacks
from pudica.lab.run.runner import Runner
from pudica.lab.run.settings import Settings
from pudica.targets.base import Capability, Setup
from pudica.targets.cc_rsa import CC_RSA
from pudica.targets.defects import Defect, defective_target
from pudica.targets.guest.image import guest_lacks
from pudica.targets.host.machine import BackEnd, this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.mimosa import MIMOSA
from pudica.targets.model.pages import Presence
from pudica.targets.model.transaction import ModelSettings
from pudica.targets.peapods import PEAPODS
from pudica.targets.replica.absent_pages import AbsentPages
from pudica.targets.replica.instance import Instance
from pudica.targets.replica.requests import KnownRequests
from support.keys import seeded_key
from support.regions import LEVELS, NEEDS_CLANG, cc, run
from support.tools import NATIVE, TESTS

TRIES_IN_A_ROUND = 5
# What a guess takes for a pointer, and so what it costs, depends on where the mappings lie.
FIXED_LAYOUT = ["/usr/bin/setarch", "--addr-no-randomize"]
SYS_FUTEX, FUTEX_WAKE_OP_PRIVATE = 202, 133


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
    transactions = eviction.KEYS_WITHOUT_PAGES * eviction.SPLITS_WITHOUT_PAGES * len(BackEnd)
    figures = {"aborts_for_absent_pages": transactions * TRIES_IN_A_ROUND}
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
        ("&keyring, &keyring + 1", "&keyring, keyring.keys + 1", "the page of keyring.keys["),
        ("touch_to_write(", "touch_to_read(", "stays not writable"),
    ],
    ids=["code", "later-keys", "dirty"],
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


@pytest.fixture(scope="module", params=LEVELS)
def regions(request, build_folder):
    out, source = build_folder / f"absent{request.param}", TESTS / "programs" / "absent_regions.c"
    assert cc(request.param, "-Wall", "-Werror", "-Wl,--wrap=_exit", source, "-o", out)
    return out


class TestCompiledRegions:
    pytestmark = NEEDS_CLANG

    @pytest.mark.parametrize(
        ("use", "most_mib", "most_filled_kib"),
        [
            ("fresh_page", 1, 0),
            ("large_mapping", 1, 0),
            ("linked", 1, 0),
            ("listed", 1, 0),
            ("through_global", 1, 0),
            ("far_resident", 1, 0),
            ("forked", 1, 0),
            ("shared_file", 2, 16),
            ("indexed", 12, 0),
            ("in_globals", 12, 0),
            ("mapped_file", 4, 1100),  # on tmpfs, reading a hole fills it
            ("far_read", 32, 0),
        ],
    )
    def test_a_region_gets_its_page_cheaply(self, regions, folder, use, most_mib, most_filled_kib):
        settings = ModelSettings()
        code, output = run(*FIXED_LAYOUT, regions, use, folder / "sparse", settings=settings)
        assert code == 0, output
        result, grown_kib, filled_kib = map(int, output.split())
        assert result == 5 and settings.aborts > 0
        assert grown_kib <= most_mib << 10 and filled_kib <= most_filled_kib

    def test_the_first_pause_brings_back_all_that_is_known(self, folder):
        keys = LabKeys.of({"k": (key := seeded_key(1024))})
        replica = CC_RSA.start(Setup(keys, this_machine(), folder))
        instance = Instance(replica, key, keys.unlocked.master, 4)
        sandbox, image = instance.sandbox, replica.program
        pages = AbsentPages(sandbox)

        def futex(number, first, operation, _wake, _requeue, second):
            assert number == SYS_FUTEX
            if operation == FUTEX_WAKE_OP_PRIVATE:
                pages.touch(second, 4, Presence.WRITABLE)
            else:
                pages.touch(first, 4, Presence.READABLE)

        # A replica has no program headers to go through.
        bss = next(section.address for section in image.sections if section.name == ".bss")
        segments = image.base, bss - image.base, Presence.READABLE
        sandbox.stubs |= {"syscall": futex, "dl_iterate_phdr": lambda *_: pages.touch(*segments)}
        answered = instance.ask(KnownRequests(random.Random(1), key).raw())
        assert (pages.starved_of(), answered.is_right) == (None, True)
        assert pages.aborts == answered.commits * TRIES_IN_A_ROUND

    def test_code_is_there_from_the_start(self, regions, folder):
        settings = ModelSettings()
        code, output = run(*FIXED_LAYOUT, regions, "far_code", folder / "sparse", settings=settings)
        assert (code, output.split()[0], settings.aborts) == (0, "5", 0)

    def test_all_guesses_together_cost_little(self, regions, folder):
        code, output = run(
            *FIXED_LAYOUT, regions, "out_of_reach", folder / "sparse", settings=ModelSettings()
        )
        assert code == 2 and "keeps aborting" in output
        grown_kib, filled_kib = map(int, output.split()[-2:])
        assert grown_kib <= 32 << 10 and filled_kib <= 80
