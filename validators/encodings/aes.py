"""AES key schedules (FIPS 197, 5.2), as libraries lay them out."""

from collections.abc import Iterator
from functools import cache, reduce
from operator import xor

from pudica.validators.encodings.form import Form, swap_within_words
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.keys.weights import weights_of


def _times(a: int, b: int) -> int:
    product = 0
    for bit in range(8):
        product ^= a * (b >> bit & 1)
        a = a << 1 ^ 0x11B * (a >> 7)
    return product


@cache
def sbox() -> bytes:
    """Return the AES S-box, as a table for `bytes.translate`."""
    powers = [1]
    for _ in range(254):
        powers.append(_times(powers[-1], 3))
    table = bytearray([0x63]) * 256
    for exponent, value in enumerate(powers):
        doubled = powers[-exponent] * 0x101
        table[value] = reduce(xor, (doubled >> 8 - turn & 0xFF for turn in range(5)), 0x63)
    return bytes(table)


def _xor(*parts: bytes) -> bytes:
    return bytes(reduce(xor, column) for column in zip(*parts, strict=True))


def round_keys(key: bytes) -> list[bytes]:
    """Expand an AES key of 16, 24 or 32 bytes into its round keys."""
    words = [key[at : at + 4] for at in range(0, len(key), 4)]
    key_words, constant = len(words), 1
    while len(words) < 4 * (key_words + 7):
        word = words[-1]
        if len(words) % key_words == 0:
            word = _xor((word[1:] + word[:1]).translate(sbox()), bytes([constant, 0, 0, 0]))
            constant = _times(constant, 2)
        elif key_words == 8 and len(words) % 8 == 4:
            word = word.translate(sbox())
        words.append(_xor(word, words[-key_words]))
    return [b"".join(words[at : at + 4]) for at in range(0, len(words), 4)]


def _rounds_of(secret: Secret) -> list[bytes]:
    fits = secret.kind in (Kind.BYTES, Kind.TEXT) and len(secret.value) in (16, 24, 32)
    return round_keys(secret.value) if fits else []


def _rotate_columns(block: bytes, turn: int) -> bytes:
    return bytes(block[at - at % 4 + (at + turn) % 4] for at in range(16))


def _unmix_columns(block: bytes) -> bytes:
    terms = [
        bytes(_times(byte, factor) for byte in _rotate_columns(block, turn))
        for turn, factor in enumerate((14, 11, 13, 9))
    ]
    return _xor(*terms)


def _form(name: str, rounds: list[bytes]) -> Form:
    data = b"".join(rounds)
    return Form(name, data, weights_of(data))


def schedules(secret: Secret) -> Iterator[Form]:
    """Yield the schedules for encryption and decryption, if the secret can be an AES key."""
    if not (rounds := _rounds_of(secret)):
        return
    inverse = [rounds[0], *map(_unmix_columns, rounds[1:-1]), rounds[-1]]
    layouts = {
        "AES schedule": rounds,
        "AES decryption schedule": inverse[::-1],
        "AES decryption schedule, first round first": inverse,
    }
    for name, layout in layouts.items():
        yield _form(name, layout)
        yield _form(f"{name}, word-swapped", [swap_within_words(key, 4) for key in layout])


def _slice_32(key: bytes) -> bytes:
    """Bitslice a round key in 32 bits: word k takes bit pair k of each of the four words."""
    return bytes(
        sum((key[4 * word + byte] >> 2 * pair & 3) << 2 * word for word in range(4))
        for pair in range(4)
        for byte in range(4)
    )


def _slice_64(key: bytes) -> bytes:
    """Bitslice a round key in 64 bits: the low nibbles in the first half, the high in the other."""
    return bytes(
        key[word + byte] >> shift & 15 | (key[word + 4 + byte] >> shift & 15) << 4
        for shift in (0, 4)
        for byte in range(4)
        for word in (0, 8)
    )


def bitsliced_schedules(secret: Secret) -> Iterator[Form]:
    """Yield the schedules as BearSSL's aes_ct and aes_ct64 hold them."""
    if rounds := _rounds_of(secret):
        yield _form("AES schedule, bitsliced in 32 bits", [*map(_slice_32, rounds)])
        yield _form("AES schedule, bitsliced in 64 bits", [*map(_slice_64, rounds)])


def _change_basis(block: bytes) -> bytes:
    images = (0x70, 0x2A, 0x98, 0x08, 0x4D, 0x7C, 0x7D, 0x81)
    return bytes(
        reduce(xor, (image * (byte >> bit & 1) for bit, image in enumerate(images)))
        for byte in block
    )


def _unshift_rows(block: bytes, times: int) -> bytes:
    return bytes(block[at * pow(13, times, 16) % 16] for at in range(16))


def vector_permute_schedule(secret: Secret) -> Iterator[Form]:
    """Yield the schedule of Hamburg's vpaes, which OpenSSL and its forks use without AES-NI."""
    if not (rounds := _rounds_of(secret)):
        return
    offset = b"\x63" * 16
    layout = [_change_basis(rounds[0])]
    for number, key in enumerate(rounds[1:-1], 1):
        key = _change_basis(_xor(key, offset))
        mixed = _xor(*(_rotate_columns(key, turn) for turn in (1, 2, 3)))
        layout.append(_unshift_rows(mixed, number))
    yield _form("AES schedule in the vpaes basis", [*layout, _xor(rounds[-1], offset)])
