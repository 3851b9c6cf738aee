"""The cycles of accesses to a large private region, on one design of the processor.

The whole model would take hours to encrypt hundreds of MiB. This runs its cache on addresses alone,
pages as its pager does, and charges what its memory was seen to do for one line and one page.
"""

from collections import OrderedDict
from typing import NamedTuple

from pudica.targets.processor.abi import LINE, LINES, PAGE
from pudica.targets.processor.bus import MemoryBus
from pudica.targets.processor.cache import TagCache
from pudica.targets.processor.ciphers import LineCipher
from pudica.targets.processor.costs import Costs
from pudica.targets.processor.designs import Design
from pudica.targets.processor.frames import frame_instructions
from pudica.targets.processor.key_table import Compartment
from pudica.targets.processor.memories import PlainMemory


class Ciphering(NamedTuple):
    """How many lines a memory encrypts or decrypts."""

    fill: int
    write_back: int
    swap: int  # one page out, and one in


def ciphering_of(memory: type[PlainMemory]) -> Ciphering:
    """Run the memory on one page, and count."""
    lines = []

    class CountingCipher(LineCipher):
        def encrypt(self, plain: bytes, address: int, version: int = 0) -> bytes:
            lines.append(address)
            return super().encrypt(plain, address, version)

        def decrypt(self, sealed: bytes, address: int, version: int = 0) -> bytes:
            lines.append(address)
            return super().decrypt(sealed, address, version)

    counting: PlainMemory = type("Counting", (memory,), {"cipher": CountingCipher})(
        MemoryBus(), b"boot"
    )
    owner = Compartment(1, b"own", CountingCipher(b"own"), CountingCipher(b"ephemeral"))
    stored = owner.cipher.seal_page(bytes(PAGE), PAGE) if memory.encrypts else bytes(PAGE)
    counting.page_in(owner, PAGE, PAGE, stored)
    counts = []
    for work in (
        lambda: counting.load(owner, PAGE, PAGE),
        lambda: counting.store(owner, PAGE, PAGE, bytes(LINE)),
        lambda: counting.page_in(owner, PAGE, PAGE, counting.page_out(owner, PAGE, PAGE)),
    ):
        lines.clear()
        work()
        counts.append(len(lines))
    return Ciphering(*counts)


class PrivateRegion:
    """A region whose pages have all been used once, in order."""

    def __init__(self, design: Design, size: int) -> None:
        self.swaps = 0
        self._design, pages = design, -(-size // PAGE)
        self._cache, self._ciphering = (
            TagCache(design.cache_size, pages),
            ciphering_of(design.memory),
        )
        self._resident = OrderedDict.fromkeys(
            range(pages)[-design.private_frames :]
        )  # oldest first
        for page in self._resident:
            self._cache.map(page)

    def access(self, offset: int, writes: bool) -> None:
        """Read or write the line at this offset, after paging it in if need be."""
        if (page := offset // PAGE) not in self._resident:
            self._cache.unmap(self._resident.popitem(last=False)[0])
            self._cache.map(page)
            self._resident[page] = None
            self.swaps += 1
        self._cache.use(offset, writes)

    def costs(self) -> Costs:
        """Return the counts so far, without the program's instructions."""
        memory, state = self._design.memory, self._cache.state
        fills, write_backs = state.fills, state.write_backs
        each = self._ciphering
        return Costs(
            kernel_instructions=self.swaps * frame_instructions(memory.encrypts),
            l1_misses=state.l1_misses,
            # A swap reads every line of both pages.
            l2_misses=fills + self.swaps * 2 * len(LINES),
            ciphered_lines=fills * each.fill
            + write_backs * each.write_back
            + self.swaps * each.swap,
        )
