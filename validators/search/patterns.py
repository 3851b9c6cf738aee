"""The search for known secrets in all their forms, and its threshold."""

import ctypes
import math
import weakref
from collections import Counter
from collections.abc import Sequence
from itertools import compress

from pudica.validators.encodings import forms_of
from pudica.validators.encodings.form import Form
from pudica.validators.findings import Exposure, Finding
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.search import engine
from pudica.validators.search.blocks import LISTED_PER_SECRET, Block, Hits, Identity

FALSE_ALARMS_PER_SCAN = 1e-4
# The lab scans thousands of small captures in a run; they share the budget of one large one.
SMALLEST_ASSUMED_SIZE = 1 << 30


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
        self._share = share
        self.secrets = list(secrets)
        self.identities: list[Identity] = [(s.name, s.part, s.owner) for s in secrets]
        self.forms = [(i, form) for i, secret in enumerate(secrets) for form in forms_of(secret)]
        self.patterns = (engine.Pattern * len(self.forms))()
        self.size = 0
        for at, (secret, form) in enumerate(self.forms):
            size = len(form.data)
            self.patterns[at] = engine.Pattern(
                form.data, form.weights, size, secret, _flags(form), self.size
            )
            self.size += size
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
                required_bits(windows[form.plain], 2.0**size_log / self._share)
                / self.secrets[secret].density
                for secret, form in self.forms
            ]
            self._thresholds[size_log] = (ctypes.c_int32 * len(bits))(*map(math.ceil, bits))
        return self._thresholds[size_log]


class PatternDetector:
    """Searches one capture for an index's forms, and notes which of their bytes were seen."""

    def __init__(self, index: PatternIndex, size: int | None) -> None:
        self._index = index
        self._size = size
        self._coverage = (ctypes.c_uint8 * index.size)()
        # Line breaks and their indentation stretch a match.
        self.reach = 2 * max(len(form.data) for _, form in index.forms)

    def _size_log(self, position: int) -> int:
        if self._size is not None:
            return (max(self._size, SMALLEST_ASSUMED_SIZE) - 1).bit_length()
        # A stream may go on for ever. Tightening with the square keeps the sum within budget.
        return (2 * max(SMALLEST_ASSUMED_SIZE, position**2 // SMALLEST_ASSUMED_SIZE)).bit_length()

    def search(self, block: Block) -> Hits:
        index = self._index
        counts = (ctypes.c_uint64 * len(index.secrets))()
        matches = (engine.Match * (LISTED_PER_SECRET * len(index.secrets)))()
        search = engine.Search(
            block.data,
            len(block.data),
            block.own_start,
            block.own_end,
            index.thresholds(self._size_log(block.offset + len(block.data))),
            counts,
            self._coverage,
            matches,
            LISTED_PER_SECRET,
            engine.portable_only(),
        )
        written = engine.library().pudica_search(index.handle, search)
        if written < 0:
            raise MemoryError
        hits = Hits(self._finding(block, matches[at]) for at in range(written))
        for identity, count in zip(index.identities, counts, strict=True):
            if count:
                hits.counts[identity] += count
        return hits

    def _finding(self, block: Block, match: engine.Match) -> Finding:
        number, form = self._index.forms[match.pattern]
        secret = self._index.secrets[number]
        return Finding(
            secret.name,
            form.name_in_lines if match.line_breaks else form.name,
            block.offset + match.start,
            match.end - match.start,
            part=secret.part,
            key=secret.owner,
            flipped_bits=match.flipped_bits,
        )

    def exposure(self, identity: Identity, copies: int) -> Exposure:
        coverage = bytes(self._coverage)
        fraction, broken = 0.0, False
        for pattern, (number, form) in zip(self._index.patterns, self._index.forms, strict=True):
            covered = coverage[pattern.first_byte : pattern.first_byte + pattern.size]
            if self._index.identities[number] != identity or not any(covered):
                continue
            secret = self._index.secrets[number]
            bits = sum(compress(form.weights, covered))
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
