"""A hostile operating system sits between a program and its microns (Panoply II-B).

Each tampering meets a newly started target, which must stop with an error and act on none of it.

It passes if every dropped, replayed, reordered, spoofed, altered or cut message and every forged
system-call result stops the target in that way, and the messages show no secret and no result.
It fails on a tampering that is acted on or ends without an error, on key bytes or a result in a
message, and on a wrong result. Its control is the same on a plain channel, which trusts the
system: it must give way to each kind of tampering, and to listening.
"""

from pudica.attacks.base import Attack, Observations, Scene
from pudica.attacks.channel.service_trials import ServiceTrials
from pudica.attacks.channel.split_trials import SplitTrials
from pudica.attacks.channel.tamperings import (
    ALTER,
    CUT,
    DROP,
    FORGE,
    LISTEN,
    REORDER,
    REPLAY,
    SPOOF,
    Outcomes,
)
from pudica.targets.base import Capability
from pudica.targets.cc_micron.service import SplitService


class Channel(Attack):
    """Tampers with the messages and system calls of both ends, and listens to all that crosses."""

    name = "channel"
    order = 35
    needs = frozenset({Capability.CHANNEL})
    aims = proofs = (DROP, REPLAY, REORDER, SPOOF, ALTER, CUT, FORGE, LISTEN)
    limits = "messages and results only: the kernel can still read the processes, or stop them"
    needs_clients = False

    def run(self, scene: Scene) -> Observations:
        outcomes = Outcomes(scene.load)
        scene.figures["tamperings"] = outcomes.log
        trials = SplitTrials if isinstance(scene.service, SplitService) else ServiceTrials
        yield from trials(scene, outcomes).run()
        scene.figures["extent"] = f"each of {len(outcomes.log)} tamperings stopped it"
        yield from outcomes.of_listening()


ATTACK = Channel()
