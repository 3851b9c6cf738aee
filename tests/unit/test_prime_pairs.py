"""The scanner finds the primes as the core's IFMA arithmetic holds them, and nothing like them."""

from functools import cache

import pytest

from pudica.validators.findings import summarise
from pudica.validators.keys.secret import rsa_secrets
from pudica.validators.search.scanner import Scanner
from support.keys import seeded_key
from support.scans import noise, scan_bytes

SIZES = [1024, 2048, 3072, 4096]
NAMES = [f"{n}, interleaved 52-bit limbs" for n in ("p and q", "scaled p and q", "-1/p and -1/q")]
VECTOR = 64


@cache
def scanner_for(bits):
    return Scanner(rsa_secrets(seeded_key(bits).private_numbers()))


def field_of(p, q):
    """The primes, the scaled primes and the inverses, each as the vectors that hold it."""
    vectors = {512: 3, 1024: 5, 1536: 8, 2048: 10}[p.bit_length()]
    parts = [bytearray(VECTOR * vectors), bytearray(VECTOR * vectors), bytearray(VECTOR)]
    for half, prime in enumerate((p, q)):
        inverse = pow(-prime, -1, 2**52)
        for part, number in zip(parts, (prime, (prime * inverse + 1) >> 52), strict=False):
            for i in range(4 * vectors):
                at = VECTOR * (i % vectors) + 16 * (i // vectors) + 8 * half
                part[at : at + 8] = (number >> 52 * i & 2**52 - 1).to_bytes(8, "little")
        for at in range(8 * half, VECTOR, 16):
            parts[2][at : at + 8] = inverse.to_bytes(8, "little")
    return [bytes(part) for part in parts]


def own_field(bits):
    numbers = seeded_key(bits).private_numbers()
    return field_of(numbers.p, numbers.q)


def forms_found(data, bits, shift=0):
    result = scan_bytes(noise(1000 + shift) + data + noise(1000, 1), scanner_for(bits))
    assert {finding.secret for finding in result.findings} <= {"p"}
    return [finding.encoding for finding in result.findings], result.exposures


@pytest.mark.parametrize("bits", SIZES)
def test_the_primes_or_the_scaled_primes_break_the_key(bits):
    for name, pair in zip(NAMES[:2], own_field(bits), strict=False):
        found, exposures = forms_found(pair, bits)
        assert found == [name]
        assert summarise(exposures) == "all of p: the key is broken"


@pytest.mark.parametrize("bits", SIZES)
def test_any_one_vector_is_found_at_any_alignment_and_is_only_a_part(bits):
    for name, part in zip(NAMES, own_field(bits), strict=True):
        for at in range(0, len(part), VECTOR):
            for shift in range(4):
                found, exposures = forms_found(part[at : at + VECTOR], bits, shift)
                assert set(found) == {name}
                assert summarise(exposures).endswith("the key is partly exposed")


def test_one_limb_of_both_primes_is_enough():
    """That is what an XMM register holds of a pair, or a digit that was broadcast."""
    primes = own_field(2048)[0]
    for at in range(0, len(primes), 16):
        assert forms_found(primes[at : at + 16], 2048)[0] == NAMES[:1]


@pytest.mark.parametrize("bits", SIZES)
def test_the_field_of_other_numbers_is_no_finding(bits):
    p, q = (int.from_bytes(noise(bits // 16, seed)) | 1 << bits // 2 - 1 | 1 for seed in (2, 3))
    assert forms_found(b"".join(field_of(p, q)), bits)[0] == []
