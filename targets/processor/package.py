"""The vendor's part: a program with its keys, encrypted for one processor (XOMOS 4.1)."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from pudica.targets.keys.keyfile import keyring_records
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.processor.abi import PAGE
from pudica.targets.processor.designs import Design
from pudica.targets.replica.program import LoadedProgram

OAEP = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None)
PRIVATE_SECTIONS = (".text", ".rodata", ".data", ".bss")
KEYS_OFFSET = 16  # in struct pudica_keyring, after the count


@dataclass(frozen=True)
class Package:
    """All that the operating system gets of a program. The pages go by their virtual addresses."""

    ticket: bytes  # the compartment's key, which only the one processor can decrypt
    private: Mapping[int, bytes] = field(repr=False)
    open: Mapping[int, bytes] = field(repr=False)


def pages_of(program: LoadedProgram, image: bytes, *sections: str) -> dict[int, bytes]:
    """Return the pages of an image of the program on which these sections lie."""
    return {
        page: image[page - program.base :][:PAGE].ljust(PAGE, b"\0")
        for section in program.sections
        if section.name in sections
        for page in range(section.address & -PAGE, section.address + section.size, PAGE)
    }


def private_pages(program: LoadedProgram, keys: LabKeys) -> dict[int, bytes]:
    """Return the plaintext of the compartment, with the master key and the wrapped keys in it."""
    image = program.image.copy()
    count = len(keys.private).to_bytes(KEYS_OFFSET, "little")
    secrets = {"master_key": keys.unlocked.master, "keyring": count + keyring_records(keys.file)}
    for symbol, data in secrets.items():
        at = program.address_of(symbol) - program.base
        image[at : at + len(data)] = data
    return pages_of(program, bytes(image), *PRIVATE_SECTIONS)


def make_package(
    program: LoadedProgram, plain: Mapping[int, bytes], design: Design, processor: rsa.RSAPublicKey
) -> Package:
    """Encrypt the compartment's pages under a new key, and that key for the processor."""
    key = os.urandom(16)
    if design.memory.encrypts:
        cipher = design.memory.cipher(key)
        plain = {page: cipher.seal_page(data, page) for page, data in plain.items()}
    outside = pages_of(program, bytes(program.image), ".open_text", ".open_data")
    return Package(
        processor.encrypt(key + program.address_of("saved_state").to_bytes(8), OAEP), plain, outside
    )
