"""Binary forms: byte orders, word orders and the limbs of big-number libraries."""

import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache

from pudica.validators.encodings.form import Form, swap_within_words
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.keys.weights import weights_of

NUMBERS = (Kind.NUMBER, Kind.PRIME)

# (bits in a limb, bytes that it occupies)
RADICES = [
    (15, 2),  # BearSSL i15
    (26, 4),  # bn.js, and 32-bit field code
    (28, 4),  # jsbn, 32-bit LibTomMath
    (29, 4),
    (30, 4),  # CPython
    (31, 4),  # BearSSL i31
    (26, 8),  # the JDK's curves
    (28, 8),
    (29, 8),  # OpenSSL with AVX2
    (32, 8),
    (51, 8),  # Curve25519 fields
    (52, 8),  # AVX-512 IFMA
    (56, 8),
    (60, 8),  # LibTomMath
    (62, 8),  # BearSSL i62
    (63, 8),  # Go 1.20
]
RUNTIME_RADICES = [(30, 4), (26, 4), (28, 4)]  # of a runtime's own integers
_LIMB_CODES = {2: "H", 4: "I", 8: "Q"}  # of `struct`, by width
SCALAR_SIZES = (32, 48, 66)
MONTGOMERY_RADICES = [(64, 8), (15, 2), (31, 4), (29, 8), (52, 8), (60, 8), (62, 8), (63, 8)]
PAIRED_PRIME_BITS = (512, 1024, 1536, 2048)  # those that the core takes
PAIR_LIMB_BITS, PAIR_SLOTS = 52, 4


def _in_limbs(number: int, bits: int, width: int) -> bytes:
    top = (1 << bits) - 1
    shifts = range(0, number.bit_length(), bits)
    limbs = [number >> shift & top for shift in shifts]
    return struct.pack(f"<{len(limbs)}{_LIMB_CODES[width]}", *limbs)


@lru_cache(maxsize=1024)
def _limb_mask(length: int, bits: int, width: int) -> bytes:
    """Return the bits that a number of this length can have set."""
    whole, rest = divmod(length, bits)
    return _in_limbs((1 << bits) - 1, bits, width) * whole + _in_limbs((1 << rest) - 1, bits, width)


def _limb_form(name: str, number: int, bits: int, width: int, derived: bool = False) -> Form:
    data, mask = _in_limbs(number, bits, width), _limb_mask(number.bit_length(), bits, width)
    return Form(name, data, weights_of(data, mask), thinned=len(data) > 64, derived=derived)


def may_be_scalar(secret: Secret) -> bool:
    """Whether raw bytes may be a curve's private key, which a program reads as a number."""
    return secret.kind is Kind.BYTES and len(secret.value) in SCALAR_SIZES


def byte_orders(secret: Secret) -> Iterator[Form]:
    """Yield the secret's own bytes, forwards and backwards."""
    names = ("big-endian", "little-endian") if secret.kind in NUMBERS else ("raw", "reversed")
    for name, data in zip(names, (secret.value, secret.value[::-1]), strict=True):
        yield Form(name, data, weights_of(data), plain=True)


def der_integer(secret: Secret) -> Iterator[Form]:
    """Yield a number as a DER INTEGER, with its header."""
    if secret.kind in NUMBERS:
        sign = b"\0" if secret.value[0] & 0x80 else b""
        size = len(sign + secret.value)
        length = size.to_bytes((size.bit_length() + 7) // 8)
        header = b"\x02" + (bytes([0x80 + len(length)]) if size > 127 else b"") + length + sign
        weights = bytes(len(header)) + weights_of(secret.value)
        yield Form("DER", header + secret.value, weights, plain=True, anchored=True)


def word_orders(secret: Secret) -> Iterator[Form]:
    """Yield words in one order and their bytes in the other, as in Java's BigInteger."""
    is_number = secret.kind in NUMBERS
    for width in (4, 8, 2):
        padding = bytes(-len(secret.value) % width if is_number else 0)
        data = swap_within_words(padding + secret.value, width)
        weights = swap_within_words(padding + weights_of(secret.value), width)
        if is_number:
            yield Form(f"{8 * width}-bit words, most significant first", data, weights)
            yield Form(f"{8 * width}-bit big-endian limbs", data[::-1], weights[::-1])
        else:
            yield Form(f"byte-swapped {8 * width}-bit words", data, weights)


def limb_radices(secret: Secret) -> Iterator[Form]:
    """Yield a number in limbs that do not fill their words, for each of the RADICES."""
    if secret.kind in NUMBERS or may_be_scalar(secret):
        for bits, width in RADICES if secret.kind in NUMBERS else RUNTIME_RADICES:
            name = f"{bits}-bit limbs in {8 * width}-bit words"
            yield _limb_form(name, secret.number, bits, width)


def montgomery_constants(secret: Secret) -> Iterator[Form]:
    """Yield R and R^2 modulo a prime. Either gives the prime away: gcd(R^k - constant, n)."""
    if secret.kind is not Kind.PRIME:
        return
    prime = secret.number
    for bits, width in MONTGOMERY_RADICES:
        limbs = -(-prime.bit_length() // bits)
        # Some libraries keep a spare limb.
        for r_bits in (bits * limbs, bits * (limbs + 1))[: 2 if bits == 64 else 1]:
            for power, symbol in ((1, "R"), (2, "R^2")):
                name = f"{symbol} mod {secret.name}, {bits}-bit limbs"
                form = _limb_form(name, pow(2, power * r_bits, prime), bits, width, derived=True)
                # For a prime just below R the constants are tiny, and so not secret enough.
                if sum(form.weights) >= 128:
                    yield form


def _in_pair(numbers: Sequence[int], bits: int) -> bytes:
    """Return two numbers of this many bits as native/core/pair.h lays them out."""
    vectors = -(-bits // (PAIR_LIMB_BITS * PAIR_SLOTS))
    limbs = (slot * vectors + vector for vector in range(vectors) for slot in range(PAIR_SLOTS))
    return b"".join(
        ((number >> PAIR_LIMB_BITS * limb) % (1 << PAIR_LIMB_BITS)).to_bytes(8, "little")
        for limb in limbs
        for number in numbers
    )


def prime_pairs(secret: Secret) -> Iterator[Form]:
    """Yield p and q side by side, in each of the ways in which the core's IFMA field has them.

    The findings go to p. With i = -1/p mod 2^52, the scaled prime is (p * i + 1) / 2^52, from which
    a gcd with n gives p. And i itself is as good as p's lowest limb, so it takes that limb's place.
    """
    primes, radix = (secret.number, int.from_bytes(secret.other_prime)), 1 << PAIR_LIMB_BITS
    bits = max(primes).bit_length()
    if bits not in PAIRED_PRIME_BITS or not all(prime % 2 for prime in primes):
        return
    inverses = [(prime, -pow(prime, -1, radix) % radix) for prime in primes]
    mask = _in_pair([(1 << bits) - 1] * 2, bits)

    def form(name: str, numbers: Sequence[int], sampled: bool = False) -> Form:
        data = _in_pair(numbers, bits)
        name += ", interleaved 52-bit limbs"
        return Form(name, data, weights_of(data, mask), thinned=True, derived=True, sampled=sampled)

    yield form("p and q", primes)
    yield form("scaled p and q", [(prime * i + 1) // radix for prime, i in inverses])
    # Only its first limbs are new, and those are among the sampled.
    yield form("-1/p and -1/q", [prime - prime % radix + i for prime, i in inverses], sampled=True)
