"""A privileged reader polls the key's exact addresses while the service works (Mimosa VI-A).

It reads through /proc/PID/mem and never stops the service, so it sees no registers.

It passes if the workspace in mid-operation, the master key and all memory each hold no secret, or
memfd_secret refuses the read. It fails on key bytes in any read, or on a wrong result. Its control
is the build without transactions (for the micron, the plain one), which must leak its workspace;
under the model, so must the build without the wipe.
"""

import os
from contextlib import suppress

from pudica.attacks.base import Attack, Denied, Observation, Observations, Scene, Taken
from pudica.attacks.polling import poll_workspaces
from pudica.targets.base import Capability
from pudica.targets.memory import Span
from pudica.targets.process.service import ProcessService
from pudica.targets.tracing.memory import Mapping, ProcessMemory
from pudica.validators.capture import MemoryCapture

WORKSPACE, MASTER_KEY, ALL_MEMORY = "the workspace in mid-operation", "the master key", "all memory"
MIN_ROUNDS, LONGEST_PAUSE = 4, 0.004
REFUSAL = "memfd_secret refuses the read"


class LiveRead(Attack):
    """Polls the workspaces, and then reads the master key and all memory, round after round."""

    name = "live-read"
    order = 10
    needs = frozenset({Capability.PROCESS})
    aims = (WORKSPACE, MASTER_KEY, ALL_MEMORY)
    proofs = (WORKSPACE,)
    limits = "memory only: registers are left to core-dump"

    def run(self, scene: Scene) -> Observations:
        service = scene.service_as(ProcessService)
        rounds = 0
        while scene.is_before(scene.operations) or rounds < MIN_ROUNDS:
            rounds += 1
            yield _poll_workspaces(service, scene, f"polls of round {rounds}")
            if master_key := service.master_key():
                yield _read_master_key(service, master_key)
            for program in service.programs:
                yield _read_everything(program.memory, f"{program.title} in round {rounds}")


def _poll_workspaces(service: ProcessService, scene: Scene, name: str) -> Observation:
    capture, workspaces = MemoryCapture(name), service.workspaces()
    if workspaces and all(_is_refused(service.memory, span, capture) for span in workspaces):
        return Denied(WORKSPACE, REFUSAL)
    return Taken(
        WORKSPACE, capture, poll_workspaces(service, capture, scene.randomness, LONGEST_PAUSE)
    )


def _read_master_key(service: ProcessService, span: Span) -> Observation:
    capture = MemoryCapture(span.label)
    if _is_refused(service.memory, span, capture):
        return Denied(MASTER_KEY, REFUSAL)
    service.memory.copy_into(capture, span)
    return Taken(MASTER_KEY, capture)


def _is_refused(memory: ProcessMemory, span: Span, capture: MemoryCapture) -> bool:
    mapping = memory.mapping_at(span.address)
    if not mapping or not mapping.name.startswith("/secretmem") or memory.read(span.address, 1):
        return False
    if _is_reachable_as_file(memory, mapping):
        # Whoever borrows the descriptor can map the page, so the refusal proves nothing.
        capture.damage = "the service still holds a descriptor of its memfd_secret"
        return False
    return span.address + span.size <= mapping.end


def _is_reachable_as_file(memory: ProcessMemory, mapping: Mapping) -> bool:
    for descriptor in (memory.folder / "fd").iterdir():
        with suppress(FileNotFoundError):
            if os.readlink(descriptor) == mapping.name:
                return True
    return False


def _read_everything(memory: ProcessMemory, name: str) -> Taken:
    capture = MemoryCapture(name)
    for mapping in memory.mappings(details=True):
        for address, data in memory.contents(mapping, capture.gaps):
            capture.add(data, mapping.place, address)
    return Taken(ALL_MEMORY, capture)


ATTACK = LiveRead()
