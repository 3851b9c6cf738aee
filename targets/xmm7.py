"""Peapods with the paper's own storage: the master key is in XMM7, which every core file holds."""

from pudica.targets.base import Capability
from pudica.targets.peapods import NOTSX, NOWIPE, Peapods

TARGETS = [
    Peapods(
        name="peapods-xmm7",
        summary="peapods with its master key in XMM7, as in the paper",
        capabilities=frozenset({Capability.PROCESS}),
        claims=frozenset({"live-read"}),
        twin=NOTSX,
        unwiped=NOWIPE,
        program="lab-peapods-xmm7",
        lab_program="lab-peapods-xmm7",
    )
]
