"""On a CPU with IFMA, no vector of limbs outlasts an operation, in memory or in a register.

Most limbs are blinded, so no search for a key would know them. Their shape gives them away.
"""

import random
import re
from pathlib import Path

import pytest

from pudica.attacks.residue import holdings
from pudica.targets.base import Setup
from pudica.targets.defects import Defect, defect_named, defective_target
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.micron import MICRON
from pudica.targets.model.wide_registers import component_offset
from pudica.targets.replica.requests import KnownRequests
from pudica.validators.dumps.xsave import ZMM_HIGH
from pudica.validators.places import Region
from support.keys import seeded_key
from support.services import service_of

pytestmark = pytest.mark.needs("aesni", "ifma", "memfd_secret", "ptrace")
KEYS = {f"k{bits}": seeded_key(bits) for bits in (2048, 3072, 4096)}
# Three words in a row of 49 to 52 dense bits. An address has 47.
LIMBS = re.compile(rb"(?:[^\0]{6}[\1-\x0f]\0){3}")


def places_with_limbs(service):
    found = set()
    with service, service.connect() as client:
        for name, key in KEYS.items():
            request = KnownRequests(random.Random(1), key).raw()
            assert client.private_operation(name, request.data) == request.plain
            everything, written = holdings.memory(service, "")
            for area in everything.pieces_in({Region.REGISTER}):
                is_wide = (m.start() >= component_offset(ZMM_HIGH) for m in LIMBS.finditer(area))
                found |= {"ZMM16-31" if each else "other registers" for each in is_wide}
            data = b"".join(chunk.data for chunk in written.chunks())
            places = {str(written.locate(match.start())) for match in LIMBS.finditer(data)}
            found |= {"memory" for place in places if "libcrypto" not in place}  # has constants
    return found


def test_the_micron_leaves_none(folder):
    setup = Setup(LabKeys.of(KEYS), this_machine(), folder, threads=1)
    assert places_with_limbs(MICRON.start(setup)) == set()


@pytest.mark.parametrize(
    ("build", "modelled", "leaks"),
    [
        ("pudica-service", True, False),
        ("lab-peapods-notsx", False, False),
        ("lab-peapods-nowipe", True, True),
    ],
)
def test_the_service_leaves_none_unless_it_skips_the_wipe(folder, build, modelled, leaks):
    service = service_of(build, LabKeys.of(KEYS), folder, modelled=modelled, threads=1)
    found = places_with_limbs(service)
    assert "memory" in found if leaks else not found


def test_wide_registers_that_are_not_wiped_show(folder):
    """`dirty-zmm` itself spares only ZMM16, which glibc's next memcpy overwrites."""
    text = defect_named("dirty-zmm").patch.read_text().replace("EACH_J 17, 32", "EACH_J 16, 17")
    (patch := folder / "mistake.patch").write_text(text)
    program = Path(defective_target(Defect("mistake", "", patch), print).program)
    service = service_of(program, LabKeys.of(KEYS), folder, modelled=True, threads=1)
    assert "ZMM16-31" in places_with_limbs(service)
