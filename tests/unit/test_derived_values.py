"""Values that are no part of a key and give it away. Each is worked out here, apart from Pudica."""

import ctypes
import hashlib
import math
import random
import struct

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from hypothesis import given
from hypothesis import strategies as st

from pudica.validators.capture import CHUNK_SIZE
from pudica.validators.encodings import forms_of
from pudica.validators.encodings.hmac_pads import HASHES
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.keys.user_keys import UserKey, secrets_of
from pudica.validators.search import effort
from pudica.validators.search.for_users import scanner_for
from pudica.validators.search.patterns import FALSE_ALARMS_PER_SCAN, PatternIndex
from support.keys import seeded_key
from support.scans import KEY, NUMBERS, noise, scan_bytes
from support.secret_files import held, read

P, Q, N = NUMBERS.p, NUMBERS.q, NUMBERS.public_numbers.n
SECRET = noise(32, 9)


def rsa_search(key=KEY):
    return scanner_for([UserKey("k", secrets_of(key, "k"), [key])])


def secret_search(value=SECRET, kind=Kind.BYTES):
    return scanner_for([UserKey("k", [Secret("key", kind, value, "the secret", "k")])])


RSA, SYMMETRIC = rsa_search(), secret_search()


def limbs(number, bits, width):
    shifts = range(0, number.bit_length(), bits)
    return b"".join(((number >> at) % 2**bits).to_bytes(width, "little") for at in shifts)


def words_swapped(data, width=4):
    return b"".join(data[at : at + width][::-1] for at in range(0, len(data), width))


LAYOUTS = {
    "little-endian": lambda x: limbs(x, 8, 1),
    "big-endian": lambda x: limbs(x, 8, 1)[::-1],
    "32-bit words, most significant first": lambda x: words_swapped(limbs(x, 32, 4)[::-1]),
    "26-bit limbs in 32-bit words": lambda x: limbs(x, 26, 4),
    "28-bit limbs in 32-bit words": lambda x: limbs(x, 28, 4),
    "30-bit limbs in 32-bit words": lambda x: limbs(x, 30, 4),
    "52-bit limbs in 64-bit words": lambda x: limbs(x, 52, 8),
    "60-bit limbs in 64-bit words": lambda x: limbs(x, 60, 8),
    "hex": lambda x: b" %x " % x,
    "decimal": lambda x: b" %d " % x,
}


def found_in(data, scanner=RSA):
    return [(f.part, f.encoding) for f in scan_bytes(data, scanner).findings]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_multiple_of_a_prime_and_no_multiple_of_both(layout):
    randomness = random.Random(layout)
    for bits in (8, 32, 64, 65, 500, 1024, 2048, 3000):
        factor = randomness.getrandbits(bits) | 1 << bits - 1 | 1
        before, after = noise(randomness.randrange(99), bits), noise(77, 1)
        for name, prime in (("p", P), ("q", Q)):
            data = before + LAYOUTS[layout](factor * prime) + after
            assert found_in(data) == [(f"a multiple of {name}", layout)], bits
        for public in (factor * N, factor * P + 1):
            assert found_in(before + LAYOUTS[layout](public) + after) == []


@pytest.mark.parametrize("bits", [1024, 2000, 4096])
def test_a_multiple_at_every_offset_in_keys_of_other_sizes(bits):
    key = seeded_key(bits)
    scanner, multiple = rsa_search(key), 3 * key.private_numbers().q
    for layout in LAYOUTS.values():
        data = b"".join(bytes(99 + shift) + layout(multiple) for shift in range(32))
        assert [part for part, _ in found_in(data, scanner)] == ["a multiple of q"] * 32


@given(st.sampled_from([8192 - 544, 8192, 2 * 8192 - 544, CHUNK_SIZE]), st.integers(-300, 40))
def test_a_multiple_across_segments_and_blocks(edge, shift):
    data, start = limbs(P * (Q - 2), 8, 1), edge + shift
    before = noise(start) if edge < CHUNK_SIZE else bytes(start)
    (finding,) = scan_bytes(before + data + noise(9000, 1), RSA).findings
    assert (finding.offset, finding.length) == (start, len(data))


def test_a_prime_is_not_reported_again_as_its_multiple():
    for layout in LAYOUTS.values():
        assert scan_bytes((bytes(16) + layout(P)) * 300, RSA).count == 300


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sums_and_orders(layout):
    totient = (P - 1) * (Q - 1)
    values = {"p+q": P + Q, "p-q": P - Q, "(p-1)/2": P // 2}
    if layout != "decimal":  # it has no digit in common with the secret half alone
        values |= {"φ(n)": totient, "λ(n)": math.lcm(P - 1, Q - 1)}
    for part, value in values.items():
        assert part in dict(found_in(noise(51) + LAYOUTS[layout](value) + noise(51)))
    assert found_in(LAYOUTS[layout](totient >> 1040)) == []  # the same as in n


def test_bulk_data_that_is_passed_over_is_a_gap(monkeypatch):
    monkeypatch.setattr(effort, "BULK_SEARCHED", 2 * CHUNK_SIZE)
    scanner, multiple = rsa_search(), limbs(5 * P, 8, 1)
    bulk = noise(3 * CHUNK_SIZE + 500_000) + multiple + noise(600_000, 1)
    result = scan_bytes(bulk + bytes(CHUNK_SIZE) + multiple, scanner)
    assert result.count == 1
    assert [(gap.reason, gap.harmless) for gap in result.gaps] == [(effort.PASSED_OVER, False)]
    scanner.is_thorough = True
    result = scan_bytes(bulk + bytes(CHUNK_SIZE) + multiple, scanner)
    assert (result.count, result.gaps) == (2, [])


def pad(key, mask, name="sha256"):
    size = hashlib.new(name).block_size
    key = hashlib.new(name, key).digest() if len(key) > size else key
    return bytes(byte ^ mask for byte in key.ljust(size, b"\0"))


@pytest.mark.parametrize(("side", "mask"), [("inner", 0x36), ("outer", 0x5C)])
def test_hmac_pads(side, mask):
    block = pad(SECRET, mask)
    assert found_in(noise(9) + block, SYMMETRIC) == [("the secret", f"HMAC {side} pad")]
    for width in (4, 8):
        ((_, form),) = found_in(words_swapped(block, width), SYMMETRIC)
        assert form == f"HMAC {side} pad, byte-swapped {8 * width}-bit words"
    assert found_in(pad(noise(32, 1), mask) + pad(b"", mask), SYMMETRIC) == []
    for key, kind in (
        (b"correct horse 42", Kind.TEXT),
        (noise(100), Kind.BYTES),
        (noise(200), Kind.BYTES),
    ):
        for name in ("sha1", "sha256", "sha512"):
            assert len(found_in(pad(key, mask, name), secret_search(key, kind))) == 1


def finished(algorithm, state, length):
    """The digest of `length` bytes that led to this state, by one block of padding."""
    size = 16 * algorithm.word_size
    context = ctypes.create_string_buffer(state, 256)
    last = b"\x80".ljust(size - 8, b"\0") + (8 * length).to_bytes(8)
    getattr(ctypes.CDLL("libcrypto.so.3"), f"{algorithm.function}_Transform")(context, last)
    return words_swapped(context.raw[: len(state)], algorithm.word_size)


@pytest.mark.parametrize("algorithm", HASHES, ids=lambda each: each.name)
@pytest.mark.parametrize("size", [16, 64, 65, 129])
def test_hmac_states_continue_to_the_true_hash(algorithm, size):
    key = noise(size, 3)
    forms = {form.name: form.data for form in forms_of(Secret("key", Kind.BYTES, key))}
    for side, mask in (("inner", 0x36), ("outer", 0x5C)):
        name, block = f"HMAC-{algorithm.title} {side} state", pad(key, mask, algorithm.name)
        digest = hashlib.new(algorithm.name, block).digest()
        assert finished(algorithm, forms[name], len(block)).startswith(digest)
        assert found_in(noise(5) + forms[name], secret_search(key)) == [("the secret", name)]


def test_the_inner_state_in_sha_ni_registers():
    forms = {form.name: form.data for form in forms_of(Secret("key", Kind.BYTES, SECRET))}
    a, b, c, d, e, f, g, h = struct.unpack("<8I", forms["HMAC-SHA-256 inner state"])
    ((_, form),) = found_in(struct.pack("<8I", f, e, b, a, h, g, d, c), SYMMETRIC)
    assert form == "HMAC-SHA-256 inner state, for SHA-NI"


def chacha_states(key, nonce=b"sixteen byte one"):
    """The first state, and the one after the rounds: the key stream less the first."""
    first = struct.unpack("<16I", b"expand 32-byte k" + key + nonce)
    stream = Cipher(algorithms.ChaCha20(key, nonce), None).encryptor().update(bytes(64))
    last = [(a - b) % 2**32 for a, b in zip(struct.unpack("<16I", stream), first, strict=True)]
    return first, struct.pack("<16I", *last), stream


def test_chacha_states():
    first, last, stream = chacha_states(SECRET)
    assert found_in(struct.pack("<16I", *first), SYMMETRIC) == [("the secret", "raw")]
    assert found_in(struct.pack("<16Q", *first), SYMMETRIC)[0][1].endswith("in 64-bit words")
    for lanes in (4, 8, 16):
        spread = b"".join(word.to_bytes(4, "little") * lanes for word in first)
        assert found_in(spread, SYMMETRIC) == [("the secret", f"ChaCha20 state in {lanes} lanes")]
    for before in range(0, 72, 4):
        for data in (bytes(before) + last, noise(before) + last + noise(99, 1)):
            (finding,) = scan_bytes(data, SYMMETRIC).findings
            assert (finding.offset, finding.encoding) == (before, "ChaCha20 state after its rounds")
    assert found_in(stream + chacha_states(noise(32, 1))[1], SYMMETRIC) == []


@pytest.mark.parametrize("share", [1, 0.01])
@pytest.mark.parametrize("scanner", [RSA, SYMMETRIC], ids=["rsa", "symmetric"])
def test_the_new_forms_keep_the_false_alarm_budget(scanner, share):
    index = PatternIndex(scanner._index.secrets, share)
    for size_log in (30, 37):
        pairs = zip(index.traits, index.thresholds(size_log), strict=True)
        # A whole copy counts, however few its bits.
        chances = (
            index.entry(number).size * 2.0**-bits + 2.0 ** -sum(index.weights(number))
            for number, (form, bits) in enumerate(pairs)
            if not form.anchored
        )
        assert sum(chances) * 2**size_log < share * FALSE_ALARMS_PER_SCAN
    assert scan_bytes(noise(2 << 20) + noise(1 << 20).hex().encode(), scanner).count == 0


def test_one_limb_is_still_enough_in_128_gib():
    assert min(RSA._index.thresholds(37)) <= 64


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_a_text_is_an_hmac_key_with_its_line_end_too(folder, ending):
    def state(key):
        forms = forms_of(Secret("key", Kind.BYTES, key))
        return next(form.data for form in forms if form.name == "HMAC-SHA-256 inner state")

    key = read(folder, "password", text := b"Tr0ub4dor-xK9" + ending)
    assert held(key, state(text), state(text.strip()), state(text + b"x")) == [True, True, False]


RAW_SPELLINGS = {
    "Python": repr,
    "Go": lambda key: " ".join(map(str, key)),
    "Java": lambda key: str([(byte + 128) % 256 - 128 for byte in key]),
    ".NET": lambda key: key.hex("-").upper(),
    "C": lambda key: ",".join(f"0x{byte:02X}" for byte in key),
    "xxd": lambda key: f"{key[:16].hex(' ', 2)}  ....\n00000010: {key[16:].hex(' ', 2)}",
    "hexdump": lambda key: " ".join(f"{word:04x}" for word in struct.unpack("<16H", key)),
    "a number": lambda key: str(int.from_bytes(key)),
    "CPython's int": lambda key: b"".join(
        (int.from_bytes(key) >> shift & 2**30 - 1).to_bytes(4, "little")
        for shift in range(0, 256, 30)
    ),
}


@pytest.mark.parametrize("spelling", RAW_SPELLINGS)
def test_a_raw_key_as_programs_print_and_hold_it(folder, spelling):
    spell, key = RAW_SPELLINGS[spelling], read(folder, "key.hex", noise(32, 8).hex())
    assert held(key, spell(noise(32, 8)), spell(noise(32, 9))) == [True, False]
