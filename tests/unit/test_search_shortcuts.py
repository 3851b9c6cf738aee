"""The filters and bounds that make a search fast lose nothing that a plain search finds."""

import base64
import random
import re
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pudica.validators.encodings import forms_of
from pudica.validators.keys.secret import Kind, Secret, rsa_secrets
from pudica.validators.keys.weights import weights_of
from pudica.validators.search.blocks import Block
from pudica.validators.search.multiples import LAYOUTS, MultipleDetector, Prime
from pudica.validators.search.patterns import PatternDetector, PatternIndex
from support.keys import seeded_key
from support.scans import NUMBERS, noise

SECRETS = [
    *rsa_secrets(NUMBERS),
    *(Secret("key", Kind.BYTES, noise(size, size), f"{size} bytes") for size in (8, 16, 32)),
    Secret("key", Kind.NUMBER, noise(32, 1), "a scalar"),
    Secret("key", Kind.TEXT, b"ghp_" + base64.b64encode(noise(27)), "a token"),
]
BACKGROUNDS = {
    "zeros": lambda rng, size: bytes(size),
    "noise": lambda rng, size: rng.randbytes(size),
    "hex": lambda rng, size: rng.randbytes(size).hex().encode()[:size],
    "lines": lambda rng, size: bytes(rng.choices(b"abcdeABC019\\n \n\t", k=size)),
    "small numbers": lambda rng, size: b"".join(rng.randbytes(2) + bytes(6) for _ in range(size))[
        :size
    ],
}
CODES = ["widest", "AVX2", "portable"]  # as far as the CPU has them


def use(code, monkeypatch):
    monkeypatch.setenv("PUDICA_PORTABLE", "1" if code == "portable" else "0")
    monkeypatch.setattr(PatternDetector, "may_use_avx512", code == "widest")


@cache
def index():
    return PatternIndex(SECRETS)


@cache
def forms():
    return [form for secret in SECRETS for form in forms_of(secret)]


def search(detector, data):
    return list(detector.search(Block(0, data, 0, len(data))).findings)


def damaged_fragment(rng):
    """Mostly near the threshold: short, or with many flipped bits, or with a broken line."""
    data = rng.choice(forms()).data
    start = rng.choice([0, rng.randrange(len(data))])
    fragment = bytearray(data[start : start + rng.choice([8, 12, 16, 24, 40, 80, 200])])
    for _ in range(int(len(fragment) * rng.choice([0, 0.05, 0.2, 0.5, 0.8]))):
        fragment[rng.randrange(len(fragment))] ^= 1 << rng.randrange(8)
    if rng.random() < 0.3:
        at = rng.randrange(len(fragment))
        fragment[at:at] = rng.choice([b"\n", b"\\n", b"\r\n" + b" " * 20, b"\n\0"])
    return bytes(fragment)


@pytest.mark.parametrize("background", BACKGROUNDS)
def test_the_vector_code_finds_just_what_the_portable_code_does(background, monkeypatch):
    rng, found = random.Random(background), 0
    for _ in range(10):
        fill = BACKGROUNDS[background]
        data = b"".join(fill(rng, rng.randrange(70)) + damaged_fragment(rng) for _ in range(600))
        results = []
        for code in CODES:
            use(code, monkeypatch)
            detector = PatternDetector(index(), len(data))
            results.append((search(detector, data), detector.seen()))
        assert results[0] == results[1] == results[2]
        found += len(results[0][0])
    assert 1000 < found < 5000


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("width", [4, 8], ids=["binary", "text"])
def test_a_batch_may_be_full_of_suspects_or_have_one_among_zeros(code, width, monkeypatch):
    use(code, monkeypatch)
    detector, key = PatternDetector(index(), 1), noise(16, 16)
    copy = key if width == 4 else key.hex().encode()
    assert detector.search(Block(0, copy * 3000, 0, 3000 * len(copy))).counts.total() == 3000
    for start in [*range(0, 700, 20), *range(16_000, 16_500, 20)]:
        for rest in (0, 64, 700):
            found = search(detector, bytes(start) + copy + bytes(rest))
            assert [finding.offset for finding in found] == [start]


@pytest.mark.parametrize("code", CODES)
def test_every_form_is_found_whole_among_many_at_every_alignment(code, monkeypatch):
    use(code, monkeypatch)
    detector = PatternDetector(index(), 1)
    for form in forms():
        room = len(form.data) // 8 * 8 + 65
        found = search(detector, form.data.ljust(room, b"\xff") * 8)
        assert {finding.offset // room for finding in found} == set(range(8)), form.name


@cache
def primes():
    keys = [seeded_key(bits).private_numbers() for bits in (2048, 4096, 1024)]
    return [(key.p, key.q) for key in keys] + [(keys[0].q, keys[0].p)]


def written(number, layout):
    count = -(-number.bit_length() // layout.limb_bits)
    limbs = [number >> layout.limb_bits * i & (1 << layout.limb_bits) - 1 for i in range(count)]
    ordered = limbs[::-1] if layout.most_significant_first else limbs
    return b"".join(limb.to_bytes(layout.limb_size, "little") for limb in ordered)


@pytest.mark.parametrize("background", BACKGROUNDS)
@pytest.mark.parametrize("count", [2, 4], ids=["long primes", "also short ones"])
def test_one_pass_finds_the_multiples_of_every_prime_at_every_alignment(background, count):
    rng, chosen = random.Random(background), primes()[:count]
    detector = MultipleDetector([Prime("p", *pair, str(n)) for n, pair in enumerate(chosen)])
    for layout in LAYOUTS:
        data, planted = b"", set()
        for alignment in range(64):
            data += BACKGROUNDS[background](rng, 128 + (alignment - len(data)) % 64)
            number = rng.randrange(count)
            planted.add((str(number), layout.name, len(data)))
            # Odd, so that the lowest limb is not zero. The shortest are the hardest.
            factor = rng.getrandbits(rng.choice([2, 2, 64, 1500])) | 3
            data += written(factor * chosen[number][0], layout)
        assert planted <= {(f.key, f.encoding, f.offset) for f in search(detector, data)}


@pytest.mark.parametrize("layout", LAYOUTS[:3], ids=lambda layout: layout.name)
def test_multiples_of_every_length_are_found_in_noise_of_many_segments(layout):
    """Its sums are numbered in 16 bits, which wrap many times here."""
    rng, (p, q) = random.Random(1), primes()[0]
    data, planted = bytearray(), set()
    for bits in range(2, 3200, 4):
        data += rng.randbytes(rng.randrange(99))
        multiple = written((rng.getrandbits(bits) | 3) * p, layout)
        if multiple[0] and multiple[-1]:
            planted.add(len(data))
        data += multiple
    found = search(MultipleDetector([Prime("p", p, q, "k")]), bytes(data))
    assert len(planted) > 100
    assert planted <= {finding.offset for finding in found}


@given(st.lists(st.sampled_from([0, 0, 1, 255]), max_size=40).map(bytes))
def test_only_runs_of_four_equal_bytes_have_no_weight(data):
    expected = bytearray(b"\x08" * len(data))
    for run in re.finditer(rb"(?s)(.)\1{3,}", data):
        expected[run.start() : run.end()] = bytes(len(run[0]))
    assert weights_of(data) == expected


def test_more_multiples_than_the_first_room_holds_are_all_found():
    detector = MultipleDetector([Prime("p", NUMBERS.p, NUMBERS.q, "k")])
    assert len(search(detector, (written(3 * NUMBERS.p, LAYOUTS[0]) + bytes(999)) * 1500)) == 1500
