"""Root in the guest reads physical memory through /dev/mem while the service works (Mimosa VI-A).

It polls the workspaces' exact addresses, by read and by mmap, and it sweeps all of RAM.

It passes if the polls of both kinds meet an operation or are refused, and neither they nor the
sweeps hold a secret. It fails on key bytes in any of them, or on a wrong result. Its control is the
build without transactions, which must leak in all three ways; under the model, the build without
the wipe must also leak to the polls by read.
"""

import os

from pudica.attacks.base import Attack, Denied, Observation, Observations, Scene, Taken
from pudica.attacks.guest_memory import RamImage
from pudica.targets.base import Capability
from pudica.targets.guest.ram import PAGE
from pudica.targets.guest.service import GuestService
from pudica.validators.capture import MemoryCapture

POLLS = {"read": "the workspace, by read", "mmap": "the workspace, by mmap"}
ALL_RAM = "all of RAM"
READS_PER_ROUND, SWEEPS = 500, 6


class Devmem(Attack):
    """Has an agent in the guest poll the workspaces and sweep RAM, through /dev/mem."""

    name = "devmem"
    order = 40
    needs = frozenset({Capability.GUEST})
    aims = proofs = (*POLLS.values(), ALL_RAM)
    limits = "reads only: root can load a module that reads the debug registers"

    def run(self, scene: Scene) -> Observations:
        service = scene.service_as(GuestService)
        per_round = min(READS_PER_ROUND, -(-scene.reads // len(POLLS)))
        reads = sweeps = 0
        scene.wait_for(1)
        while scene.is_before(scene.operations) or reads < scene.reads or sweeps < SWEEPS:
            for method in POLLS:
                yield _poll(service, method, per_round, f"reads {reads + 1} to {reads + per_round}")
                reads += per_round
                scene.figures["reads"] = reads
            if sweeps < SWEEPS:
                sweeps += 1
                yield from _sweep(service, sweeps)


def _poll(service: GuestService, method: str, count: int, name: str) -> Observation:
    """Poll the workspaces `count` times. The guest saves only reads that differ from the last."""
    pages = [page for workspace in service.cpu_workspaces for page in workspace.pages]
    busy = service.cpu_workspaces[-1].busy_address
    command = f"agent poll {method} {count} {busy} {' '.join(map(str, pages))}"
    if (answer := service.run_beside(command).split()) == ["refused"]:
        return Denied(POLLS[method], "memfd_secret refuses the read")
    saved, hits = map(int, answer)
    capture = MemoryCapture(name)
    capture.namer = service.namer
    with service.guest.disk.open("rb") as disk:
        for page in pages * saved:
            capture.add(disk.read(PAGE), "a polled page", page)
    return Taken(POLLS[method], capture, on_target=hits > 0)


def _sweep(service: GuestService, number: int) -> Observations:
    """Yield an image of all RAM, as /dev/mem gives it.

    A sweep passes the workspace only once, so the first is made within one operation.
    """
    service.guest.clear_disk()
    run = service.run_within_operation if number == 1 else service.run_beside
    name, size = f"sweep {number}", int(run("agent sweep"))
    with service.guest.disk.open("rb") as disk:
        image = RamImage(name, service, lambda at, n: os.pread(disk.fileno(), n, at), size)
        yield Taken(ALL_RAM, image, on_target=image.holds_workspaces(service))


ATTACK = Devmem()
