"""Key material to search for."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateNumbers

# Typed text is taken to hold three bits a character.
TEXT_DENSITY = 3 / 8


class Kind(Enum):
    """What a secret is, which decides the forms that it can take in memory."""

    NUMBER = auto()  # big-endian
    PRIME = auto()  # a number that is also used as a modulus
    BYTES = auto()
    TEXT = auto()  # chosen or typed, so far from random


@dataclass(frozen=True)
class Secret:
    """One value to search for, with the names that its findings get."""

    name: str  # as reports have it: p, q, d, dp, dq, qinv, master, session or key
    kind: Kind
    value: bytes = field(repr=False)
    part: str = ""  # what it is, where the name is only "key"
    owner: str = ""  # the key's id or file
    # The share of a fragment's bits that is evidence, where it is less than the kind suggests:
    # words of a list, a constant prefix, small coefficients. A whole copy always counts.
    worth: float | None = None
    lean: bool = False  # one of very many, or very long: sought in its commonest forms only
    other_prime: bytes = field(default=b"", repr=False)  # in p, q: some code interleaves the two

    @property
    def density(self) -> float:
        """The share of a fragment's bits that counts as evidence."""
        return self.worth or (TEXT_DENSITY if self.kind is Kind.TEXT else 1)

    @property
    def number(self) -> int:
        """The value as a big-endian number."""
        return int.from_bytes(self.value)

    @property
    def title(self) -> str:
        """What to call it in a message: its part, or else its name."""
        return self.part or self.name


def number_bytes(number: int) -> bytes:
    """Return a number as big-endian bytes, without leading zeros."""
    return number.to_bytes((number.bit_length() + 7) // 8)


def montgomery_bits(modulus: int, limb_bits: int = 64) -> int:
    """Return the power of two that Montgomery's form multiplies by, for limbs of this size."""
    return -(-modulus.bit_length() // limb_bits) * limb_bits


def rsa_secrets(key: "RSAPrivateNumbers", owner: str = "") -> list[Secret]:
    """Return the six private numbers of an RSA key: p, q, d, dp, dq and qinv."""
    primes = {"p": key.p, "q": key.q}
    others = {"d": key.d, "dp": key.dmp1, "dq": key.dmq1, "qinv": key.iqmp}
    paired = {"p": number_bytes(key.q)}
    return [
        Secret(name, kind, number_bytes(number), owner=owner, other_prime=paired.get(name, b""))
        for kind, numbers in ((Kind.PRIME, primes), (Kind.NUMBER, others))
        for name, number in numbers.items()
    ]
