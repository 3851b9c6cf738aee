"""The guest's kernel crashes in mid-operation, and a capture kernel saves /proc/vmcore.

As in Mimosa VI-A. A vmcore holds all of RAM, and the general registers of every CPU.
"""

import os
import re
import time

from elftools.elf.elffile import ELFFile

from pudica.attacks.base import Attack, Observations, Scene, Taken
from pudica.attacks.guest_memory import holds_workspaces
from pudica.targets.base import Capability
from pudica.targets.guest import qemu
from pudica.targets.guest.service import GuestService
from pudica.validators.dumps import open_dump
from pudica.validators.errors import PudicaError

BY_SYSRQ, BY_NMI = "a vmcore after SysRq in mid-operation", "a vmcore after NMI in mid-operation"
CAPTURE_OPTIONS = f"{qemu.BOOT_OPTIONS} nr_cpus=1 reset_devices irqpoll"
MAX_CRASHES = 15  # of each kind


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
                service.run_beside(
                    f"agent arm /capture/kernel /capture/initramfs '{CAPTURE_OPTIONS}'"
                )
                scene.wait_for(scene.load.verified + -(-scene.operations // len(self.aims)))
                time.sleep(scene.randomness.uniform(0, 0.05))
                crash(service, by_nmi=aim == BY_NMI)
                was_busy = _shows_an_operation(service)
                with open_dump(service.guest.disk, aim) as capture:
                    capture.namer = service.namer_for(service.guest.disk)
                    yield Taken(aim, capture, was_busy)
                service.restart()
                if was_busy:
                    break


def _shows_an_operation(service: GuestService) -> bool:
    """Going by the vmcore itself."""
    with service.guest.disk.open("rb") as vmcore:
        loads = [segment.header for segment in ELFFile(vmcore).iter_segments("PT_LOAD")]

        def read(address: int, size: int) -> bytes:
            for load in loads:
                if 0 <= (at := address - load["p_paddr"]) < load["p_filesz"]:
                    return os.pread(vmcore.fileno(), size, load["p_offset"] + at)
            return b""

        return holds_workspaces(service, read) and any(read(service.workspaces[-1].busy_address, 8))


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
        guest.wait_for_log("not syncing: NMI" if by_nmi else "not syncing: sysrq triggered")
        time.sleep(0.3)
    guest.wait_for_end(qemu.ANSWER_SECONDS * 2)
    if not (saved := re.search(r"vmcore saved: (\d+) bytes", guest.console())):
        raise PudicaError("the capture kernel saved no vmcore")
    guest.crashed = True
    os.truncate(guest.disk, int(saved[1]))


ATTACK = Kdump()
