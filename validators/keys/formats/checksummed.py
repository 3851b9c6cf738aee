"""Reads keys that are written as one word with a checksum: Bech32, Bech32m and Base58Check.

These are age identities, Nostr keys, and wallets' extended and WIF keys.
"""

import re

from pudica.validators.keys.secret import Kind, Secret

BECH32 = re.compile(r"([a-z][a-z0-9_-]{0,40})1([02-9ac-hj-np-z]{26,1000})", re.I)
_BASE58 = re.compile(r"[1-9A-HJ-NP-Za-km-z]{51,52}|[a-zA-Z]p(?:rv|ub)[1-9A-HJ-NP-Za-km-z]{107}")
# Recipients, public keys and addresses.
_PUBLIC = re.compile(
    r"age(?:1\w+)?|npub|note|nprofile|nevent|naddr|bc|tb|bcrt|ltc|cosmos\w*|(?:addr|stake)(?:_test)?"
    r"|\w*(?:pub|_x?vk)"
)
_SCALARS = ("nsec",)
_EXTENDED_KEY_SIZE, _WIF_VERSIONS = 78, (0x80, 0xEF)
# The digits of an extended key that its last 32 bytes and its checksum decide.
_KEY_DIGITS = 49


def read_checksummed(word: str, title: str) -> list[Secret] | None:
    """Return the secrets in a word: none if it is public, and None if it has no such form."""
    if found := BECH32.fullmatch(word):
        secrets = _bech32(found[1].lower(), found[2], title)
        if secrets is not None:
            return secrets
    return _base58(word, title) if _BASE58.fullmatch(word) else None


def _bech32(prefix: str, body: str, title: str) -> list[Secret] | None:
    from bech32m import codecs

    # Not the library's decoder, which keeps to the 90 characters of an address.
    digits = bytes(map(codecs.CHARSET.index, body.lower()))
    try:
        codecs.bech32_verify_checksum(prefix, digits)
    except ValueError:
        return None
    if _PUBLIC.fullmatch(prefix):
        return []
    value = bytes(codecs.convertbits(digits[:-6], 5, 8))[: 5 * len(digits[:-6]) // 8]
    decoded = [Secret("key", Kind.BYTES, value, f"{title}, decoded")]
    if prefix in _SCALARS:
        decoded.append(_scalar(value, title))
    # Decoders change the case first.
    spellings = (body, body.lower(), body.upper())
    return [*(Secret("key", Kind.TEXT, each.encode(), title) for each in spellings), *decoded]


def _base58(word: str, title: str) -> list[Secret] | None:
    import base58

    try:
        data = base58.b58decode_check(word)
    except ValueError:
        return None
    if len(data) == _EXTENDED_KEY_SIZE:
        # All before the key is in the extended public key too, whose own key starts with 2 or 3.
        text = Secret("key", Kind.TEXT, word[-_KEY_DIGITS:].encode(), title)
        return [] if data[-33] else [text, _scalar(data[-32:], title)]
    if data[0] in _WIF_VERSIONS:
        return [Secret("key", Kind.TEXT, word.encode(), title), _scalar(data[1:33], title)]
    return None


def _scalar(value: bytes, title: str) -> Secret:
    return Secret("key", Kind.NUMBER, value.lstrip(b"\0"), f"{title}, decoded")
