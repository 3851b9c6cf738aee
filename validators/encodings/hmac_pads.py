"""A secret as an HMAC key (RFC 2104): its two pads, and the hash's state after each."""

import ctypes
import hashlib
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

from pudica.validators.encodings.form import Form, swap_within_words
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.keys.weights import weights_of

PADS = {
    side: bytes(byte ^ mask for byte in range(256))
    for side, mask in (("inner", 0x36), ("outer", 0x5C))
}
LONGEST_SCALAR = 66  # a longer number is a part of an RSA key, which is never a MAC's
CONTEXT_SIZE = 256  # more than any of libcrypto's, each of which starts with the state


class _Hash(NamedTuple):
    title: str
    name: str  # in hashlib
    function: str  # the prefix of its compression function in libcrypto
    word_size: int
    state_size: int


HASHES = (
    _Hash("SHA-256", "sha256", "SHA256", 4, 32),
    _Hash("SHA-512", "sha512", "SHA512", 8, 64),
    _Hash("SHA-1", "sha1", "SHA1", 4, 20),
    _Hash("SHA-384", "sha384", "SHA512", 8, 64),
    _Hash("SHA-224", "sha224", "SHA256", 4, 32),
    _Hash("SHA-512/256", "sha512_256", "SHA512", 8, 64),
    _Hash("SHA-512/224", "sha512_224", "SHA512", 8, 64),
)


@cache
def _libcrypto() -> ctypes.CDLL:
    # Neither hashlib nor cryptography shows a hash's state.
    return ctypes.CDLL("libcrypto.so.3")


def _compress(algorithm: _Hash, state: bytes, block: bytes) -> bytes:
    context = ctypes.create_string_buffer(state, CONTEXT_SIZE)
    getattr(_libcrypto(), f"{algorithm.function}_Transform")(context, block)
    return context.raw[: algorithm.state_size]


@cache
def _first_state(algorithm: _Hash) -> bytes:
    """Return the initial state, in little-endian words."""
    whole, _, cut = algorithm.name.partition("_")
    context = ctypes.create_string_buffer(CONTEXT_SIZE)
    getattr(_libcrypto(), f"{whole.upper()}_Init")(context)
    state = context.raw[: algorithm.state_size]
    if not cut:
        return state
    # FIPS 180-4, 5.3.6: it is the hash of the function's name, from another state.
    name = algorithm.title.encode()
    block = (name + b"\x80").ljust(120, b"\0") + (8 * len(name)).to_bytes(8)
    return _compress(algorithm, bytes(byte ^ 0xA5 for byte in state), block)


def _pad_forms(name: str, key: bytes, table: bytes, derived: bool) -> Iterator[Form]:
    data, weights = key.translate(table), weights_of(key)
    yield Form(name, data, weights, derived=derived)
    for width in (4, 8):  # as the hash loads it
        filled = (key + bytes(-len(key) % width)).translate(table)
        title = f"{name}, byte-swapped {8 * width}-bit words"
        yield Form(
            title,
            swap_within_words(filled, width),
            swap_within_words(weights, width),
            derived=derived,
        )


def _state_forms(name: str, algorithm: _Hash, state: bytes, side: str) -> Iterator[Form]:
    layouts = {name: state, f"{name}, big-endian": swap_within_words(state, algorithm.word_size)}
    # libcrypto leaves the outer one in these registers after every HMAC. Alone it forges nothing.
    if algorithm.function == "SHA256" and side == "inner":
        order = (5, 4, 1, 0, 7, 6, 3, 2)
        layouts[f"{name}, for SHA-NI"] = b"".join(state[4 * i : 4 * i + 4] for i in order)
    for title, data in layouts.items():
        yield Form(title, data, weights_of(data), derived=True)


def hmac_forms(secret: Secret) -> Iterator[Form]:
    """Yield the pads and states for SHA-1 and SHA-2. Both states together forge any MAC."""
    if secret.kind in (Kind.NUMBER, Kind.PRIME) and len(secret.value) > LONGEST_SCALAR:
        return
    # A program may take a text's file as it is, and a line end changes all that is hashed.
    endings = (b"", b"\n", b"\r\n") if secret.kind is Kind.TEXT else (b"",)
    for side, table in PADS.items():
        if len(secret.value) <= 128:
            yield from _pad_forms(f"HMAC {side} pad", secret.value, table, derived=False)
        for algorithm, ending in product(HASHES, endings):
            key, block_size = secret.value + ending, 16 * algorithm.word_size
            name = f"HMAC-{algorithm.title} {side}"
            if len(key) > block_size:
                key = hashlib.new(algorithm.name, key).digest()
                yield from _pad_forms(f"{name} pad", key, table, derived=True)
            block = key.ljust(block_size, b"\0").translate(table)
            state = _compress(algorithm, _first_state(algorithm), block)
            yield from _state_forms(f"{name} state", algorithm, state, side)
