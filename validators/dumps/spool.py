"""Copies a stream into a nameless private file, for formats that cannot be read front to back."""

import struct
from collections.abc import Iterator
from typing import IO

from pudica.validators.dumps.source import Source

FLATTENED = b"makedumpfile\0"
FLAT_HEADER_SIZE = 4096
RECORD = struct.Struct(">qq")  # offset, size; -1 for both at the end
MAX_OFFSET = 1 << 43


def spool(source: Source, file: IO[bytes]) -> str:
    """Copy the source into the file, and return the damage, if any."""
    for offset, data in source.chunks():
        file.seek(offset)
        file.write(data)
    file.flush()
    return source.damage


class _SpoolReader:
    def __init__(self, source: Source) -> None:
        self._pieces, self._held = source.dense(), memoryview(b"")

    def take(self, size: int) -> Iterator[memoryview]:
        """Yield pieces of `size` bytes in all, or of less only at the end."""
        while size and (held := self._held or memoryview(next(self._pieces, b""))):
            piece, self._held = held[:size], held[size:]
            size -= len(piece)
            yield piece


def unflatten(source: Source, file: IO[bytes]) -> str:
    """Replay the writes that `makedumpfile -F` recorded, and return the damage, if any."""
    reader = _SpoolReader(source)
    list(reader.take(FLAT_HEADER_SIZE))
    damage = "the flattened dump is cut or corrupt"
    while len(record := b"".join(reader.take(RECORD.size))) == RECORD.size:
        offset, size = RECORD.unpack(record)
        if (offset, size) == (-1, -1):
            damage = "data follows the flattened dump" if list(reader.take(1)) else ""
        if not (0 <= offset < MAX_OFFSET and 0 <= size < MAX_OFFSET):
            break
        file.seek(offset)
        for piece in reader.take(size):
            file.write(piece)
    file.flush()
    file.seek(0)
    return source.damage or damage
