"""Adds a target, an attack and an encoding to Pudica."""

import time
from collections.abc import Iterator
from dataclasses import replace

from pudica.lab import api

# The unprotected baseline, under a claim that it cannot keep.
TARGET = replace(api.builtin_target("openssl"), name="boastful", claims=frozenset({"poll"}))


class Poll(api.Attack):
    name, order, limits = "poll", 15, "the workspaces only"
    like = "live-read"  # targets that claim that attack claim this one too
    needs = frozenset({api.Capability.PROCESS})
    aims = proofs = ("a workspace in mid-operation",)

    def run(self, scene: api.Scene) -> api.Observations:
        service = scene.service_as(api.ProcessService)
        for operations in range(1, scene.operations + 1):
            scene.wait_for(operations)
            capture, busy = api.MemoryCapture(f"round {operations}"), False
            for span in service.workspaces() * 15:
                time.sleep(0.001)
                busy |= service.is_busy()
                capture.add(service.memory.read(span.address, span.size), span.place, span.address)
            yield api.Taken(self.aims[0], capture, on_target=busy)


ATTACK = Poll()


def inverted(secret: api.Secret) -> Iterator[api.Form]:
    if secret.kind is api.Kind.BYTES:
        data = bytes(byte ^ 0xFF for byte in secret.value)
        yield api.Form("inverted", data, api.weights_of(data))
