"""The ctypes face of native/scan."""

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from functools import cache

from pudica.validators.common.native import native_file

SPARSE, WRAPS, ANCHORED, THINNED, SAMPLED = 1, 2, 4, 8, 16
MAX_PRIME_LIMBS, EXPANSION_BITS = 128, 64 * 8192


class Pattern(ctypes.Structure):
    """C's `struct pattern`: one form of a secret, as the index takes it."""

    _fields_ = (
        ("bytes", c_char_p),
        ("weights", c_char_p),
        ("size", c_uint32),
        ("secret", c_uint32),
        ("flags", c_uint32),
        ("first_byte", c_uint32),
    )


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


class Multiples(ctypes.Structure):
    """C's `struct multiples`: a prime, and how its multiples may be written."""

    _fields_ = (
        ("expansion", c_char_p),
        ("least_bits", c_uint32),
        ("most_bits", c_uint32),
        ("limb_bits", c_uint32),
        ("limb_size", c_uint32),
        ("most_significant_first", c_uint32),
    )


def portable_only() -> bool:
    """Whether PUDICA_PORTABLE=1 keeps the search to its portable code."""
    return os.environ.get("PUDICA_PORTABLE") == "1"


@cache
def library() -> ctypes.CDLL:
    """Load libscan.so, once, and declare the types of its functions."""
    scan = ctypes.CDLL(str(native_file("libscan.so")))
    scan.pudica_index_new.argtypes = (POINTER(Pattern), c_uint32)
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
    data, results = (c_char_p, c_uint64), (POINTER(Stretch), c_uint64)
    scan.pudica_random_share.argtypes = data
    for function, middle in (
        (scan.pudica_find_multiples, [POINTER(Multiples)]),
        (scan.pudica_find_digits, [c_uint64, c_uint64]),
        (scan.pudica_find_chacha_states, [c_char_p]),
    ):
        function.argtypes, function.restype = (*data, *middle, *results), c_uint64
    return scan
