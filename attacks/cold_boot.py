"""The guest's RAM, without any register, as it would read after a loss of power.

Cells decay to their ground state, taken as zero: each set bit is lost with a given chance.

It passes if an image from mid-operation holds no secret, intact or with one set bit in 128, 32 or
16 lost. It fails on key bytes in any of the four, or on a wrong result. Its control is the build
without transactions, which must leak into all four; under the model, the build without the wipe
must also leak into the intact one.
"""

import random
from functools import reduce
from operator import and_

from pudica.attacks.base import Attack, Observations, Scene, Taken
from pudica.attacks.guest_memory import RamImage, freeze_ram
from pudica.targets.base import Capability
from pudica.targets.guest.service import GuestService
from pudica.validators.capture import CHUNK_SIZE

INTACT = "RAM in mid-operation"
DECAYED = {f"RAM with one set bit in {1 << log} lost": log for log in (7, 5, 4)}


class Decay:
    """The loss of set bits, each with the chance 2^-log."""

    def __init__(self, log: int, randomness: random.Random) -> None:
        """Draw one pattern of losses. Each chunk takes its own from a random place in it."""
        bits = (randomness.getrandbits(16 * CHUNK_SIZE) for _ in range(log))
        self._lost = reduce(and_, bits).to_bytes(2 * CHUNK_SIZE)
        self._randomness = randomness

    def apply(self, data: bytes) -> bytes:
        """Return a chunk of at most CHUNK_SIZE bytes without the bits that it loses."""
        if data.count(0) == len(data):
            return data
        start = self._randomness.randrange(CHUNK_SIZE)
        lost = int.from_bytes(self._lost[start : start + len(data)])
        return (int.from_bytes(data) & ~lost).to_bytes(len(data))


class ColdBoot(Attack):
    """Takes one image of the guest's RAM, and yields it intact and at each level of decay."""

    name = "cold-boot"
    order = 60
    needs = frozenset({Capability.GUEST})
    aims = proofs = (INTACT, *DECAYED)
    limits = "an image of the guest's RAM: real chips, caches and the memory bus are not probed"

    def run(self, scene: Scene) -> Observations:
        service = scene.service_as(GuestService)
        scene.wait_for(scene.operations)
        ram, was_busy = freeze_ram(service)
        image = RamImage(INTACT, service, lambda at, size: ram[at : at + size])
        on_target = was_busy and image.holds_workspaces(service)
        yield Taken(INTACT, image, on_target)
        for aim, log in DECAYED.items():
            yield Taken(
                aim,
                _decayed(service, aim, ram, Decay(log, scene.randomness)),
                on_target,
                derived=True,
            )


def _decayed(service: GuestService, name: str, ram: bytes, decay: Decay) -> RamImage:
    return RamImage(name, service, lambda at, size: decay.apply(ram[at : at + size]))


ATTACK = ColdBoot()
