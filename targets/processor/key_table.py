"""The XOM key table (XOMOS 4.2, 5.1 and 5.2). The other designs keep their keys in it too."""

from dataclasses import dataclass, field

from pudica.targets.processor.abi import ViolationError
from pudica.targets.processor.ciphers import LineCipher


@dataclass(eq=False)
class Compartment:
    """An entry of the compartment key table. Its slot is the tag of its lines in the cache."""

    slot: int
    key: bytes = field(repr=False)
    cipher: LineCipher  # under that key
    ephemeral: LineCipher  # under a key of the processor's choosing, for this entry alone
    page_versions: dict[int, int] = field(default_factory=dict)
    has_lost_a_write: bool = False  # then RAM has an older line, which would still be authentic


@dataclass(eq=False)
class RegisterKey:
    """An entry of the register key table. Its index is the tag of its registers."""

    index: int
    compartment: Compartment
    register_key: bytes = field(repr=False)
    save_area: int  # the virtual address at which a processor may hide its registers
    saved_digest: bytes | None = None  # of what it has hidden there, until that is resumed


class KeyTable:
    """Both tables, of a few entries each. Entry 0 stands for the null compartment."""

    def __init__(self, size: int) -> None:
        self.numbers = range(1, size + 1)
        self.compartments: dict[int, Compartment] = {}
        self.threads: dict[int, RegisterKey] = {}

    def add_compartment(self, new: Compartment) -> Compartment:
        """Fill an empty slot, and return its entry. A slot that has the same key is shared."""
        if new.slot not in self.numbers:
            raise ViolationError("the key table has no such slot")
        entry = self.compartments.setdefault(new.slot, new)
        if entry.key != new.key:
            raise ViolationError("the slot belongs to another compartment")
        return entry

    def free_index(self) -> int:
        """Return an index that no register key has."""
        for index in self.numbers:
            if index not in self.threads:
                return index
        raise ViolationError("the table of register keys is full")

    def thread(self, index: int) -> RegisterKey:
        if index not in self.threads:
            raise ViolationError("no register key has that index")
        return self.threads[index]

    def is_in_use(self, slot: int) -> bool:
        """Whether a register key points to the slot."""
        return any(thread.compartment.slot == slot for thread in self.threads.values())

    def remove_compartment(self, slot: int) -> Compartment:
        """Empty a slot, once no register key points to it."""
        if self.is_in_use(slot):
            raise ViolationError("a register key still points to the compartment")
        if slot not in self.compartments:
            raise ViolationError("the slot is empty")
        return self.compartments.pop(slot)
