"""The micron in the guest, where physical memory can be attacked."""

import os
from dataclasses import dataclass
from pathlib import Path

from pudica.targets.base import Setup
from pudica.targets.guest import initramfs
from pudica.targets.guest.program import PROGRAM, SECRET_FD, ProgramService
from pudica.targets.guest.service import GuestTarget
from pudica.targets.protocol.launch import (
    LINK_KEY_SIZE,
    WEAK_STORAGE,
    key_process_argv,
    link_record,
    service_argv,
)
from pudica.validators.common.native import native_file

FRONT = "/bin/front"
LINK_FD, LANE_FD = 7, 8  # `agent pair` gives each end its lane as the latter
PATIENCE_SECONDS = 600  # an emulated guest is slow, and the attacks stop its CPUs


class _GuestMicronService(ProgramService):
    """A guest in which both of the micron's processes run.

    The program that it starts, and whose workspace it finds, is the key process.
    """

    front: Path

    def bring_up(self) -> None:
        super().bring_up()
        found = self.guest.run(
            f"p=$(pidof {Path(FRONT).name}); echo $p; grep {FRONT} /proc/$p/maps"
        )
        pid, base = found.partition("-")[0].split()
        self._read_back_end(self.front, int(pid), int(base, 16))

    def _command(self) -> str:
        front = service_argv(Path(FRONT), Path("/tmp/socket"), 0, LINK_FD, 1, 1, [WEAK_STORAGE])
        key_process = key_process_argv(Path(PROGRAM), SECRET_FD, LINK_FD, weak=True)
        ends = (f"agent launch /dev/ttyS1 /dev/null {' '.join(key_process)}", " ".join(front))
        return (
            f"agent pair 'exec {ends[0]} {LINK_FD}</link' 'exec {ends[1]} {LINK_FD}</link </fifo'"
        )


@dataclass(frozen=True, kw_only=True)
class GuestMicron(GuestTarget):
    """The variant of the micron that runs in the guest.

    It claims nothing: memfd_secret does not hide a page from physical memory.
    """

    program: str
    transactional: bool = False

    def start(self, setup: Setup) -> ProgramService:
        key_process, master = native_file(self.program), setup.keys.unlocked.master
        evidence = self.evidence(setup.machine)
        service = _GuestMicronService(self.image(), key_process, master, setup, evidence)
        service.has_open_workspace = True
        service.front = native_file(f"{self.program}-front")
        service.files |= initramfs.with_libraries({FRONT: service.front})
        link_key = os.urandom(LINK_KEY_SIZE)
        service.files["/link"] = link_record([LANE_FD], link_key, PATIENCE_SECONDS)
        return service
