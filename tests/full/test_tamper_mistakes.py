"""`tamper` finds other kinds of trust than the seeded defects have."""

import pytest

from pudica.attacks import tamper
from pudica.lab.run.observer import Observer
from pudica.lab.run.settings import Settings
from pudica.targets.defects import Defect, defective_target
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.keysource import KeySource
from support.tools import NATIVE

pytestmark = pytest.mark.needs("aesni")


MISTAKES = {
    "a word is read twice": (
        "core/step.c",
        "    size_t step = READ(job->step);\n",
        "    size_t step = READ(job->step) < PUDICA_MAX_SPLITS ? READ(job->step) : ~0u;\n",
    ),
    "a nonce is used twice": (
        "core/split.c",
        "        mac = pudica_aes_encrypt(&aes, mac ^ ((const block *)&w->bound)[i]);\n",
        "        if (i < 4)\n"
        "            mac = pudica_aes_encrypt(&aes, mac ^ ((const block *)&w->bound)[i]);\n",
    ),
    "can replace a transaction's code": (
        "core/step.c",
        "        pudica_crt_ifma_advance(w, first, end);\n",
        "    {\n"
        "        static __typeof__(pudica_crt_advance) *volatile run = pudica_crt_ifma_advance;\n"
        "        run(w, first, end);\n"
        "    }\n",
    ),
}


@pytest.mark.parametrize("flaw", MISTAKES)
def test_other_kinds_of_trust_are_found(flaw, folder):
    file, old, new = MISTAKES[flaw]
    line = (NATIVE / file).read_text().splitlines(keepends=True).index(old) + 1
    added = "".join(f"+{each}" for each in new.splitlines(keepends=True))
    hunk = f"@@ -{line},1 +{line},{added.count(chr(10))} @@\n-{old}{added}"
    (patch := folder / "mistake.patch").write_text(f"--- a/{file}\n+++ b/{file}\n{hunk}")
    target = defective_target(Defect("mistake", "", patch), print).variant_for(tamper.ATTACK.needs)
    observer = Observer(Settings(1024, keys=KeySource(seed=1)), this_machine(), print)
    (finding,) = observer.observe(target, tamper.ATTACK, ()).findings
    assert flaw in finding.part
