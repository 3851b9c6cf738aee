"""Prepares the search for a user's keys, and for all that follows from them alone."""

from collections.abc import Iterator, Sequence

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from pudica.validators.capture import Gap
from pudica.validators.derived import rsa
from pudica.validators.encodings.chacha import is_chacha_key
from pudica.validators.keys.user_keys import UserKey
from pudica.validators.keys.weights import is_searchable
from pudica.validators.search.blocks import CostlyDetector, Detector
from pudica.validators.search.chacha import ChaChaDetector
from pudica.validators.search.multiples import SMALLEST_PRIME_BITS, MultipleDetector, Prime
from pudica.validators.search.regular import RegularKeyDetector
from pudica.validators.search.scanner import Scanner


def owned_keys(key: UserKey) -> Iterator[tuple[PrivateKeyTypes, str]]:
    """Yield each private key of a file, with the name that its findings get."""
    for number, private in enumerate(key.private, 1):
        yield private, f"{key.name} #{number}" if key.private[1:] else key.name


def fields_taken(keys: Sequence[UserKey]) -> dict[str, object]:
    """Return the names of the fields that are searched for in each file, as a case's details."""
    fields = {key.name: key.fields for key in keys if key.fields}
    return {"fields": fields} if fields else {}


def scanner_for(
    keys: Sequence[UserKey], detectors: Sequence[Detector] = (), share: float = 1
) -> Scanner:
    """Return a scanner for the keys, which may use this `share` of the budget of false alarms."""
    secrets = [secret for key in keys for secret in key.secrets]
    gaps = [reason for key in keys for reason in key.gaps]
    if regular := [each for each in secrets if not is_searchable(each.value)]:
        detectors = [*detectors, RegularKeyDetector(regular)]
    costly: list[CostlyDetector] = []
    if cipher_keys := [each for each in secrets if is_chacha_key(each) and not each.lean]:
        costly.append(ChaChaDetector(cipher_keys))
    primes = []
    for private, owner in (each for key in keys for each in owned_keys(key)):
        if isinstance(private, RSAPrivateKey):
            numbers = private.private_numbers()
            secrets += rsa.of_key(numbers, owner)
            if min(numbers.p, numbers.q).bit_length() < SMALLEST_PRIME_BITS:
                gaps.append(f"multiples of the primes of {owner}, which are too small")
                continue
            primes.append(Prime("p", numbers.p, numbers.q, owner))
            primes.append(Prime("q", numbers.q, numbers.p, owner))
    if primes:
        costly.append(MultipleDetector(primes))
    scanner = Scanner(secrets, detectors, costly, share)
    scanner.gaps = [*map(Gap, gaps)]
    return scanner
