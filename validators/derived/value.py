"""A number that follows from a key."""

from dataclasses import dataclass

from pudica.validators.keys.secret import Kind, Secret, number_bytes
from pudica.validators.keys.weights import weights_of

# A smaller one, such as the difference of two close primes, could be anybody's.
LEAST_BITS = 128


@dataclass(frozen=True)
class DerivedSecret(Secret):
    """A number that gives a key away. Programs compute with it, and do not store or use it as one.

    There are many, so each is searched in fewer forms.
    """


def derived_secrets(name: str, owner: str, numbers: list[tuple[str, int]]) -> list[Secret]:
    """Return a secret for each distinct number, with its words as the part."""
    parts = {number_bytes(number): part for part, number in reversed(numbers)}
    return [
        DerivedSecret(name, Kind.NUMBER, value, part, owner)
        for value, part in reversed(parts.items())
        if sum(weights_of(value)) >= LEAST_BITS
    ]
