"""The numbers from which, with the public key, an RSA key's primes follow."""

import math

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateNumbers

from pudica.validators.derived.value import derived_secrets
from pudica.validators.keys.secret import Secret, montgomery_bits


def of_key(key: RSAPrivateNumbers, owner: str) -> list[Secret]:
    """Return what follows from the key alone."""
    p, q = key.p, key.q
    # The upper half of φ(n) is that of n, which is public.
    lower_half = (1 << (p + q).bit_length() // 8 * 8) - 1
    from_both = [
        ("p+q", p + q),
        ("p-q", abs(p - q)),
        ("(p+q)/2", (p + q) // 2),
        ("φ(n)", (p - 1) * (q - 1) & lower_half),
        ("λ(n)", math.lcm(p - 1, q - 1) & lower_half),
    ]
    return [
        *derived_secrets("p", owner, [*from_both, ("(p-1)/2", p // 2)]),
        *derived_secrets("q", owner, [("(q-1)/2", q // 2)]),
    ]


def of_operation(key: RSAPrivateNumbers, owner: str, result: int, what: str) -> list[Secret]:
    """Return the working values of the unblinded private operation that gave `result`.

    Each is a known number modulo one prime, or the quotient that Garner's formula finds.
    """
    public = key.public_numbers
    known = {what: result, f"the input of {what}": pow(result, public.e, public.n)}
    secrets = []
    for name, prime, other in (("p", key.p, key.q), ("q", key.q, key.p)):
        numbers = []
        # A number below the prime is its own remainder.
        for title, number in (each for each in known.items() if each[1] > prime):
            numbers.append((f"{title} mod {name}", number % prime))
            numbers += [
                (f"{title} mod {name}, in Montgomery form", (number << bits) % prime)
                for bits in (montgomery_bits(prime), montgomery_bits(prime, 52))
            ]
        if result > other:
            numbers.append(
                (f"the difference of the halves of {what}", (result - result % other) % prime)
            )
        numbers.append((f"{what} divided by {name}", result // prime))
        secrets += derived_secrets(name, owner, numbers)
    return secrets
