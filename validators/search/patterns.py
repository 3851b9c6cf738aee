"""The search for known secrets in all their forms, and its threshold."""

import ctypes
import hashlib
import math
import mmap
import weakref
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain, compress
from operator import or_

from pudica.validators.encodings import forms_of
from pudica.validators.encodings.form import Form
from pudica.validators.findings import Exposure, Finding
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.search import engine
from pudica.validators.search.blocks import LISTED_PER_SECRET, Block, Hits, Identity

FALSE_ALARMS_PER_SCAN = 1e-4
# The lab scans thousands of small captures in a run; they share the budget of one large one.
SMALLEST_ASSUMED_SIZE = 1 << 30

Coverage = dict[int, bytes]  # by the number of a form: 1 for each byte that matched, else 0


def required_bits(windows: int, size: float) -> int:
    """Return the bits of evidence that a match needs, among `windows` windows in `size` bytes.

    Chance reaches them, from any window at any offset, within half the budget of false alarms.
    """
    return math.ceil(math.log2(max(windows, 1) * size / (FALSE_ALARMS_PER_SCAN / 2)))


def _flags(form: Form) -> int:
    flags = {
        engine.SPARSE: form.sparse,
        engine.WRAPS: bool(form.name_in_lines),
        engine.ANCHORED: form.anchored,
        engine.THINNED: form.thinned,
        engine.SAMPLED: form.sampled,
    }
    return sum(flag for flag, is_set in flags.items() if is_set)


class PatternIndex:
    """Every form of some secrets, indexed once for any number of searches."""

    def __init__(self, secrets: Sequence[Secret], share: float = 1) -> None:
        """Index the secrets, for a search that may use this `share` of the budget."""
        self.share = share
        self.secrets = list(secrets)
        self.identities: list[Identity] = [(s.name, s.part, s.owner) for s in secrets]
        self.forms: list[tuple[int, Form]] = []  # each with the number of its secret
        self.form_numbers: dict[Identity, list[range]] = defaultdict(list)
        for number, identity in enumerate(self.identities):
            first = len(self.forms)
            self.forms += [(number, form) for form in forms_of(secrets[number])]
            self.form_numbers[identity].append(range(first, len(self.forms)))
        # Line breaks and their indentation stretch a match.
        self.reach = 2 * max(len(form.data) for _, form in self.forms)
        self.patterns = (engine.Pattern * len(self.forms))()
        self.coverage_size = len(self.forms)
        for at, (secret, form) in enumerate(self.forms):
            size = len(form.data)
            self.patterns[at] = engine.Pattern(
                form.data, form.weights, size, secret, _flags(form), self.coverage_size
            )
            self.coverage_size += size
        self.handle = engine.library().pudica_index_new(self.patterns, len(self.patterns))
        if not self.handle:
            raise MemoryError
        weakref.finalize(self, engine.library().pudica_index_free, self.handle)
        self._thresholds: dict[int, ctypes.Array[ctypes.c_int32]] = {}

    def thresholds(self, size_log: int) -> "ctypes.Array[ctypes.c_int32]":
        """Return the bits that each pattern must match in a capture of 2^size_log bytes.

        Plain forms are few, so they need fewer bits.
        """
        if size_log not in self._thresholds:
            windows: Counter[bool] = Counter()
            for _, form in self.forms:
                # An anchored form's matches are those of its unanchored twin.
                windows[form.plain] += 0 if form.anchored else len(form.data)
            bits = [
                required_bits(windows[form.plain], 2.0**size_log / self.share)
                / self.secrets[secret].density
                for secret, form in self.forms
            ]
            self._thresholds[size_log] = (ctypes.c_int32 * len(bits))(*map(math.ceil, bits))
        return self._thresholds[size_log]

    def digest(self) -> bytes:
        """Return a hash of all that decides which matches are found, and what they are called."""
        digest = hashlib.sha256(repr((self.secrets, self.share)).encode())
        for number, form in self.forms:
            digest.update(f"{number} {len(form.data)} {form}".encode() + form.data + form.weights)
        return digest.digest()


class PatternDetector:
    """Searches one capture for an index's forms, and notes which of their bytes were seen."""

    def __init__(self, index: PatternIndex, size: int | None) -> None:
        self._index = index
        self._size = size
        # Only the pages that a match touches take memory.
        self._coverage = mmap.mmap(-1, index.coverage_size, mmap.MAP_PRIVATE)
        self._coverage_address = ctypes.addressof(ctypes.c_char.from_buffer(self._coverage))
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
            self._coverage_address,
            None,
            LISTED_PER_SECRET,
            engine.portable_only(),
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
        number, form = self._index.forms[match.pattern]
        secret = self._index.secrets[number]
        return Finding(
            secret.name,
            form.name_in_lines if match.line_breaks else form.name,
            offset + match.start,
            match.end - match.start,
            part=secret.part,
            key=secret.owner,
            flipped_bits=match.flipped_bits,
        )

    def seen(self) -> Coverage:
        """Return the bytes that have matched so far, of each form that has any."""
        seen, number = {}, -1
        while (number := self._coverage.find(b"\1", number + 1, len(self._index.forms))) >= 0:
            pattern = self._index.patterns[number]
            seen[number] = self._coverage[pattern.first_byte : pattern.first_byte + pattern.size]
        return seen

    def add_seen(self, seen: Coverage) -> None:
        """Take over what another detector with the same index has seen."""
        for number, covered in seen.items():
            first = self._index.patterns[number].first_byte
            place = slice(first, first + len(covered))
            self._coverage[number] = 1
            self._coverage[place] = bytes(map(or_, self._coverage[place], covered))

    def exposure(self, identity: Identity, copies: int) -> Exposure:
        index, fraction, broken = self._index, 0.0, False
        for number in chain.from_iterable(index.form_numbers[identity]):
            if not self._coverage[number]:
                continue
            form, first = index.forms[number][1], index.patterns[number].first_byte
            secret = index.secrets[index.forms[number][0]]
            bits = sum(compress(form.weights, self._coverage[first : first + len(form.data)]))
            # A schedule is longer than its key, and any key's worth of it gives the key.
            total = (
                sum(form.weights) if form.derived else min(sum(form.weights), 8 * len(secret.value))
            )
            share = min(bits / total, 1)
            fraction = max(fraction, share)
            # Coppersmith's method completes a prime from just over half of it.
            factors = secret.kind is Kind.PRIME and not form.derived and share > 0.55
            broken = broken or factors or total - bits <= 16
        return Exposure(*identity, copies, fraction, broken)
