"""Reads the messages and logs of the hook in native/frees/frees.c."""

import struct
from collections.abc import Iterator
from enum import IntEnum

from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.pagemap import PAGE
from pudica.validators.capture import MemoryCapture
from pudica.validators.places import Place, Region, Usage

LIBRARY, SYMBOL, MAGIC = "libfrees.so", "pudica_frees", 0x7075646963616672
LOGS, LOG_SIZE = 8, 256 << 10
_LOG = struct.Struct("<QQ8x")  # bytes used, and bytes already taken
_RECORD = struct.Struct("<QII")  # address, size and fate
_FATES = ("freed", "moved by realloc", "cut off by realloc")
LOGGED = Place("heap block, as it was freed or moved", Region.HEAP, usage=Usage.FREED)


class HookMessage(IntEnum):
    """What the hook asks of the lab."""

    LOG_IS_FULL = 0
    READ_BLOCK = 1
    FILL_PLANTED = 2


def block_place(size: int, fate: int) -> Place:
    """Return the place of a block's bytes."""
    label = f"heap block of {size:,} bytes, as it was {_FATES[fate % len(_FATES)]}"
    return Place(label, Region.HEAP, usage=Usage.FREED)


def logs_of(state: int) -> range:
    """Return the address of each log, from that of the hook's state."""
    return range(state + PAGE, state + PAGE + LOGS * LOG_SIZE, LOG_SIZE)


def take_log(memory: ProcessMemory, log: int, empty_it: bool) -> bytes:
    """Return the records that have not been taken yet.

    Only the thread that holds the log can have it emptied; others may be adding to it.
    """
    if len(header := memory.read(log, _LOG.size)) < _LOG.size:
        raise ProcessLookupError
    used, taken = (min(count, LOG_SIZE - _LOG.size) for count in _LOG.unpack(header))
    records = memory.read(log + _LOG.size + taken, max(used - taken, 0))
    if empty_it:
        memory.write(log, bytes(16))
    elif records:
        memory.write(log + 8, used.to_bytes(8, "little"))
    return records


class FreedCapture(MemoryCapture):
    """Whole logs, and large blocks. Blocks are millions, so a log is parsed only for a finding."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._logs: list[tuple[int, int]] = []

    def note_log(self, size: int) -> None:
        """Note that the last `size` bytes are the records of a log."""
        self._logs.append(((self.size or 0) - size, self.size or 0))

    def _records(self, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        while start + _RECORD.size <= end:
            address, size, fate = _RECORD.unpack_from(self._data, start)
            yield start + _RECORD.size, address, size, fate
            start += _RECORD.size + size

    def place(self, offset: int) -> Place:
        for start, end in self._logs:
            for at, address, size, fate in (
                self._records(start, end) if start <= offset < end else ()
            ):
                if offset < at + size:
                    return block_place(size, fate).at(address + offset - at)
        return super().place(offset)
