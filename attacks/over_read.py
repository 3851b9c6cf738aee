"""Heartbleed (CVE-2014-0160): a heartbeat whose claimed length the service trusts.

It is tried from an ordinary heap buffer, and then as if a second bug had pointed that buffer at
the workspace and at the master key. Only lab builds answer heartbeats.
"""

import struct
import time

from pudica.attacks.base import Attack, Denied, Observation, Observations, Scene, Taken
from pudica.targets.base import Capability
from pudica.targets.client import Client, pack_request
from pudica.targets.service import ProcessService, Span
from pudica.validators.capture import MemoryCapture
from pudica.validators.errors import PudicaError

WORKSPACE, MASTER_KEY, HEAP = "the workspace in mid-operation", "the master key", "the heap"
HEARTBEAT, MAX_CLAIMED, HEARTBLEED_SIZE = 0x80, 1 << 20, 0xFFFF
PROTECTION_FAULTS = {2: "page protection", 4: "a protection key"}  # by si_code
MIN_ROUNDS, BEATS_PER_ROUND = 4, 6


class OverRead(Attack):
    name = "over-read"
    order = 20
    needs = frozenset({Capability.PROCESS, Capability.HEARTBEAT})
    aims = (WORKSPACE, MASTER_KEY, HEAP)
    proofs = (WORKSPACE,)
    limits = "reads only: an attacker who can run code in the service gets the master key"

    def run(self, scene: Scene) -> Observations:
        service = scene.service_as(ProcessService)
        rounds = 0
        with service.connect() as client:
            while scene.is_before(scene.operations) or rounds < MIN_ROUNDS:
                rounds += 1
                yield _bleed_workspaces(service, client, scene, f"aimed heartbeats {rounds}")
                capture = MemoryCapture(f"heartbeat {rounds}")
                capture.add(_heartbeat(client, 0, HEARTBLEED_SIZE), "heap after the heartbeat")
                yield Taken(HEAP, capture)
        if master_key := service.master_key():
            yield _bleed_master_key(service, master_key)
            scene.wait_for(scene.load.verified + 1)


def _heartbeat(client: Client, address: int, claimed: int) -> bytes:
    body = struct.pack("<QQ", address, min(claimed, MAX_CLAIMED)) + b"bird"
    return client.exchange(pack_request(HEARTBEAT, body=body))


def _bleed_workspaces(service: ProcessService, client: Client, scene: Scene, name: str) -> Taken:
    capture, hits = MemoryCapture(name), 0
    for beat in range(BEATS_PER_ROUND):
        workspaces = service.workspaces()
        span = workspaces[beat % len(workspaces)]
        was_busy = service.is_busy()
        capture.add(_heartbeat(client, span.address, span.size), span.label, span.address)
        hits += was_busy and service.is_busy()
        time.sleep(scene.randomness.uniform(0, 0.002))
    return Taken(WORKSPACE, capture, on_target=hits > 0)


def _bleed_master_key(service: ProcessService, span: Span) -> Observation:
    capture = MemoryCapture("heartbeat aimed at the master key")
    try:
        with service.connect() as client:
            capture.add(_heartbeat(client, span.address, span.size), span.label, span.address)
        return Taken(MASTER_KEY, capture)
    except ConnectionError:
        fault = service.fault
    if not fault or fault.code not in PROTECTION_FAULTS or not span.holds(fault.address):
        raise PudicaError("the service died, but not of a protection fault at the aimed address")
    service.restart()
    return Denied(MASTER_KEY, f"{PROTECTION_FAULTS[fault.code]} faults the read")


ATTACK = OverRead()
