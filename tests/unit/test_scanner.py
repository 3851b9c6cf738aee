"""The search for known secrets. The forms here are written out by hand, not by the encodings."""

import base64
import json
import random
import textwrap

import pytest
from cryptography.hazmat.primitives import serialization
from hypothesis import given
from hypothesis import strategies as st

from pudica.validators.capture import CHUNK_SIZE
from pudica.validators.encodings import forms_of
from pudica.validators.encodings.aes import round_keys
from pudica.validators.findings import summarise
from pudica.validators.keys.secret import Kind, Secret, rsa_secrets
from pudica.validators.search.blocks import LISTED_PER_SECRET
from pudica.validators.search.divisors import DivisorDetector
from pudica.validators.search.patterns import FALSE_ALARMS_PER_SCAN, PatternIndex
from pudica.validators.search.scanner import Scanner
from pudica.validators.search.unknown_aes import UnknownAesDetector
from support.keys import certificate, private_bytes, seeded_key
from support.scans import KEY, NUMBERS, P, Q, noise, scan_bytes, spots

BIG = P[::-1]
PEM = private_bytes(KEY).decode()
EVERY_PART = {"p", "q", "d", "dp", "dq", "qinv"}


@pytest.fixture(params=["0", "1"], ids=["vector", "portable"], autouse=True)
def code_path(request, monkeypatch):
    monkeypatch.setenv("PUDICA_PORTABLE", request.param)


def limbs(number, bits, width):
    count = -(-number.bit_length() // bits)
    return b"".join(
        (number // 2 ** (bits * i) % 2**bits).to_bytes(width, "little") for i in range(count)
    )


def swapped(data):
    return b"".join(data[at : at + 4][::-1] for at in range(0, len(data), 4))


def decayed(data, rate, seed):
    randomness = random.Random(seed)
    flips = sum(1 << bit for bit in range(8 * len(data)) if randomness.random() < rate)
    return (int.from_bytes(data) ^ flips).to_bytes(len(data))


FORMS = {
    "little-endian": P,
    "big-endian": BIG,
    "32-bit words, most significant first": swapped(BIG),
    "15-bit limbs in 16-bit words": limbs(NUMBERS.p, 15, 2),
    "30-bit limbs in 32-bit words": limbs(NUMBERS.p, 30, 4),
    "31-bit limbs in 32-bit words": limbs(NUMBERS.p, 31, 4),
    "29-bit limbs in 64-bit words": limbs(NUMBERS.p, 29, 8),
    "52-bit limbs in 64-bit words": limbs(NUMBERS.p, 52, 8),
    "62-bit limbs in 64-bit words": limbs(NUMBERS.p, 62, 8),
    "R mod p, 64-bit limbs": limbs(2**1024 % NUMBERS.p, 64, 8),
    "R^2 mod p, 64-bit limbs": limbs(2**2048 % NUMBERS.p, 64, 8),
    "R^2 mod p, 52-bit limbs": limbs(2**2080 % NUMBERS.p, 52, 8),
    "DER": b"\x02\x81\x81\0" + BIG,
    "hex": BIG.hex().encode(),
    "upper-case hex": BIG.hex().upper().encode(),
    "hex with colons": "\n    ".join(textwrap.wrap(BIG.hex(":"), 45)).encode(),
    "hex with spaces": BIG.hex(" ").encode(),
    "hex with escapes": BIG.hex(":").replace(":", "\\x").encode(),
    "UTF-16 hex": BIG.hex().encode("utf-16-be"),
    "base64": base64.b64encode(b"x" + BIG),
    "base64url": base64.urlsafe_b64encode(BIG),
    "decimal": str(NUMBERS.p).encode(),
}


@pytest.mark.parametrize("encoding", FORMS)
def test_each_form_is_one_finding_at_any_alignment(encoding):
    for shift in range(9):
        result = scan_bytes(noise(1000 + shift) + FORMS[encoding] + noise(1000, 1))
        assert [(f.secret, f.encoding) for f in result.findings] == [("p", encoding)]
        assert summarise(result.exposures) == "all of p: the key is broken"


@pytest.mark.parametrize(
    "text",
    [
        PEM.encode(),
        PEM.replace("\n", "\r\n").encode(),
        textwrap.indent(PEM, "    ").encode(),
        json.dumps(PEM).encode(),
        PEM.encode("utf-16-le"),
        private_bytes(KEY, form="TraditionalOpenSSL"),
    ],
    ids=["plain", "crlf", "indented", "json", "utf-16", "pkcs1"],
)
def test_pem_gives_one_finding_for_each_part(text):
    findings = scan_bytes(noise(77) + text).findings
    assert sorted(f.secret for f in findings) == sorted(EVERY_PART)
    assert all(f.encoding.endswith("PEM") for f in findings)


def test_pem_that_was_encoded_again():
    result = scan_bytes(base64.b64encode(PEM.encode()))
    assert {(f.secret, f.encoding) for f in result.findings} == {
        (s, "base64 of PEM") for s in EVERY_PART
    }


def test_every_single_limb_of_every_part_is_found():
    for secret in rsa_secrets(NUMBERS):
        little = secret.value[::-1]
        pieces = [little[at : at + 8] for at in range(0, len(little) - 7, 8)]
        data = b"".join(bytes(9) + piece + bytes(8) for piece in pieces)
        assert spots(scan_bytes(data)) == [(secret.name, 25 * i + 9, 8) for i in range(len(pieces))]


def test_a_fragment_is_told_from_a_broken_key():
    assert summarise(scan_bytes(Q[8:24]).exposures) == "12% of q: the key is partly exposed"
    assert summarise(scan_bytes(Q[:96]).exposures) == "75% of q: the key is broken"


@given(st.integers(-4500, 300), st.integers(1, 2))
def test_matches_across_the_edges_of_chunks_and_blocks(shift, chunks):
    at = chunks * CHUNK_SIZE + shift
    assert spots(scan_bytes(bytes(at) + P + bytes(CHUNK_SIZE))) == [("p", at, 128)]


def test_matches_at_the_first_and_last_byte_and_side_by_side():
    assert spots(scan_bytes(P + noise(1001) + Q)) == [("p", 0, 128), ("q", 1129, 128)]
    assert spots(scan_bytes(P + P + Q)) == [("p", 0, 128), ("p", 128, 128), ("q", 256, 128)]
    assert spots(scan_bytes(P[:8])) == [("p", 0, 8)]


@pytest.mark.parametrize("rate", [0.005, 0.02, 0.04])
def test_decayed_copies(rate):
    for seed in range(20):
        copy = decayed(P, rate, seed)
        (finding,) = scan_bytes(noise(500) + copy + noise(500, 1)).findings
        assert finding.secret == "p"
        assert finding.length >= 116
        assert finding.flipped_bits <= (int.from_bytes(copy) ^ int.from_bytes(P)).bit_count() + 8
        matched = slice(max(finding.offset - 500, 0), finding.offset - 500 + finding.length)
        assert bool(finding.flipped_bits) == (copy[matched] != P[matched])


def test_the_list_is_capped_and_the_count_is_true():
    result = scan_bytes((P + bytes(3)) * 100_000 + Q)
    assert result.count == 100_001
    assert [f.secret for f in result.findings] == ["p"] * LISTED_PER_SECRET + ["q"]


def test_public_material_and_other_keys_are_never_findings():
    modulus = Secret("n", Kind.NUMBER, NUMBERS.public_numbers.n.to_bytes(256))
    public = [form.data for form in forms_of(modulus)]
    public += [
        certificate(KEY).public_bytes(getattr(serialization.Encoding, e)) for e in ("PEM", "DER")
    ]
    public += [PEM[:400].encode(), private_bytes(seeded_key(2048, 1))]
    assert scan_bytes(b"".join(public)).count == 0


def test_noise_text_and_patterns_raise_no_alarm():
    kinds = [noise(32 << 20), noise(4 << 20).hex().encode(), base64.b64encode(noise(4 << 20))]
    kinds += [bytes(1 << 20), b"\xff" * (1 << 20), bytes(range(256)) * 4096]
    assert scan_bytes(b"".join(kinds)).count == 0


@pytest.mark.parametrize("size_log", [30, 34, 40])
def test_the_thresholds_keep_the_false_alarm_budget(size_log):
    index = PatternIndex(rsa_secrets(NUMBERS))
    pairs = list(zip(index.traits, index.thresholds(size_log), strict=True))
    chance = sum(
        index.entry(n).size * 2.0**-bits
        for n, (form, bits) in enumerate(pairs)
        if not form.anchored
    )
    assert FALSE_ALARMS_PER_SCAN / 8 < chance * 2**size_log < FALSE_ALARMS_PER_SCAN
    assert (min(bits for _, bits in pairs) <= 62) == (size_log < 40)


def test_a_password_is_found_whole_but_not_by_its_common_words():
    scanner = Scanner([Secret("key", Kind.TEXT, b"correct horse 42")])
    assert scan_bytes(b"the correct horse is here", scanner).count == 0
    for codec in ("utf-8", "utf-16-le", "utf-32-le"):
        assert scan_bytes(noise(33) + "correct horse 42".encode(codec), scanner).count == 1


def test_schedules_follow_fips_197():
    key = bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c")
    assert round_keys(key)[10].hex() == "d014f9a8c9ee2589e13f0cc8b6630ca6"


@pytest.mark.parametrize("size", [16, 24, 32])
def test_unknown_aes_schedules(size):
    scanner, schedule = Scanner([], [UnknownAesDetector()]), b"".join(round_keys(noise(size, 5)))
    for layout in (schedule, swapped(schedule), decayed(schedule, 0.002, 1)):
        for at in (0, 1, 2, 3, 1001, CHUNK_SIZE - 100, CHUNK_SIZE - 300):
            for after in (0, 2000):
                found = scan_bytes(noise(at) + layout + bytes(after), scanner)
                assert spots(found) == [("key", at, len(schedule))]
    counters = b"".join((0x01020304 + n).to_bytes(4) for n in range(100_000))
    assert scan_bytes(noise(8 << 20) + bytes(9999) + counters + schedule[:-32], scanner).count == 0


def test_a_known_key_is_not_reported_again_as_unknown():
    scanner = Scanner([Secret("master", Kind.BYTES, noise(16))], [UnknownAesDetector()])
    result = scan_bytes(b"".join(round_keys(noise(16))), scanner)
    assert (spots(result), result.count) == ([("master", 0, 176)], 1)


@pytest.mark.parametrize("bits", [1024, 2048, 2000, 4096])
def test_primes_from_the_modulus_alone(bits):
    numbers, size = seeded_key(bits).private_numbers(), bits // 16
    scanner = Scanner([], [DivisorDetector(numbers.public_numbers.n, "cert")])
    data = numbers.p.to_bytes(size, "little") + noise(100_001) + numbers.q.to_bytes(size)
    assert spots(scan_bytes(data, scanner)) == [("p", 0, size), ("q", size + 100_001, size)]
    if size % 4 == 0:
        assert spots(scan_bytes(b"x" + swapped(numbers.q.to_bytes(size)), scanner)) == [
            ("q", 1, size)
        ]
    assert scan_bytes(numbers.public_numbers.n.to_bytes(2 * size) + data[1:-1], scanner).count == 0
