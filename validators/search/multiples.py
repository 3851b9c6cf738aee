"""The search for numbers whose greatest common divisor with an RSA modulus is one of its primes."""

from collections.abc import Iterator
from typing import NamedTuple

from pudica.validators.findings import Exposure, Finding
from pudica.validators.search import engine
from pudica.validators.search.blocks import Block, Hits, Identity

SMALLEST_PRIME_BITS = 505  # a shorter number need not hold a whole chunk that looks random
LONGEST_BITS = engine.EXPANSION_BITS // 12


class _Layout(NamedTuple):
    name: str
    limb_bits: int
    limb_size: int
    most_significant_first: bool = False

    def number(self, data: bytes) -> int:
        if self.limb_size == 1:
            return int.from_bytes(data, "big" if self.most_significant_first else "little")
        starts = range(0, len(data), self.limb_size)
        number = 0
        for at in starts if self.most_significant_first else reversed(starts):
            limb = int.from_bytes(data[at : at + self.limb_size], "little")
            number = (number << self.limb_bits) + limb
        return number


LAYOUTS = (
    _Layout("little-endian", 8, 1),
    _Layout("big-endian", 8, 1, most_significant_first=True),
    _Layout("32-bit words, most significant first", 32, 4, most_significant_first=True),
    *(
        _Layout(f"{bits}-bit limbs in {8 * size}-bit words", bits, size)
        for bits, size in ((26, 4), (28, 4), (30, 4), (52, 8), (60, 8))
    ),
)


class MultipleDetector:
    """Finds multiples of one prime but not of the other, up to twice as long as n."""

    searches = 1

    def __init__(self, name: str, prime: int, other: int, owner: str) -> None:
        self._name, self._prime, self._other, self._owner = name, prime, other, owner
        self._least_bits = prime.bit_length()
        self._most_bits = min(2 * (prime * other).bit_length() + 256, LONGEST_BITS)
        self.reach = self._most_bits // 3 + 1  # in decimal
        # Any factor will do that leaves no long run of zeros in the expansion.
        factor = pow(3, 2 * self._least_bits, prime)
        expansion = (factor << engine.EXPANSION_BITS + 120) // prime
        self._expansion = expansion.to_bytes(engine.EXPANSION_BITS // 8 + 16, "little")

    def search(self, block: Block) -> Hits:
        part = f"a multiple of {self._name}"
        findings = {
            Finding(self._name, form, block.offset + start, end - start, part=part, key=self._owner)
            for form, start, end, number in self._candidates(block.data)
            if block.own_start <= start < block.own_end
            and number % self._prime == 0
            and number % self._other
            and number != self._prime  # the search for patterns names that
        }
        return Hits.of(sorted(findings, key=lambda finding: (finding.offset, finding.encoding)))

    def _candidates(self, data: bytes) -> Iterator[tuple[str, int, int, int]]:
        library, least, most = engine.library(), self._least_bits, self._most_bits
        found = (engine.Stretch * (16 * len(data) // least + 16))()
        for layout in LAYOUTS:
            wanted = engine.Multiples(self._expansion, least, most, *layout[1:])
            count = library.pudica_find_multiples(data, len(data), wanted, found, len(found))
            for each in found[:count]:
                yield layout.name, each.start, each.end, layout.number(data[each.start : each.end])
        count = library.pudica_find_digits(
            data, len(data), least // 4, self.reach, found, len(found)
        )
        for each in found[:count]:
            digits = data[each.start : each.end]
            yield "hex", each.start, each.end, int(digits, 16)
            # Python refuses to read numbers of more than 4,300 digits.
            if digits.isdigit() and len(digits) <= 4300:
                yield "decimal", each.start, each.end, int(digits)

    def exposure(self, identity: Identity, copies: int) -> Exposure:
        return Exposure(*identity, copies, 1.0, broken=True)
