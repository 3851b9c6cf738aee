"""The decay of memory after a loss of power."""

import random

from pudica.attacks import cold_boot


def test_decay_is_seeded_and_only_loses_bits():
    data = b"\xff" * 50_000 + bytes(1000)
    first, again = (cold_boot.Decay(4, random.Random(1)).apply(data) for _ in range(2))
    assert first == again
    assert first.endswith(bytes(1000))
    assert 0.058 < 1 - int.from_bytes(first).bit_count() / 400_000 < 0.067
