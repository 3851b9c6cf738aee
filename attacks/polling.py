"""Reads a service's workspaces again and again while it works, wherever it runs."""

import random
import time

from pudica.targets.base import LiveService
from pudica.validators.capture import MemoryCapture

POLLS = 100


def poll_workspaces(
    service: LiveService, capture: MemoryCapture, randomness: random.Random, longest_pause: float
) -> bool:
    """Add each read to the capture, and return whether a whole one fell in mid-operation.

    On hardware each of these reads is a conflict, and so an abort too.
    """
    spans, was_hit = service.workspaces(), False
    for _ in range(POLLS):
        was_busy = service.is_busy()
        whole = [service.memory.copy_into(capture, span) for span in spans]
        was_hit |= was_busy and service.is_busy() and all(whole)
        time.sleep(randomness.uniform(0, longest_pause))
    return was_hit
