"""The service crashes at random moments, and its core files are searched (Peapods 5).

A core holds the registers of every thread as well as memory.
"""

import time

from pudica.attacks.base import Attack, Observations, Scene, Taken
from pudica.targets.base import Capability
from pudica.targets.process.program import Crash
from pudica.targets.process.service import ProcessService
from pudica.validators.dumps import open_dump

CORE = "a core written in mid-operation"
WANTED_CORES, MAX_CRASHES = 5, 40


class CoreDump(Attack):
    name = "core-dump"
    order = 30
    needs = frozenset({Capability.PROCESS})
    aims = (CORE,)
    proofs = (CORE,)
    limits = "process cores only: a kernel crash dump or cold boot gets memfd_secret pages"

    def run(self, scene: Scene) -> Observations:
        service = scene.service_as(ProcessService)
        for program in range(len(service.programs)):
            yield from _crash_at_random(service, scene, program)
        # Random moments would hit these in the end, so a verdict must not rest on missing them.
        for symbol in service.weak_moments:
            scene.wait_for(scene.load.verified + 1)
            crash = service.holder.crash(after=symbol)
            yield from _search(service, crash, f"core of {service.holder.title} at a chosen moment")


def _crash_at_random(service: ProcessService, scene: Scene, index: int) -> Observations:
    between_crashes = -(-scene.operations // WANTED_CORES)
    hits = 0
    for number in range(1, MAX_CRASHES + 1):
        started = time.monotonic()
        scene.wait_for(scene.load.verified + between_crashes)
        one_operation = (time.monotonic() - started) / between_crashes
        time.sleep(scene.randomness.uniform(0, one_operation))

        program = service.programs[index]
        crash = program.crash()
        yield from _search(service, crash, f"core {number} of {program.title}")
        hits += crash.mid_operation
        if hits == WANTED_CORES:
            return


def _search(service: ProcessService, crash: Crash, name: str) -> Observations:
    """And then restarts the service."""
    try:
        with open_dump(crash.core, name) as capture:
            yield Taken(CORE, capture, crash.mid_operation)
    finally:
        crash.core.unlink()
    service.restart()


ATTACK = CoreDump()
