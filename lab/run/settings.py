"""What can be chosen about a run."""

import random
from dataclasses import dataclass, field

from pudica.attacks.base import STALL_SECONDS
from pudica.targets.keys.keysource import KeySource
from pudica.targets.protocol.limits import DEFAULT_READS


@dataclass(frozen=True)
class Settings:
    """The choices that hold for every case of a run."""

    bits: int = 2048
    splits: int | None = None
    reads: int = DEFAULT_READS
    seed: int = field(default_factory=lambda: random.randrange(1 << 32))
    named: bool = False  # by name or with --all; then a skipped test of the user's is missed too
    require_native: bool = False
    throughput: bool = True
    clients: int = 3
    keys: KeySource = field(default_factory=KeySource)
    stall_seconds: float = STALL_SECONDS
    jobs: int | None = 1  # cases at once; None for as many as the machine has room for
