"""A key in ChaCha20's first state. Scalar code holds the key's own bytes there."""

from collections.abc import Iterator

from pudica.validators.encodings.form import Form
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.keys.weights import weights_of


def is_chacha_key(secret: Secret) -> bool:
    """Whether the secret has the kind and the length of a ChaCha20 key."""
    return secret.kind in (Kind.BYTES, Kind.TEXT) and len(secret.value) == 32


def _words(data: bytes) -> list[bytes]:
    return [data[at : at + 4] for at in range(0, len(data), 4)]


def spread_states(secret: Secret) -> Iterator[Form]:
    """Yield the key's words as vector code repeats each in all lanes, and as wide integers."""
    if not is_chacha_key(secret):
        return
    words, weights = _words(secret.value), _words(weights_of(secret.value))
    for lanes in (4, 8, 16):
        # A repeat is no more evidence.
        once = b"".join(each.ljust(4 * lanes, b"\0") for each in weights)
        yield Form(f"ChaCha20 state in {lanes} lanes", b"".join(w * lanes for w in words), once)
    yield Form("ChaCha20 state in 64-bit words", bytes(4).join(words), bytes(4).join(weights))
