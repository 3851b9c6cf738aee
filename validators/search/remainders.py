"""The search for numbers that are no part of an RSA key, and give it away all the same.

If x equals a known number v modulo one prime but not modulo the other, gcd(x - v, n) is that prime.
Half of a CRT result is such an x, and so are a faulty signature and any multiple of a prime.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from pudica.validators.encodings.form import swap_within_words
from pudica.validators.encodings.integers import PAIR_LIMB_BITS, PAIR_SLOTS
from pudica.validators.findings import Finding

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateNumbers

_ORDERS: tuple[Literal["little", "big"], ...] = ("little", "big")
_DENSE = re.compile(rb"[^\0](?:\0{0,3}[^\0]){55,}")
# The start of a number in the core's IFMA layout: limbs of 52 bits, in every other word.
_PAIRED = re.compile(rb"(?=(?:(?!\0{4}).{6}[\0-\x0f]\0.{8}){3})", re.DOTALL)
_HEX = re.compile(rb"(?:(?:0x)?[0-9a-fA-F]{2,16}[:, \n]{0,2}){8,}")
_DECIMAL = re.compile(rb"[0-9]{150,1300}")


class Remainders:
    """The search for such numbers, prepared for one key.

    It learns the inputs and results of operations as they are made.
    """

    def __init__(self, key: "RSAPrivateNumbers", owner: str) -> None:
        p, q, self._n, self._owner = key.p, key.q, key.public_numbers.n, owner
        self._size = (max(p, q).bit_length() + 7) // 8
        limbs = -(-8 * self._size // PAIR_LIMB_BITS)
        vectors = -(-limbs // PAIR_SLOTS)
        self._limb_offsets = [64 * (i % vectors) + 16 * (i // vectors) for i in range(limbs)]
        radix = 1 << 8 * self._size
        self._radixes = radix, 1 << PAIR_LIMB_BITS * limbs  # of the scalar back ends, and of IFMA
        self._primes = {"p": p, "q": q}
        # For each prime, from a remainder to the known number and what it is.
        self._known: dict[str, dict[int, tuple[int, str]]] = {"p": {}, "q": {}}
        totient = (p - 1) * (q - 1)
        self._sums = {(p + q) % radix: "p+q", abs(p - q): "p-q", totient: "(p-1)(q-1)"}
        powers = (pow(each, power, self._n) for each in self._radixes for power in (-1, 1, 2))
        for factor in (0, 1, -1, *powers):
            self._learn(factor, "a constant")

    def add_operation(self, given: int, result: int) -> None:
        """Learn an operation's input and result as known numbers, in Montgomery form too."""
        for number, what in ((given, "an input"), (result, "a result")):
            self._learn(number, what)
            for radix in self._radixes:
                self._learn(number * radix, f"{what} in Montgomery form")

    def _learn(self, number: int, what: str) -> None:
        for name, prime in self._primes.items():
            self._known[name].setdefault(number % prime, (number % self._n, what))

    def search(self, data: bytes, step: int = 1) -> Iterator[Finding]:
        """Yield a finding for each number in the data that gives the key away.

        It tries numbers as long as a prime or as n, in binary at every `step` bytes, or as text;
        and each number of a pair, as native/core/pair.h lays them out.
        """
        yield from self._in_binary(data, step, "")
        yield from self._in_pairs(data)
        for match in _HEX.finditer(data):
            digits = re.sub(rb"0x|[:, \n]", b"", match[0]).decode()
            for phase in range(16) if len(digits) >= 2 * self._size else ():
                raw = bytes.fromhex(digits[phase:][: (len(digits) - phase) // 2 * 2])
                limbs = swap_within_words(raw[: len(raw) // 8 * 8], 8)
                for found in (
                    *self._in_binary(raw, 1, "hex, "),
                    *self._in_binary(limbs, 8, "hex, "),
                ):
                    yield self._finding(
                        found.secret, found.encoding, match.start(), len(match[0]), found.part
                    )
        for match in _DECIMAL.finditer(data):
            if meaning := self._meaning(int(match[0])):
                yield self._finding(meaning[0], "decimal", match.start(), len(match[0]), meaning[1])

    def _in_binary(self, data: bytes, step: int, prefix: str) -> Iterator[Finding]:
        for run in _DENSE.finditer(data):
            start, end = max(run.start() - 3, 0), min(run.end() + 3, len(data))
            for size in (self._size, 2 * self._size):
                for at in range(start + -start % step, end - size + 1, step):
                    # Pointers and sizes make up most of memory, and are full of zero bytes.
                    if (window := data[at : at + size]).count(0) > 6 + size // 32:
                        continue
                    for order in _ORDERS:
                        if meaning := self._meaning(int.from_bytes(window, order)):
                            encoding = f"{prefix}{order}-endian"
                            yield self._finding(meaning[0], encoding, at, size, meaning[1])

    def _in_pairs(self, data: bytes) -> Iterator[Finding]:
        size = max(self._limb_offsets) + 8
        for match in _PAIRED.finditer(data):
            window = data[match.start() : match.start() + size]
            limbs = [int.from_bytes(window[at : at + 8], "little") for at in self._limb_offsets]
            if len(window) < size or max(limbs) >> PAIR_LIMB_BITS:
                continue
            number = sum(limb << PAIR_LIMB_BITS * place for place, limb in enumerate(limbs))
            if meaning := self._meaning(number):
                encoding = "interleaved 52-bit limbs"
                yield self._finding(meaning[0], encoding, match.start(), size, meaning[1])

    def _meaning(self, number: int) -> tuple[str, str] | None:
        if number in self._sums:
            return "key", f"{self._sums[number]}, which gives away both primes"
        for name, prime in self._primes.items():
            known = self._known[name].get(number % prime)
            if known and known[0] != number % self._n:
                what = f"{known[1]} modulo {name}" if known[0] else f"a multiple of {name}"
                return name, f"{what}, which gives away {name}"
        return None

    def _finding(self, secret: str, encoding: str, offset: int, size: int, part: str) -> Finding:
        return Finding(secret, encoding, offset, size, part=part, key=self._owner)
