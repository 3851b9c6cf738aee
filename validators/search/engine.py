"""The ctypes face of native/scan."""

import ctypes
from array import array
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from functools import cache
from mmap import mmap
from typing import TypeVar

from pudica.validators.common.native import native_file

SPARSE, WRAPS, ANCHORED, THINNED, SAMPLED = 1, 2, 4, 8, 16
PADDING = 32  # bytes on each side of the patterns
MAX_PRIME_LIMBS, EXPANSION_BITS = 128, 1 << 17
FIRST_ROOM = 1024  # results

Found = TypeVar("Found", bound=ctypes.Structure)


class Match(ctypes.Structure):
    """C's `struct match`: a stretch of the data that matches a stretch of a pattern."""

    _fields_ = (
        ("start", c_uint64),
        ("end", c_uint64),
        ("pattern", c_uint32),
        ("pattern_start", c_uint32),
        ("pattern_end", c_uint32),
        ("bits", c_int32),
        ("flipped_bits", c_uint32),
        ("line_breaks", c_uint32),
    )


class Search(ctypes.Structure):
    """C's `struct search`: a block to search, with its thresholds and room for the results."""

    _fields_ = (
        ("data", c_char_p),
        ("size", c_uint64),
        ("own_start", c_uint64),
        ("own_end", c_uint64),
        ("required", POINTER(c_int32)),
        ("counts", POINTER(c_uint64)),
        ("coverage", c_void_p),
        ("matches", POINTER(Match)),
        ("per_secret", c_uint32),
        ("portable", c_uint32),
        ("may_use_avx512", c_uint32),
    )


class Schedule(ctypes.Structure):
    """Where the C code found an AES key schedule, and of what kind."""

    _fields_ = (("start", c_uint64), ("key_size", c_uint32), ("swapped", c_uint32))


class Modulus(ctypes.Structure):
    """An RSA modulus, as the C search for its divisors takes it."""

    _fields_ = (("prime_size", c_uint64), ("top", c_uint64), ("low", c_uint64 * MAX_PRIME_LIMBS))


class Divisor(ctypes.Structure):
    """Where the C code found a likely divisor, and in which layout."""

    _fields_ = (("start", c_uint64), ("layout", c_uint64))


class Stretch(ctypes.Structure):
    """C's `struct stretch`: where the data holds something to look at."""

    _fields_ = (("start", c_uint64), ("end", c_uint64))


class Expansion(ctypes.Structure):
    """C's `struct prime`: the binary expansion of a fraction over it, and its multiples' sizes."""

    _fields_ = (("expansion", c_char_p), ("least_bits", c_uint32), ("most_bits", c_uint32))


class Limbs(ctypes.Structure):
    """C's `struct limbs`: how a number may be written."""

    _fields_ = (("bits", c_uint32), ("size", c_uint32), ("most_significant_first", c_uint32))


class Multiples(ctypes.Structure):
    """C's `struct multiples`: the primes whose multiples are sought, and in which layouts."""

    _fields_ = (
        ("primes", POINTER(Expansion)),
        ("layouts", POINTER(Limbs)),
        ("prime_count", c_uint32),
        ("layout_count", c_uint32),
    )


class Multiple(ctypes.Structure):
    """C's `struct multiple`: where the data most likely holds one."""

    _fields_ = (("start", c_uint64), ("end", c_uint64), ("prime", c_uint32), ("layout", c_uint32))


class ChaChaState(ctypes.Structure):
    """C's `struct chacha_state`: where the data holds one, and its key."""

    _fields_ = (("start", c_uint64), ("key", ctypes.c_uint8 * 32))


def find_all(
    function: Callable[..., int], kind: type[Found], data: bytes, *arguments: object
) -> list[Found]:
    """Return all that one of the searches of numbers.h finds, however much room that takes."""
    found = (kind * FIRST_ROOM)()
    while (count := function(data, len(data), *arguments, found, len(found))) > len(found):
        found = (kind * count)()
    return found[:count]


def address_of(buffer: "bytearray | array[int] | mmap") -> int:
    """Return the address of a buffer, which holds for as long as it lives and keeps its size."""
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


@cache
def library() -> ctypes.CDLL:
    """Load libscan.so, once, and declare the types of its functions."""
    scan = ctypes.CDLL(str(native_file("libscan.so")))
    scan.pudica_index_new.argtypes = (c_void_p, c_void_p, c_void_p, c_uint32)
    scan.pudica_index_new.restype = c_void_p
    scan.pudica_index_free.argtypes = (c_void_p,)
    scan.pudica_index_free.restype = None
    scan.pudica_search.argtypes = (c_void_p, POINTER(Search))
    scan.pudica_search.restype = c_int64
    scan.pudica_matches_free.argtypes = (POINTER(Match),)
    scan.pudica_matches_free.restype = None
    block = (c_char_p, c_uint64, c_uint64, c_uint64)
    scan.pudica_find_schedules.argtypes = (*block, c_char_p, c_int32, POINTER(Schedule), c_uint64)
    scan.pudica_find_divisors.argtypes = (*block, POINTER(Modulus), POINTER(Divisor), c_uint64)
    scan.pudica_find_schedules.restype = scan.pudica_find_divisors.restype = c_uint64
    data = (c_char_p, c_uint64)
    scan.pudica_random_share.argtypes = data
    for function, rest in (
        (scan.pudica_find_multiples, [POINTER(Multiples), POINTER(Multiple)]),
        (scan.pudica_find_digits, [c_uint64, c_uint64, POINTER(Stretch)]),
        (scan.pudica_find_chacha_states, [POINTER(ChaChaState)]),
    ):
        function.argtypes, function.restype = (*data, *rest, c_uint64), c_uint64
    return scan
