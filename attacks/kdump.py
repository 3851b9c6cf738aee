"""The guest's kernel crashes in mid-operation, and a capture kernel saves /proc/vmcore.

As in Mimosa VI-A. A vmcore holds all of RAM, and the general registers of every CPU.
"""

import os
import re
import time

from pudica.attacks.base import Attack, Observations, Scene, Taken
from pudica.targets.base import Capability
from pudica.targets.guest import qemu
from pudica.targets.guest.service import GuestService
from pudica.validators.dumps import open_dump
from pudica.validators.errors import PudicaError

BY_SYSRQ, BY_NMI = "a vmcore after SysRq in mid-operation", "a vmcore after NMI in mid-operation"
CAPTURE_OPTIONS = f"{qemu.BOOT_OPTIONS} nr_cpus=1 reset_devices irqpoll"
MAX_CRASHES = 6  # of each kind


class Kdump(Attack):
    name = "kdump"
    order = 50
    needs = frozenset({Capability.GUEST})
    aims = proofs = (BY_SYSRQ, BY_NMI)
    limits = "the guest's own dump: a hypervisor's also holds the debug registers"

    def run(self, scene: Scene) -> Observations:
        service = scene.service_as(GuestService)
        for aim in self.aims:
            for _ in range(MAX_CRASHES):
                service.guest.run(
                    f"agent arm /capture/kernel /capture/initramfs '{CAPTURE_OPTIONS}'"
                )
                scene.wait_for(scene.load.verified + -(-scene.operations // len(self.aims)))
                time.sleep(scene.randomness.uniform(0, 0.05))
                crash(service, by_nmi=aim == BY_NMI)
                # The capture kernel leaves the first one's memory as the crash found it.
                was_busy = service.is_busy()
                with open_dump(service.guest.disk, aim) as capture:
                    capture.namer = service.namer_for(service.guest.disk)
                    yield Taken(aim, capture, was_busy)
                service.restart()
                if was_busy:
                    break


def crash(service: GuestService, by_nmi: bool) -> None:
    """Leaves the vmcore as the guest's disk, and the guest ended."""
    guest = service.guest
    guest.clear_disk()
    with service.during_transaction():
        if by_nmi:
            guest.monitor("inject-nmi")
        else:
            guest.begin("echo c >/proc/sysrq-trigger")
        # The crashing CPU sends its NMI to the other right after it says so.
        guest.wait_for_console("Kernel panic")
        time.sleep(0.3)
    guest.wait_for_end(qemu.ANSWER_SECONDS * 2)
    if not (saved := re.search(r"vmcore saved: (\d+) bytes", guest.console())):
        raise PudicaError("the capture kernel saved no vmcore")
    os.truncate(guest.disk, int(saved[1]))


ATTACK = Kdump()
