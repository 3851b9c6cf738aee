"""A tree of counters in RAM, whose top is on the chip, as in SGX's memory encryption engine.

A node has eight counters, and a MAC under its own counter in the node above. A write raises every
counter on its path, so an older node no longer fits its parent, and no parent fits the top.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pudica.targets.processor.bus import MemoryBus
from pudica.targets.processor.ciphers import MAC_SIZE, LineCipher

ARITY, LEVELS = 8, 4
NODES, LEVEL_SPACING, NODE_SPACING = 1 << 33, 1 << 30, 128
_COUNTERS = struct.Struct(f"<{ARITY}Q")


class _Node(NamedTuple):
    address: int
    counters: list[int]
    on_path: int  # which of them


class CounterTree:
    """The version of each line of RAM. A line that was never written has version 0."""

    def __init__(self, bus: MemoryBus, cipher: LineCipher) -> None:
        self._bus, self._cipher = bus, cipher
        self._top: Counter[int] = Counter()

    def read(self, line: int) -> int:
        """Return the line's version, or raise ViolationError."""
        leaf = self._path(line)[-1]
        return leaf.counters[leaf.on_path]

    @contextmanager
    def raised(self, line: int) -> Iterator[int]:
        """Yield the line's next version, and then write the tree for it."""
        path = self._path(line)
        for node in path:
            node.counters[node.on_path] += 1
        self._top[line // ARITY**LEVELS] += 1
        versions = [self._top[line // ARITY**LEVELS], *(n.counters[n.on_path] for n in path)]
        yield versions.pop()
        for node in reversed(path):
            counters = _COUNTERS.pack(*node.counters)
            mac = self._cipher.mac(counters, node.address, versions.pop())
            self._bus.write(node.address, counters + mac)

    def _path(self, line: int) -> list[_Node]:
        """Return the nodes above a line, from the top down, each checked against the one before."""
        version, path = self._top[line // ARITY**LEVELS], []
        for level in reversed(range(LEVELS)):
            number, on_path = divmod(line // ARITY**level, ARITY)
            address = NODES + level * LEVEL_SPACING + number * NODE_SPACING
            counters = self._fetch(address, version) if version else bytes(_COUNTERS.size)
            path.append(node := _Node(address, list(_COUNTERS.unpack(counters)), on_path))
            version = node.counters[on_path]
        return path

    def _fetch(self, address: int, version: int) -> bytes:
        node = self._bus.read(address, _COUNTERS.size + MAC_SIZE)
        self._check(node[-MAC_SIZE:], node[:-MAC_SIZE], address, version)
        return node[:-MAC_SIZE]

    def _check(self, mac: bytes, counters: bytes, address: int, version: int) -> None:
        self._cipher.verify(mac, counters, address, version)
