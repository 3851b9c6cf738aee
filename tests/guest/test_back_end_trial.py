"""The service and the module take IFMA only after a trial operation, and else fall back to ADX.

Both are built to believe that the CPU lists IFMA, with arithmetic that goes wrong by key size.
"""

import shutil
from dataclasses import replace

import pytest

from pudica.lab.bench.answers import known_answer
from pudica.targets.base import Setup
from pudica.targets.defects import check_out, edited_target
from pudica.targets.guest import module
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.mimosa import MIMOSA
from pudica.validators.common.native import native_file
from support.keys import seeded_key
from support.services import service_of

pytestmark = pytest.mark.needs("ptrace", "aesni", "adx")

OUTCOMES = {
    "it works": (1024, "ifma"),
    "it aborts": (2048, "adx"),
    "its result fails the check": (3072, "adx"),
    "its wrong result passes the check": (4096, "adx"),
}
EDITS = [
    ("service/back_ends.h", "    if ((ebx & ifma) != ifma", "    return PUDICA_IFMA;\n"),
    ("kernel/workers.c", "    return ifma ?", "    ifma = true;\n"),
    ("core/crt_ifma.c", "    if (first == 0)", '    if (w->n == 16) __asm__("pause");\n'),
    ("core/crt_ifma.c", "    limb checked =", "    result[0] ^= w->n == 24;\n"),
    ("core/crt_ifma.c", "    pudica_to_bytes(", "    result[0] ^= w->n == 32;\n"),
]


def edit(tree):
    for name, before, added in EDITS:
        if (path := tree / name).parent.exists():
            assert path.read_text().count(before) == 1
            path.write_text(path.read_text().replace(before, added + before))


def assert_serves_with_no_trace_of_the_trial(service, keys):
    request, answer = known_answer(keys)
    with service.connect() as client:
        counts = client.statistics()
        assert (counts.operations, counts.commits, counts.given_up) == (0, 1, 0)  # the key's check
        assert client.exchange(request) == answer


@pytest.fixture(scope="module")
def edited_service(tmp_path_factory):
    check_out(None, tree := tmp_path_factory.mktemp("service"), print)
    edit(tree)
    edited_target(tree, print)
    return tree / "build" / "pudica-service"


@pytest.mark.parametrize("trial", OUTCOMES)
def test_the_service(edited_service, folder, trial):
    bits, back_end = OUTCOMES[trial]
    keys = LabKeys.of({"k": seeded_key(bits)})
    with service_of(edited_service, keys, folder, modelled=True, threads=1) as service:
        assert service.holder.last_words().endswith(f"with the back end {back_end}")
        assert_serves_with_no_trace_of_the_trial(service, keys)


@pytest.mark.parametrize("trial", ["it works", "its wrong result passes the check"])
def test_the_module(folder, monkeypatch, trial):
    bits, back_end = OUTCOMES[trial]
    keys = LabKeys.of({"k": seeded_key(bits)})
    edit(shutil.copytree(native_file("source/Kbuild").parent, folder / "source"))
    monkeypatch.setattr(module, "native_file", lambda name: folder / name)
    modelled = replace(this_machine(), rtm=False)
    with MIMOSA.start(Setup(keys, modelled, folder)) as service:
        chosen = service.guest.run("cat /sys/module/mimosa/parameters/back_end")
        assert chosen.strip() == back_end
        assert ("trial operation" in service.guest.run("dmesg")) == (back_end == "adx")
        assert_serves_with_no_trace_of_the_trial(service, keys)
