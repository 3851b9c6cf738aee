"""The registers and their owners, as the system meets them after a trap (XOMOS table 1)."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESOCB3

from pudica.targets.model.cpu import FLAGS, VECTOR, Registers
from pudica.targets.processor.abi import BLOCK, NULL, SAVED, ViolationError
from pudica.targets.processor.key_table import KeyTable

SEALED_SIZE = 2 * BLOCK
_BITS = {"eflags": FLAGS, "mxcsr": 0xFFFF} | dict.fromkeys(VECTOR, (1 << 128) - 1)
_NONCES = {name: number.to_bytes(12, "little") for number, name in enumerate(SAVED)}


def fitted(values: Registers) -> Registers:
    """Return the values without the bits that their registers do not have."""
    return {name: value & _BITS.get(name, (1 << 64) - 1) for name, value in values.items()}


class TaggedRegisters:
    """The system may overwrite any register, but read only those of the null compartment."""

    def __init__(self, table: KeyTable) -> None:
        self._table = table
        self._values, self._tags = dict.fromkeys(SAVED, 0), dict.fromkeys(SAVED, NULL)

    def read(self, name: str) -> int:
        if self._tags[name] != NULL:
            raise ViolationError("the register belongs to a compartment")
        return self._values[name]

    def write(self, name: str, value: int) -> None:
        self._values[name], self._tags[name] = value, NULL

    def xgetid(self, name: str) -> int:
        """Return the register's owner."""
        return self._tags[name]

    def xenc(self, name: str) -> bytes:
        """Return a compartment's register, encrypted and authenticated for this register alone."""
        cipher = AESOCB3(self._table.thread(self._tags[name]).register_key)
        return cipher.encrypt(_NONCES[name], self._values[name].to_bytes(BLOCK, "little"), None)

    def xdec(self, name: str, sealed: bytes, index: int) -> None:
        """Put back what `xenc` gave, while the register key at `index` is still the same."""
        cipher = AESOCB3(self._table.thread(index).register_key)
        try:
            value = cipher.decrypt(_NONCES[name], sealed, None)
        except InvalidTag:
            raise ViolationError("a saved register is not authentic") from None
        self._values[name], self._tags[name] = int.from_bytes(value, "little"), index

    # The rest is for the processor itself.

    def hand_over(self, values: Registers, owner: int) -> None:
        self._values, self._tags = values, dict.fromkeys(SAVED, owner)

    def take_back(self) -> tuple[Registers, dict[str, int]]:
        return self._values.copy(), self._tags.copy()

    def clear(self, owner: int) -> None:
        for name in [name for name, tag in self._tags.items() if tag == owner]:
            self.write(name, 0)
