"""Copies a stream into a nameless private file, for formats that cannot be read front to back."""

import struct
import tempfile
from contextlib import ExitStack
from typing import IO

from pudica.validators.dumps.reader import ByteReader
from pudica.validators.dumps.source import Source, is_zeros, source_of

FLATTENED = b"makedumpfile\0"
FLAT_HEADER_SIZE = 4096
RECORD = struct.Struct(">qq")  # offset, size; -1 for both at the end
MAX_OFFSET = 1 << 43


def scratch_file(stack: ExitStack) -> IO[bytes]:
    """Return a file that has no name, so that nothing is left of it however Pudica ends."""
    return stack.enter_context(tempfile.TemporaryFile())


def _reopened(file: IO[bytes], damage: str) -> Source:
    file.flush()
    file.seek(0)
    source = source_of(file.fileno())
    source.fd, source.damage = file.fileno(), damage
    return source


def seekable(source: Source, stack: ExitStack) -> Source:
    """Return the source with an `fd`, which is that of a copy unless it is a plain file."""
    if source.fd is not None:
        return source
    file = scratch_file(stack)
    for offset, data in source.chunks():
        file.seek(offset)
        if is_zeros(data):
            file.truncate(offset + len(data))
        else:
            file.write(data)
    return _reopened(file, source.damage)


def unflatten(source: Source, stack: ExitStack) -> Source:
    """Replay the writes that `makedumpfile -F` recorded, and return the file that they make."""
    reader, file = ByteReader(source), scratch_file(stack)
    reader.read(FLAT_HEADER_SIZE)
    damage = "the flattened dump is cut or corrupt"
    while len(record := reader.read(RECORD.size)) == RECORD.size:
        offset, size = RECORD.unpack(record)
        if (offset, size) == (-1, -1):
            damage = "data follows the flattened dump" if reader.peek(1) else ""
        if not (0 <= offset < MAX_OFFSET and 0 <= size < MAX_OFFSET):
            break
        file.seek(offset)
        for piece in reader.take(size):
            file.write(piece)
    return _reopened(file, source.damage or damage)
