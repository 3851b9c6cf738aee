"""The processor's cryptography for lines of memory, and the form in which pages travel."""

import hashlib
from hmac import compare_digest

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from pudica.targets.processor.abi import BLOCK, LINE, LINES, PAGE, ViolationError

MAC_SIZE = 16
PAGE_MACS = MAC_SIZE * len(LINES)


def _xor(one: bytes, other: bytes) -> bytes:
    return (int.from_bytes(one) ^ int.from_bytes(other)).to_bytes(LINE)


class LineCipher:
    """AES-XEX on each 16-byte block of a line, and a keyed BLAKE2 as the MAC.

    A block's ciphertext follows from its value, its address and the version. So with a fixed
    version, a value that returns to an address has the ciphertext that it had before.
    """

    def __init__(self, secret: bytes) -> None:
        keys = hashlib.blake2b(secret).digest()
        data, tweak = (Cipher(algorithms.AES(keys[at : at + 16]), modes.ECB()) for at in (0, 16))
        self._encrypt, self._decrypt = data.encryptor().update, data.decryptor().update
        self._tweak = tweak.encryptor().update
        self._mac = hashlib.blake2s(key=keys[32:], digest_size=MAC_SIZE)

    def _masks(self, address: int, version: int) -> bytes:
        blocks = range(version << 64 | address, (version << 64 | address) + LINE, BLOCK)
        return self._tweak(b"".join([each.to_bytes(BLOCK) for each in blocks]))

    def encrypt(self, plain: bytes, address: int, version: int = 0) -> bytes:
        masks = self._masks(address, version)
        return _xor(self._encrypt(_xor(plain, masks)), masks)

    def decrypt(self, sealed: bytes, address: int, version: int = 0) -> bytes:
        masks = self._masks(address, version)
        return _xor(self._decrypt(_xor(sealed, masks)), masks)

    def mac(self, data: bytes, address: int, version: int = 0) -> bytes:
        state = self._mac.copy()
        state.update((version << 64 | address).to_bytes(BLOCK) + data)
        return state.digest()

    def verify(self, mac: bytes, data: bytes, address: int, version: int = 0) -> None:
        """Raise ViolationError unless the MAC is that of the data."""
        if not compare_digest(mac, self.mac(data, address, version)):
            raise ViolationError("a MAC is wrong")

    def seal_page(self, plain: bytes, address: int, version: int = 0) -> bytes:
        """Return the page's lines encrypted for this virtual address, and then their MACs."""
        lines = {at: self.encrypt(plain[at : at + LINE], address + at, version) for at in LINES}
        macs = (self.mac(line, address + at, version) for at, line in lines.items())
        return b"".join([*lines.values(), *macs])

    def open_page(self, sealed: bytes, address: int, version: int = 0) -> bytes:
        """Undo `seal_page`, or raise ViolationError."""
        lines = []
        for number, at in enumerate(LINES):
            line, mac = sealed[at : at + LINE], sealed[PAGE + MAC_SIZE * number :][:MAC_SIZE]
            self.verify(mac, line, address + at, version)
            lines.append(self.decrypt(line, address + at, version))
        return b"".join(lines)
