"""What each design does to a compartment's line as it leaves the chip, and as it comes back."""

from pudica.targets.processor.abi import LINE, LINES, PAGE, ViolationError
from pudica.targets.processor.bus import MemoryBus
from pudica.targets.processor.ciphers import MAC_SIZE, PAGE_MACS, LineCipher
from pudica.targets.processor.freshness import CounterTree
from pudica.targets.processor.key_table import Compartment

MACS = 1 << 32  # where in RAM they lie: XOMOS's xhash segment, an eighth of the rest


def _mac_address(physical: int) -> int:
    return MACS + physical // LINE * MAC_SIZE


class PlainMemory:
    """No protection. The other memories change what they do differently."""

    cipher: type[LineCipher] = LineCipher
    encrypts = False
    may_drop_writes = True  # the system can empty the cache without writing it back

    def __init__(self, bus: MemoryBus, boot_key: bytes) -> None:
        self._bus = bus

    def load(self, owner: Compartment, address: int, physical: int) -> bytes:
        """Return the plaintext of the line at this virtual address, or raise ViolationError."""
        return self._bus.read(physical, LINE)

    def store(self, owner: Compartment, address: int, physical: int, plain: bytes) -> None:
        self._bus.write(physical, plain)

    def page_out(self, owner: Compartment, page: int, frame: int) -> bytes:
        """Return a page in the form in which the system keeps it on disk."""
        return self._bus.read(frame, PAGE)

    def page_in(self, owner: Compartment, page: int, frame: int, stored: bytes) -> None:
        """Put a page from `page_out`, or from a program's package, into any frame."""
        self._bus.write(frame, stored)


class XomMemory(PlainMemory):
    """Encryption and a MAC, both bound to the virtual address, and no freshness (XOMOS 4.1)."""

    encrypts = True

    def load(self, owner: Compartment, address: int, physical: int) -> bytes:
        sealed = self._bus.read(physical, LINE)
        owner.cipher.verify(self._bus.read(_mac_address(physical), MAC_SIZE), sealed, address)
        return owner.cipher.decrypt(sealed, address)

    def store(self, owner: Compartment, address: int, physical: int, plain: bytes) -> None:
        sealed = owner.cipher.encrypt(plain, address)
        self._bus.write(physical, sealed)
        self._bus.write(_mac_address(physical), owner.cipher.mac(sealed, address))

    # Paging takes no key: it only copies, and the MACs go along (5.4).
    def page_out(self, owner: Compartment, page: int, frame: int) -> bytes:
        return self._bus.read(frame, PAGE) + self._bus.read(_mac_address(frame), PAGE_MACS)

    def page_in(self, owner: Compartment, page: int, frame: int, stored: bytes) -> None:
        self._bus.write(frame, stored[:PAGE])
        self._bus.write(_mac_address(frame), stored[PAGE:])


class SevMemory(PlainMemory):
    """Encryption by the physical address under a key for each guest, and nothing else.

    A page can only move through the processor, which encrypts it anew.
    """

    encrypts = True

    def load(self, owner: Compartment, address: int, physical: int) -> bytes:
        return owner.ephemeral.decrypt(self._bus.read(physical, LINE), physical)

    def store(self, owner: Compartment, address: int, physical: int, plain: bytes) -> None:
        self._bus.write(physical, owner.ephemeral.encrypt(plain, physical))

    def page_out(self, owner: Compartment, page: int, frame: int) -> bytes:
        return owner.cipher.seal_page(self._load_page(owner, page, frame), page)

    def page_in(self, owner: Compartment, page: int, frame: int, stored: bytes) -> None:
        self._store_page(owner, page, frame, owner.cipher.open_page(stored, page))

    def _load_page(self, owner: Compartment, page: int, frame: int) -> bytes:
        return b"".join(self.load(owner, page + at, frame + at) for at in LINES)

    def _store_page(self, owner: Compartment, page: int, frame: int, plain: bytes) -> None:
        for at in LINES:
            self.store(owner, page + at, frame + at, plain[at : at + LINE])


class SgxMemory(SevMemory):
    """Encryption and a MAC under a version that each write raises, and a tree over the versions.

    The chip also records which page each frame holds, as SGX's EPCM does, and the version of each
    page that is on disk, as its version arrays do.
    """

    tree: type[CounterTree] = CounterTree
    may_drop_writes = False

    def __init__(self, bus: MemoryBus, boot_key: bytes) -> None:
        super().__init__(bus, boot_key)
        self._cipher = self.cipher(boot_key)
        self._versions = self.tree(bus, self._cipher)
        self._holders: dict[int, tuple[Compartment, int]] = {}

    def load(self, owner: Compartment, address: int, physical: int) -> bytes:
        self._check_holder(owner, address, physical)
        sealed = self._bus.read(physical, LINE)
        mac = self._bus.read(_mac_address(physical), MAC_SIZE)
        version = self._versions.read(physical // LINE)
        self._cipher.verify(mac, sealed, physical, version)
        return self._cipher.decrypt(sealed, physical, version)

    def store(self, owner: Compartment, address: int, physical: int, plain: bytes) -> None:
        self._check_holder(owner, address, physical)
        with self._versions.raised(physical // LINE) as version:
            sealed = self._cipher.encrypt(plain, physical, version)
            self._bus.write(physical, sealed)
            self._bus.write(_mac_address(physical), self._cipher.mac(sealed, physical, version))

    def page_out(self, owner: Compartment, page: int, frame: int) -> bytes:
        plain = self._load_page(owner, page, frame)
        del self._holders[frame]
        owner.page_versions[page] += 1
        return owner.ephemeral.seal_page(plain, page, owner.page_versions[page])

    def page_in(self, owner: Compartment, page: int, frame: int, stored: bytes) -> None:
        if page in owner.page_versions:
            plain = owner.ephemeral.open_page(stored, page, owner.page_versions[page])
        else:
            plain = owner.cipher.open_page(stored, page)
        # So that no stored page can be loaded twice.
        owner.page_versions[page] = owner.page_versions.get(page, 0) + 1
        self._holders[frame] = owner, page
        self._store_page(owner, page, frame, plain)

    def _check_holder(self, owner: Compartment, address: int, physical: int) -> None:
        if self._holders.get(physical & -PAGE) != (owner, address & -PAGE):
            raise ViolationError("the frame holds another page")
