"""The search for numbers whose greatest common divisor with an RSA modulus is one of its primes."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from pudica.validators.findings import Exposure, Finding
from pudica.validators.search import engine
from pudica.validators.search.blocks import Block, Hits, Identity

SMALLEST_PRIME_BITS = 505  # a shorter number need not hold a whole chunk that looks random
LONGEST_BITS = engine.EXPANSION_BITS // 3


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


class Prime:
    """One prime of an RSA key, prepared for the search."""

    def __init__(self, name: str, value: int, other: int, owner: str) -> None:
        self.name, self.owner, self._value, self._other = name, owner, value, other
        self.least_bits = value.bit_length()
        self.most_bits = min(2 * (value * other).bit_length() + 256, LONGEST_BITS)
        self.digits = range(self.least_bits // 4, self.most_bits // 3 + 2)  # in hex to decimal
        # Any factor will do that leaves no long run of zeros in the expansion.
        factor = pow(3, 2 * self.least_bits, value)
        expansion = (factor << engine.EXPANSION_BITS + 120) // value
        self.expansion = expansion.to_bytes(engine.EXPANSION_BITS // 8 + 16, "little")

    def is_given_away_by(self, number: int) -> bool:
        """Whether the number is a multiple of this prime alone. The prime itself is a pattern."""
        return number % self._value == 0 and number % self._other != 0 and number != self._value


class MultipleDetector:
    """Finds multiples of one prime of a key but not of the other, up to twice as long as n."""

    def __init__(self, primes: Sequence[Prime]) -> None:
        self._primes, self.searches = list(primes), len(primes)
        self._least_digits = min(prime.digits[0] for prime in primes)
        self.reach = max(prime.digits[-1] for prime in primes)
        sought = [
            engine.Expansion(each.expansion, each.least_bits, each.most_bits) for each in primes
        ]
        self._wanted = engine.Multiples(
            (engine.Expansion * len(primes))(*sought),
            (engine.Limbs * len(LAYOUTS))(*(engine.Limbs(*layout[1:]) for layout in LAYOUTS)),
            len(primes),
            len(LAYOUTS),
        )

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._primes,)

    def search(self, block: Block) -> Hits:
        findings = dict.fromkeys(
            Finding(
                prime.name,
                form,
                block.offset + start,
                end - start,
                part=f"a multiple of {prime.name}",
                key=prime.owner,
            )
            for prime, form, start, end in self._multiples(block.data)
            if block.own_start <= start < block.own_end
        )
        return Hits.of(sorted(findings, key=lambda finding: (finding.offset, finding.encoding)))

    def _multiples(self, data: bytes) -> Iterator[tuple[Prime, str, int, int]]:
        library = engine.library()
        for each in engine.find_all(
            library.pudica_find_multiples, engine.Multiple, data, self._wanted
        ):
            prime, layout = self._primes[each.prime], LAYOUTS[each.layout]
            if prime.is_given_away_by(layout.number(data[each.start : each.end])):
                yield prime, layout.name, each.start, each.end
        lengths = (self._least_digits, self.reach)
        for run in engine.find_all(library.pudica_find_digits, engine.Stretch, data, *lengths):
            digits = data[run.start : run.end]
            readings = {"hex": int(digits, 16)}
            # Python refuses to read numbers of more than 4,300 digits.
            if digits.isdigit() and len(digits) <= 4300:
                readings["decimal"] = int(digits)
            for (form, number), prime in product(readings.items(), self._primes):
                if len(digits) in prime.digits and prime.is_given_away_by(number):
                    yield prime, form, run.start, run.end

    def exposure(self, identity: Identity, copies: int) -> Exposure:
        return Exposure(*identity, copies, 1.0, broken=True)
