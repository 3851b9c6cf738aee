"""A privileged reader polls the key's exact addresses while the service works (Mimosa VI-A).

It reads through /proc/PID/mem and never stops the service, so it sees no registers.
"""

import os
import time
from contextlib import suppress

from pudica.attacks.base import Attack, Denied, Observation, Observations, Scene, Taken
from pudica.targets.base import Capability
from pudica.targets.process.service import ProcessService, Span
from pudica.targets.tracing.memory import Mapping, ProcessMemory
from pudica.validators.capture import MemoryCapture

WORKSPACE, MASTER_KEY, ALL_MEMORY = "the workspace in mid-operation", "the master key", "all memory"
MIN_ROUNDS, POLLS_PER_ROUND = 4, 100
REFUSAL = "memfd_secret refuses the read"


class LiveRead(Attack):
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
    capture, workspaces, hits = MemoryCapture(name), service.workspaces(), 0
    if workspaces and all(_is_refused(service.memory, span, capture) for span in workspaces):
        return Denied(WORKSPACE, REFUSAL)
    for _ in range(POLLS_PER_ROUND):
        was_busy = service.is_busy()
        reads = [(span, service.memory.read(span.address, span.size)) for span in workspaces]
        hits += was_busy and service.is_busy() and all(len(d) == s.size for s, d in reads)
        for span, data in reads:
            capture.add(data, span.label, span.address)
        time.sleep(scene.randomness.uniform(0, 0.004))
    return Taken(WORKSPACE, capture, on_target=hits > 0)


def _read_master_key(service: ProcessService, span: Span) -> Observation:
    capture = MemoryCapture(span.label)
    if _is_refused(service.memory, span, capture):
        return Denied(MASTER_KEY, REFUSAL)
    capture.add(service.memory.read(span.address, span.size), span.label, span.address)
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
            capture.add(data, mapping.name or "anonymous memory", address)
    return Taken(ALL_MEMORY, capture)


ATTACK = LiveRead()
