"""The service crashes at random moments, and its core files are searched (Peapods 5).

A core holds the registers of every thread as well as memory.

It passes if a core was written in mid-operation, and no core holds a secret. It fails on key bytes
in any core, or on a wrong result. Its control is the build without transactions, whose cores must
leak; under the model, so must those of the build without the wipe.
"""

import time
from collections.abc import Generator

from pudica.attacks.base import Attack, Observation, Observations, Scene, Taken
from pudica.targets.base import Capability
from pudica.targets.process.program import TracedProgram
from pudica.targets.process.service import ProcessService
from pudica.validators.dumps import open_dump
from pudica.validators.places import Usage

CORE = "a core written in mid-operation"
WANTED_CORES, MAX_CRASHES = 5, 40


class CoreDump(Attack):
    """Crashes each process at random moments, and then the key's holder at its weak moments."""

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
            name = f"core of {service.holder.title} at a chosen moment"
            yield from _crash(service, service.holder, name, after=symbol)


def _crash_at_random(service: ProcessService, scene: Scene, index: int) -> Observations:
    between_crashes = -(-scene.operations // WANTED_CORES)
    hits = 0
    for number in range(1, MAX_CRASHES + 1):
        started = time.monotonic()
        scene.wait_for(scene.load.verified + between_crashes)
        one_operation = (time.monotonic() - started) / between_crashes
        time.sleep(scene.randomness.uniform(0, one_operation))

        program = service.programs[index]
        hits += yield from _crash(service, program, f"core {number} of {program.title}")
        if hits == WANTED_CORES:
            return


def _crash(
    service: ProcessService, program: TracedProgram, name: str, after: str = ""
) -> Generator[Observation, None, bool]:
    """Yield the core, delete it, and restart the service. Return whether it hit an operation."""
    spans = service.workspaces() if program is service.holder else []
    workspaces = [
        range(s.address, s.address + s.size) for s in spans if s.place.usage is Usage.WORKSPACE
    ]
    crash = program.crash(after)
    try:
        with open_dump(crash.core, name) as capture:
            capture.workspaces = workspaces
            yield Taken(CORE, capture, crash.mid_operation)
    finally:
        crash.core.unlink()
    service.restart()
    return crash.mid_operation


ATTACK = CoreDump()
