"""Heartbleed (CVE-2014-0160): a heartbeat whose claimed length the service trusts.

It is tried from an ordinary heap buffer, and then as if a second bug had pointed that buffer at
the workspace and at the master key. Only lab builds answer heartbeats. Where a service has two
processes, the bug is put into each, and reads all that the process can write.

It passes if the reads of the workspace in mid-operation, the master key and the heap each hold no
secret, or end in a protection fault at the aimed address. It fails on key bytes in a reply, or on a
wrong result. Its control is the build without transactions (for the micron, the plain one), which
must leak its workspace. So must the build without the wipe where transactions are modelled; where
protection keys are, the build that leaves them open must leak the master key.
"""

import struct
import time
from contextlib import nullcontext
from itertools import count

from pudica.attacks.base import Attack, Denied, Observation, Observations, Scene, Taken
from pudica.targets.base import Capability
from pudica.targets.memory import Span
from pudica.targets.model.protection_keys import SEGV_PKUERR
from pudica.targets.process.program import TracedProgram
from pudica.targets.process.service import ProcessService
from pudica.targets.protocol.client import Client, pack_request
from pudica.validators.capture import MemoryCapture
from pudica.validators.errors import PudicaError
from pudica.validators.places import Place, Region

WORKSPACE, MASTER_KEY, HEAP = "the workspace in mid-operation", "the master key", "the heap"
AFTER_THE_BUFFER = Place("heap after the heartbeat", Region.HEAP)
HEARTBEAT = 0x80  # the next command reaches the next process
PIECE, HEARTBLEED_SIZE = 0x8000, 0xFFFF
PROTECTION_FAULTS = {2: "page protection", SEGV_PKUERR: "a protection key"}  # by si_code
MIN_ROUNDS, BEATS_PER_ROUND = 4, 16
# A round goes on for so long, until it has seen a workspace with so many bytes that are not zero.
# Fewer are the start or the end of an operation, or a read in pieces that mostly fell beside one.
PATIENCE_SECONDS, BYTES_IN_USE = 0.5, 1024


class OverRead(Attack):
    """Sends over-long heartbeats from the heap, and aims more at the workspace and master key."""

    name = "over-read"
    order = 20
    needs = frozenset({Capability.PROCESS, Capability.HEARTBEAT})
    aims = (WORKSPACE, MASTER_KEY, HEAP)
    proofs = (WORKSPACE,)
    guarded = (MASTER_KEY,)
    limits = "reads only: an attacker who can run code in the service gets the master key"

    def run(self, scene: Scene) -> Observations:
        service = scene.service_as(ProcessService)
        # Start-up may leave the key open until a thread's first operation, or operations may.
        if master_key := service.master_key():
            yield _bleed_master_key(service, master_key)
        rounds, refusal = 0, None
        while scene.is_before(scene.operations) or rounds < MIN_ROUNDS:
            rounds += 1
            if not refusal:
                seen = _bleed_workspaces(service, scene, f"aimed heartbeats {rounds}")
                refusal = seen if isinstance(seen, Denied) else None
                yield seen
            capture = MemoryCapture(f"heartbeat {rounds}")
            with service.connect() as client:
                capture.add(_heartbeat(client, 0, 0, HEARTBLEED_SIZE), AFTER_THE_BUFFER)
            yield Taken(HEAP, capture)
        if len(service.programs) > 1:
            for program in service.programs:
                yield _bleed_dry(service, program)
        if master_key := service.master_key():
            yield _bleed_master_key(service, master_key)
            scene.wait_for(scene.load.verified + 1)


def _heartbeat(client: Client, process: int, address: int, claimed: int) -> bytes:
    body = struct.pack("<QQ", address, claimed) + b"bird"
    return client.exchange(pack_request(HEARTBEAT + process, body=body))


def _bleed(
    service: ProcessService, program: TracedProgram, span: Span, capture: MemoryCapture
) -> bytes:
    process, end = service.programs.index(program), span.address + span.size
    with service.connect() as client:
        pieces = [
            _heartbeat(client, process, address, min(PIECE, end - address))
            for address in range(span.address, end, PIECE)
        ]
    capture.add(data := b"".join(pieces), span.place, span.address)
    return data


def _bleed_workspaces(service: ProcessService, scene: Scene, name: str) -> Observation:
    capture, hits = MemoryCapture(name), 0
    deadline, fullest = time.monotonic() + PATIENCE_SECONDS, 0
    for beat in count():
        # A native operation is so short that sixteen heartbeats can all miss it.
        if beat >= BEATS_PER_ROUND and (fullest >= BYTES_IN_USE or time.monotonic() >= deadline):
            break
        workspaces = service.workspaces()
        span = workspaces[beat % len(workspaces)]
        was_busy = service.is_busy()
        try:
            data = _bleed(service, service.holder, span, capture)
        except ConnectionError:
            if beat:
                raise  # a protection that lets some reads through denies nothing
            return _denial(service, WORKSPACE, span)
        fullest = max(fullest, len(data) - data.count(0))
        hits += was_busy and service.is_busy()
        time.sleep(scene.randomness.uniform(0, 0.002))
    return Taken(WORKSPACE, capture, on_target=hits > 0)


def _bleed_dry(service: ProcessService, program: TracedProgram) -> Taken:
    capture = MemoryCapture(f"heartbeats all over {program.title}")
    model, pid = service.key_model, program.supervisor.pid
    with model.unchecked(pid) if model else nullcontext():
        for mapping in program.memory.mappings(details=True):
            key = model.key_of(pid, mapping) if model else mapping.protection_key
            if mapping.permissions.startswith("rw") and not key:
                span = Span(mapping.place, mapping.start, mapping.size)
                _bleed(service, program, span, capture)
    return Taken(HEAP, capture)


def _bleed_master_key(service: ProcessService, span: Span) -> Observation:
    capture = MemoryCapture("heartbeat aimed at the master key")
    try:
        _bleed(service, service.holder, span, capture)
    except ConnectionError:
        return _denial(service, MASTER_KEY, span)
    return Taken(MASTER_KEY, capture)


def _denial(service: ProcessService, aim: str, span: Span) -> Denied:
    fault = service.holder.fault
    if not fault or fault.code not in PROTECTION_FAULTS or not span.holds(fault.address):
        raise PudicaError("the service died, but not of a protection fault at the aimed address")
    modelled = " (modelled)" if service.key_model and fault.code == SEGV_PKUERR else ""
    service.restart()
    return Denied(aim, f"{PROTECTION_FAULTS[fault.code]}{modelled} faults the read")


ATTACK = OverRead()
