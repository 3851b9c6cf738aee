"""Split programs on the guest's kernel, which is older and counts secret memory in another way."""

from pudica.targets.base import Capability
from pudica.targets.guest.initramfs import with_libraries
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.micron import MICRON
from support.guests import guest_of
from support.keys import seeded_key
from support.microns import NEEDS_MICRONS, built, outcome

pytestmark = NEEDS_MICRONS
MODES = {
    "crossing": ["buffers", "among_microns", "flushing"],
    "posix": ["files", "time_and_signals", "calling_threads", "calling_children", "forking_inside"],
}


def test_they_do_what_their_plain_builds_do(build_folder, folder):
    files = with_libraries({f"/bin/{name}": built(build_folder, name, "-O2") for name in MODES})
    target = MICRON.variant_for(frozenset({Capability.GUEST}))
    with guest_of(target, LabKeys.of({"k": seeded_key(1024)}), folder, files) as service:
        service.guest.run("ln -s /proc/self/fd/1 /dev/stdout")
        for name, modes in MODES.items():
            plain = built(build_folder, name, "-O2", plain=True)
            for mode in modes:
                status, output, _ = outcome(plain, mode, cwd=folder)
                found = service.guest.run(f"cd /tmp; ({name} {mode} 2>&1; echo $?) | cat")
                assert found.split() == f"{output}{status}".split()
