"""Reads a wallet's recovery phrase (BIP39), and works out what a wallet makes of it."""

import hashlib
import hmac
import re
import struct
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING

from pudica.validators.keys.secret import Kind, Secret

if TYPE_CHECKING:
    from mnemonic import Mnemonic

_LENGTHS = (24, 21, 18, 15, 12)
_MAX_WORDS = 200  # more are prose, or a word list
_BITS_IN_A_WORD = 11


@dataclass(frozen=True)
class RecoveryPhrase:
    """The words of a phrase, in the standard's normal form."""

    words: list[str] = field(repr=False)
    language: str


@cache
def _lists() -> dict[str, tuple["Mnemonic", dict[str, int]]]:
    from mnemonic import Mnemonic

    # English first, as a hundred of its words are French too.
    languages = sorted(Mnemonic.list_languages(), key=lambda name: (name != "english", name))
    lists = {}
    for language in languages:
        words = [unicodedata.normalize("NFKD", word) for word in Mnemonic(language).wordlist]
        lists[language] = (Mnemonic(language, words), {word: n for n, word in enumerate(words)})
    return lists


def words_of(text: str) -> list[str]:
    """Return the words of a text, without numbering and punctuation."""
    return re.findall(r"[^\s\d!-/:-@[-`{-~]+", unicodedata.normalize("NFKD", text).lower())


def find_phrases(text: str) -> list[RecoveryPhrase]:
    """Return the phrases in a text, whatever its case, numbering and line breaks."""
    if not min(_LENGTHS) <= len(re.split(r"[\s,;]+", text)) <= 3 * _MAX_WORDS:
        return []
    words = words_of(text)
    if not min(_LENGTHS) <= len(words) <= _MAX_WORDS:
        return []
    for language, (checker, numbers) in _lists().items():
        runs = [list(run) for known, run in groupby(words, numbers.__contains__) if known]
        found = [phrase for run in runs for phrase in _phrases_in(run, checker)]
        if found:
            return [RecoveryPhrase(phrase, language) for phrase in found]
    return []


def _phrases_in(run: list[str], checker: "Mnemonic") -> list[list[str]]:
    """Return the stretches with a right checksum: a title's words can be in the list too."""
    if len(run) in _LENGTHS and checker.check(" ".join(run)):
        return [run]
    stretches = (run[at : at + size] for size in _LENGTHS for at in range(len(run) - size + 1))
    valid = [stretch for stretch in stretches if checker.check(" ".join(stretch))]
    # Wallets make a seed of a phrase with a wrong checksum all the same.
    return [run, *valid] if len(run) in _LENGTHS else valid


def as_text(text: str, title: str) -> Secret:
    """Return one spelling of a phrase. A few of its words in a row are no finding."""
    value = text.encode()
    worth = _BITS_IN_A_WORD * len(words_of(text)) / (8 * len(value))
    if len(value) > 1.5 * len(text):
        # In other scripts most bits are those of any text, which then passes for a damaged copy.
        worth = 8 / len(value)
    return Secret("key", Kind.TEXT, value, title, worth=min(worth, 0.2))


def phrase_secrets(phrase: RecoveryPhrase, title: str) -> Iterator[Secret]:
    """Yield the phrase, its entropy and word numbers, and its seed without a passphrase."""
    checker, numbers = _lists()[phrase.language]
    text = " ".join(phrase.words)
    for spelling in (text, checker.delimiter.join(phrase.words)):
        yield as_text(spelling, title)
        yield as_text(unicodedata.normalize("NFC", spelling), title)
    if checker.check(text):
        yield Secret("key", Kind.BYTES, bytes(checker.to_entropy(text)), f"the entropy of {title}")
    packed = struct.pack(f"<{len(phrase.words)}H", *(numbers[word] for word in phrase.words))
    if len(set(phrase.words)) > len(phrase.words) // 2:
        yield Secret("key", Kind.BYTES, packed, f"the word numbers of {title}", worth=0.5)
    yield from seed_secrets(phrase, [""], title)


def seed_secrets(
    phrase: RecoveryPhrase, passphrases: Sequence[str], title: str
) -> Iterator[Secret]:
    """Yield the seed and the BIP32 master key that the phrase gives with each passphrase."""
    for passphrase in passphrases:
        seed = _lists()[phrase.language][0].to_seed(" ".join(phrase.words), passphrase)
        master = hmac.digest(b"Bitcoin seed", seed, hashlib.sha512)[:32]
        yield Secret("key", Kind.BYTES, seed, f"the BIP39 seed of {title}")
        yield Secret("key", Kind.NUMBER, master.lstrip(b"\0"), f"the BIP32 master key of {title}")
