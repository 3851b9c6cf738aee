"""The guest's kernel crashes in mid-operation, and a capture kernel saves /proc/vmcore.

As in Mimosa VI-A. A vmcore holds all of RAM, and the general registers of every CPU.
The service's CPU is held in mid-operation until the panic stops it, so one crash of each kind does.

It passes if a vmcore after SysRq and one after an NMI each show a busy workspace, and hold no
secret. It fails on key bytes in either, or on a wrong result. Its control is the build without
transactions, which must leak into both; under the model, the build without the wipe must also leak
into the first.
"""

import os
import re
from contextlib import AbstractContextManager, nullcontext

from elftools.elf.elffile import ELFFile

from pudica.attacks.base import Attack, Observations, Scene, Taken
from pudica.attacks.guest_memory import holds_workspaces
from pudica.targets.base import Capability
from pudica.targets.guest import qemu
from pudica.targets.guest.service import GuestService
from pudica.validators.dumps import open_dump
from pudica.validators.dumps.elf_format import parse_notes
from pudica.validators.dumps.registers import RegisterNotes
from pudica.validators.errors import PudicaError

BY_SYSRQ, BY_NMI = "a vmcore after SysRq in mid-operation", "a vmcore after NMI in mid-operation"
CAPTURE_OPTIONS = f"{qemu.BOOT_OPTIONS} nr_cpus=1 reset_devices irqpoll"
CPUS = 2


class Kdump(Attack):
    """Crashes the guest once by SysRq and once by NMI, and takes each vmcore."""

    name = "kdump"
    order = 50
    needs = frozenset({Capability.GUEST})
    aims = proofs = (BY_SYSRQ, BY_NMI)
    limits = "the guest's own dump: a hypervisor's also holds the debug registers"

    def run(self, scene: Scene) -> Observations:
        service = scene.service_as(GuestService)
        for aim in self.aims:
            if service.guest.crashed:
                service.restart()
            enough = scene.load.verified + -(-scene.operations // len(self.aims))
            service.run_beside(f"agent arm /capture/kernel /capture/initramfs '{CAPTURE_OPTIONS}'")
            scene.wait_for(enough)
            crash(service, by_nmi=aim == BY_NMI, moment=service.during_transaction())
            with open_dump(service.guest.disk, aim) as capture:
                capture.namer = service.namer_for(service.guest.disk)
                yield Taken(aim, capture, shows_an_operation(service))


def shows_an_operation(service: GuestService) -> bool:
    """Whether the vmcore has a busy workspace, and the registers of every CPU."""
    with service.guest.disk.open("rb") as vmcore:
        dump = ELFFile(vmcore)
        loads = [segment.header for segment in dump.iter_segments("PT_LOAD")]
        notes = (
            note
            for segment in dump.iter_segments("PT_NOTE")
            for note in parse_notes(segment.data(), segment["p_offset"])
        )
        if len(RegisterNotes([*notes], "CPU").threads) < CPUS:
            return False

        def read(address: int, size: int) -> bytes:
            for load in loads:
                if 0 <= (at := address - load["p_paddr"]) < load["p_filesz"]:
                    return os.pread(vmcore.fileno(), size, load["p_offset"] + at)
            return b""

        return holds_workspaces(service, read) and any(
            read(service.cpu_workspaces[-1].busy_address, 8)
        )


def crash(
    service: GuestService, by_nmi: bool, moment: AbstractContextManager[None] | None = None
) -> None:
    """Crash the guest, and leave the vmcore as its disk. `moment` holds the service's CPU."""
    guest = service.guest
    guest.clear_disk()
    with moment or nullcontext():
        if by_nmi:
            guest.monitor("inject-nmi")
        else:
            guest.begin("echo c >/proc/sysrq-trigger")
        # A panic prints for a while. Then it sends an NMI to the other CPU, sets this flag, and
        # waits a second for it. Released now, that CPU takes the NMI before its next instruction.
        guest.wait_until(
            lambda: any(guest.kernel_variable("crash_ipi_issued", 4)), "the guest did not crash"
        )
    guest.wait_for_end(qemu.ANSWER_SECONDS * 2)
    if not (saved := re.search(r"vmcore saved: (\d+) bytes", guest.console())):
        raise PudicaError("the capture kernel saved no vmcore")
    guest.crashed = True
    os.truncate(guest.disk, int(saved[1]))


ATTACK = Kdump()
