"""Checks that what a target declares as ciphertext is that. The comparison skips it."""

from collections.abc import Iterator
from operator import xor

from cryptography.hazmat.primitives.ciphers.aead import AESOCB3

from pudica.validators.findings import Finding, Problem
from pudica.validators.traces.recording import Commit, Content, Declared, Recording, WordChange

BLOCK = 16


class CiphertextAudit:
    """Follows one target through its operations, as a nonce must not repeat in any of them."""

    def __init__(self) -> None:
        self.nonces: set[tuple[bytes, bytes]] = set()  # each with its key

    def check(self, one: Recording, other_master: Recording) -> list[Finding]:
        """Return the first flaw of each kind in what `one` declares as ciphertext.

        `other_master` is the same operation under another master key.
        """
        flaws: dict[str, Finding] = {}
        for commit, other in zip(one.commits, other_master.commits, strict=False):
            for flaw, address in (*self._sealing_flaws(commit), *_block_flaws(commit, other)):
                if flaw not in flaws:
                    place = one.place_of(WordChange(commit.time, 0, address, 0, 0), None)
                    flaws[flaw] = Finding(
                        "key",
                        "comparison",
                        commit.time,
                        BLOCK,
                        part=flaw,
                        capture=one.title,
                        problem=Problem.CIPHERTEXT,
                    ).at(place)
        return list(flaws.values())

    def _sealing_flaws(self, commit: Commit) -> Iterator[tuple[str, int]]:
        """Yield the flaws seen by repeating each encryption with another implementation.

        Declared ciphertext may change to nothing but the output of those.
        """
        if commit.sealing is None:
            return
        sealed: dict[int, bytes] = {}
        tags = set(commit.sealing.other_tags)
        for seal in commit.seals:
            if seal.key != commit.sealing.key:
                yield "a sealing key is not the one that the master key gives", seal.destination
            if (seal.key, seal.nonce) in self.nonces:
                yield "a nonce is used twice under one key", seal.destination
            self.nonces.add((seal.key, seal.nonce))
            expected = AESOCB3(seal.key).encrypt(seal.nonce, seal.plain, None)
            for at in range(0, len(seal.plain), BLOCK):
                sealed[seal.destination + at] = expected[at : at + BLOCK]
            tags.add(bytes(map(xor, expected[-BLOCK:], seal.associated)))
        for declared, address, block in _fresh_blocks(commit):
            if not (
                block in tags if declared.content is Content.TAG else block == sealed.get(address)
            ):
                yield "declared ciphertext is not the output of the cipher", address


def _fresh_blocks(commit: Commit) -> Iterator[tuple[Declared, int, bytes]]:
    for declared, (before, after) in commit.ciphertexts.items():
        for at in range(0, declared.size, BLOCK) if before != after else ():
            if (block := after[at : at + BLOCK]) != before[at : at + BLOCK]:
                yield declared, (declared.address or 0) + at, block


def _block_flaws(commit: Commit, other: Commit) -> Iterator[tuple[str, int]]:
    """Yield the flaws that another master key shows, with no knowledge of the cipher."""
    for declared, address, _ in _fresh_blocks(commit):
        at = address - (declared.address or 0)
        (old, new), (other_old, other_new) = (
            [int.from_bytes(image[at : at + BLOCK]) for image in each.ciphertexts[declared]]
            for each in (commit, other)
        )
        if new == other_new:
            yield "declared ciphertext does not change with the master key", address
        elif old ^ new == other_old ^ other_new:
            yield "a keystream is used twice", address
