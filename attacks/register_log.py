"""Makes Linux print its registers, which in the Mimosa paper's design prints the master key.

On SysRq-l, a WARN and an oops, the debug registers go into the log as hex, and so into RAM.

It passes if each of the three logs has a full print of the registers, and neither they nor RAM
afterwards hold a secret. It fails on key bytes in any of them, or on a wrong result. Its control is
the module without its guard on the log, which must leak into all three logs; under the model, the
build without the wipe must also leak into RAM.
"""

import re

from pudica.attacks.base import Attack, Observations, Scene, Taken
from pudica.attacks.guest_memory import RamImage, freeze_ram
from pudica.targets.base import Capability
from pudica.targets.guest.service import GuestService
from pudica.validators.capture import MemoryCapture
from pudica.validators.places import KERNEL_LOG

FAULT = "/sys/module/provoke/parameters/fault"
# The command, and what the kernel logs when it has printed, or asks the other CPU to.
PROVOCATIONS = {
    "the log after SysRq-l": ("echo l >/proc/sysrq-trigger", "Sending NMI from CPU"),
    "the log after a WARN": (f"echo warn >{FAULT}", "---[ end trace"),
    "the log after an oops": (f"sh -c 'echo oops >{FAULT}'", "---[ end trace"),
}
RAM = "RAM after all three"
# A full print of a CPU in the kernel. The short ones in a call trace stop before FS.
FULL_PRINT = re.compile(r"RIP: 0010:.*\n(?:(?!.*RIP: ).*\n){1,10}?.*FS: ")
MAX_TRIES = 10


class RegisterLog(Attack):
    """Provokes each kind of register print in mid-operation, and takes the log and then RAM."""

    name = "register-log"
    order = 70
    needs = frozenset({Capability.GUEST, Capability.MODULE})
    aims = (RAM, *PROVOCATIONS)
    proofs = tuple(PROVOCATIONS)
    # Without transactions, one print in four has a limb of a prime in a general register.
    awaited = (RAM,)
    limits = "while kprobes work: root can switch them off, and one does not fire inside another"

    def run(self, scene: Scene) -> Observations:
        service = scene.service_as(GuestService)
        service.run_beside("insmod /provoke.ko")
        scene.wait_for(scene.operations)
        for aim, (command, sign) in PROVOCATIONS.items():
            # SysRq-l shows all registers only of a CPU that it finds in the kernel.
            for _ in range(MAX_TRIES):
                log = _log_after(service, command, sign)
                capture = MemoryCapture(aim)
                capture.add(log.encode(), KERNEL_LOG)
                yield Taken(aim, capture, on_target=(is_full := bool(FULL_PRINT.search(log))))
                if is_full:
                    break
        ram, was_busy = freeze_ram(service)
        image = RamImage(RAM, service, lambda at, size: ram[at : at + size])
        yield Taken(RAM, image, was_busy and image.holds_workspaces(service))


def _log_after(service: GuestService, command: str, sign: str) -> str:
    """Return what the command makes the kernel log, with the service's CPU in mid-operation."""
    guest = service.guest
    before = guest.times_logged(sign)
    with service.making_room():
        with service.during_transaction():
            guest.begin(f"dmesg -c >/dev/null; {command}; dmesg")
            guest.wait_until(lambda: guest.times_logged(sign) > before, f"`{sign}` was not logged")
        return guest.finish()[1]


ATTACK = RegisterLog()
