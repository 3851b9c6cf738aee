"""The search for known secrets in all their forms, and its threshold."""

import ctypes
import hashlib
import math
import mmap
import weakref
from array import array
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain, compress
from operator import attrgetter, or_
from typing import Any, NamedTuple

from pudica.validators.common.native import portable_only
from pudica.validators.encodings import forms_of
from pudica.validators.errors import InputError
from pudica.validators.findings import Exposure, Finding
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.search import engine
from pudica.validators.search.blocks import LISTED_PER_SECRET, Block, Hits, Identity

FALSE_ALARMS_PER_SCAN = 1e-4
# The lab scans thousands of small captures in a run; they share the budget of one large one.
SMALLEST_ASSUMED_SIZE = 1 << 30
MAX_FORM_BYTES = 1 << 30  # of all secrets together: the index has 32 bits for a place among them
# Text in the shortest lines, each as far indented as a match allows, has the evidence within this.
LEAST_REACH = 2048

Coverage = dict[int, bytes]  # by the number of a form: 1 for each byte that matched, else 0


def required_bits(windows: int, size: float) -> int:
    """Return the bits of evidence that a match needs, among `windows` windows in `size` bytes.

    Chance reaches them, from any window at any offset, within half the budget of false alarms.
    """
    return math.ceil(math.log2(max(windows, 1) * size / (FALSE_ALARMS_PER_SCAN / 2)))


class Traits(NamedTuple):
    """A form without its bytes. Many forms have the same, and share it."""

    name: str
    plain: bool
    sparse: bool
    name_in_lines: str
    anchored: bool
    thinned: bool
    derived: bool
    sampled: bool


_traits_of = attrgetter(*Traits._fields)


def _flags(form: Traits) -> int:
    return (
        engine.SPARSE * form.sparse
        | engine.WRAPS * bool(form.name_in_lines)
        | engine.ANCHORED * form.anchored
        | engine.THINNED * form.thinned
        | engine.SAMPLED * form.sampled
    )


class Entry(NamedTuple):
    """C's `struct pattern_entry`: where an index keeps a form."""

    start: int
    weights: int
    size: int
    secret: int
    flags: int


_ENTRY = len(Entry._fields)


class PatternIndex:
    """Every form of some secrets, indexed once for any number of searches.

    A form is known by its number. An RSA key has a thousand, so they are kept in flat arrays.
    """

    def __init__(self, secrets: Sequence[Secret], share: float = 1) -> None:
        """Index the secrets, for a search that may use this `share` of the budget."""
        self.secrets, self.share = list(secrets), share
        self.identities: list[Identity] = [(s.name, s.part, s.owner) for s in secrets]
        self.traits: list[Traits] = []
        self.form_numbers: dict[Identity, list[range]] = defaultdict(list)
        self._bytes, self._weights = bytearray(engine.PADDING), bytearray(engine.PADDING)
        self._entries = array("I")
        self._add_forms()
        self.size = len(self._bytes)
        self._bytes += bytes(engine.PADDING)
        self._weights += bytes(engine.PADDING)
        # Line breaks and their indentation stretch a match.
        self.reach = max(2 * max(self._column("size")), LEAST_REACH)
        buffers: list[bytearray | array[int]] = [self._bytes, self._weights, self._entries]
        self.handle = engine.library().pudica_index_new(
            *map(engine.address_of, buffers), len(self.traits)
        )
        if not self.handle:
            raise MemoryError
        # At exit, a thread may still be searching.
        weakref.finalize(self, engine.library().pudica_index_free, self.handle).atexit = False
        self._thresholds: dict[int, ctypes.Array[ctypes.c_int32]] = {}

    def _add_forms(self) -> None:
        known_traits: dict[tuple[Any, ...], tuple[Traits, int]] = {}
        known_weights: dict[bytes, int] = {}
        for number, identity in enumerate(self.identities):
            first = len(self.traits)
            for form in forms_of(self.secrets[number]):
                if (fields := _traits_of(form)) not in known_traits:
                    known_traits[fields] = Traits(*fields), _flags(Traits(*fields))
                traits, flags = known_traits[fields]
                weights = known_weights.setdefault(bytes(form.weights), len(self._weights))
                if weights == len(self._weights):
                    self._weights += form.weights
                self.traits.append(traits)
                self._entries.extend((len(self._bytes), weights, len(form.data), number, flags))
                self._bytes += form.data
            self.form_numbers[identity].append(range(first, len(self.traits)))
            if len(self._bytes) > MAX_FORM_BYTES:
                raise InputError("the keys are too many for one search: give them in several runs")

    def _column(self, name: str) -> Sequence[int]:
        return self._entries[Entry._fields.index(name) :: _ENTRY]

    def entry(self, number: int) -> Entry:
        """Return where a form lies, and whose it is."""
        return Entry(*self._entries[_ENTRY * number : _ENTRY * (number + 1)])

    def weights(self, number: int) -> bytearray:
        """Return the secret bits in each byte of a form."""
        entry = self.entry(number)
        return self._weights[entry.weights : entry.weights + entry.size]

    def thresholds(self, size_log: int) -> "ctypes.Array[ctypes.c_int32]":
        """Return the bits that each pattern must match in a capture of 2^size_log bytes.

        Plain forms are few, so they need fewer bits.
        """
        if size_log not in self._thresholds:
            windows = {False: 0, True: 0}
            for form, length in zip(self.traits, self._column("size"), strict=True):
                # An anchored form's matches are those of its unanchored twin.
                windows[form.plain] += 0 if form.anchored else length
            size = 2.0**size_log / self.share
            least = {plain: required_bits(count, size) for plain, count in windows.items()}
            densities = [secret.density for secret in self.secrets]
            pairs = zip(self.traits, self._column("secret"), strict=True)
            bits = [math.ceil(least[form.plain] / densities[secret]) for form, secret in pairs]
            self._thresholds[size_log] = (ctypes.c_int32 * len(bits))(*bits)
        return self._thresholds[size_log]

    def digest(self) -> bytes:
        """Return a hash of all that decides which matches are found, and what they are called."""
        digest = hashlib.sha256(repr((self.secrets, self.share, self.traits)).encode())
        for buffer in (self._bytes, self._weights, self._entries):
            digest.update(buffer)
        return digest.digest()


class PatternDetector:
    """Searches one capture for an index's forms, and notes which of their bytes were seen."""

    may_use_avx512 = True  # otherwise AVX2 at most, which finds the same

    def __init__(self, index: PatternIndex, size: int | None) -> None:
        self._index = index
        self._size = size
        # Only the pages that a match touches take memory.
        self._coverage = mmap.mmap(-1, len(index.traits) + index.size, mmap.MAP_PRIVATE)
        self.reach = index.reach

    def _size_log(self, position: int) -> int:
        if self._size is not None:
            return (max(self._size, SMALLEST_ASSUMED_SIZE) - 1).bit_length()
        # A stream may go on for ever. Tightening with the square keeps the sum within budget.
        return (2 * max(SMALLEST_ASSUMED_SIZE, position**2 // SMALLEST_ASSUMED_SIZE)).bit_length()

    def search(self, block: Block) -> Hits:
        index = self._index
        counts = (ctypes.c_uint64 * len(index.secrets))()
        search = engine.Search(
            block.data,
            len(block.data),
            block.own_start,
            block.own_end,
            index.thresholds(self._size_log(block.offset + len(block.data))),
            counts,
            engine.address_of(self._coverage),
            None,
            LISTED_PER_SECRET,
            portable_only(),
            self.may_use_avx512,
        )
        written = engine.library().pudica_search(index.handle, search)
        if written < 0:
            raise MemoryError
        if not written:
            return Hits()
        matches = (engine.Match * written)()
        ctypes.memmove(matches, search.matches, ctypes.sizeof(matches))
        engine.library().pudica_matches_free(search.matches)
        hits = Hits(map(partial(self._finding, block.offset), matches))
        for identity, count in compress(zip(index.identities, counts, strict=True), counts):
            hits.counts[identity] += count
        return hits

    def _finding(self, offset: int, match: engine.Match) -> Finding:
        form = self._index.traits[match.pattern]
        secret = self._index.secrets[self._index.entry(match.pattern).secret]
        return Finding(
            secret.name,
            form.name_in_lines if match.line_breaks else form.name,
            offset + match.start,
            match.end - match.start,
            part=secret.part,
            key=secret.owner,
            flipped_bits=match.flipped_bits,
        )

    def _place(self, number: int) -> slice:
        """Return where the coverage has a pattern's bytes."""
        entry = self._index.entry(number)
        start = len(self._index.traits) + entry.start
        return slice(start, start + entry.size)

    def seen(self) -> Coverage:
        """Return the bytes that have matched so far, of each form that has any."""
        seen, number = {}, -1
        while (number := self._coverage.find(b"\1", number + 1, len(self._index.traits))) >= 0:
            seen[number] = self._coverage[self._place(number)]
        return seen

    def add_seen(self, seen: Coverage) -> None:
        """Take over what another detector with the same index has seen."""
        for number, covered in seen.items():
            place = self._place(number)
            self._coverage[number] = 1
            self._coverage[place] = bytes(map(or_, self._coverage[place], covered))

    def exposure(self, identity: Identity, copies: int) -> Exposure:
        index, fraction, broken = self._index, 0.0, False
        for number in chain.from_iterable(index.form_numbers[identity]):
            if not self._coverage[number]:
                continue
            form = index.traits[number]
            secret, weights = index.secrets[index.entry(number).secret], index.weights(number)
            bits = sum(compress(weights, self._coverage[self._place(number)]))
            # A schedule is longer than its key, and any key's worth of it gives the key.
            total = sum(weights) if form.derived else min(sum(weights), 8 * len(secret.value))
            share = min(bits / total, 1)
            fraction = max(fraction, share)
            # Coppersmith's method completes a prime from just over half of it.
            factors = secret.kind is Kind.PRIME and not form.derived and share > 0.55
            broken = broken or factors or total - bits <= 16
        return Exposure(*identity, copies, fraction, broken)
