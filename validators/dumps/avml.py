"""AVML's compressed images. Offsets are physical addresses.

Each block is a header, a Snappy stream and that stream's length. volatility3's layer for them
needs to seek, checks no CRC and reads a block into memory whole, so cramjam decodes the frames.
"""

import struct
from collections.abc import Iterator

import cramjam

from pudica.validators.capture import Capture, Chunk
from pudica.validators.dumps.raw import ONLY_ZEROS
from pudica.validators.dumps.reader import ByteReader
from pudica.validators.dumps.source import DamageError, Source, is_zeros, numbered
from pudica.validators.places import Place

HEADER = struct.Struct("<8sQQ8x")  # signature, first address, last address
SIGNATURE = b"AVML\2\0\0\0"
STREAM_START = b"\xff\6\0\0sNaPpY"
FRAME_SIZE, MAX_FRAME = 1 << 16, 1 << 17  # of its content, and as it is stored
MAX_ADDRESS = 1 << 56
BROKEN = "the AVML image is cut or corrupt"


class AvmlImage(Capture):
    """An AVML image as a capture. AVML leaves out blocks of zeros, which are no gap."""

    def __init__(self, name: str, source: Source) -> None:
        super().__init__(name, "AVML")
        self._source, self._reader = source, ByteReader(source)
        self._end = 0  # of what has been yielded
        self._addressed: int | None = None  # from where on offsets are no addresses

    def chunks(self) -> Iterator[Chunk]:
        is_blank = True
        try:
            while self._reader.peek(1):
                for chunk in self._block():
                    self._end = chunk.offset + len(chunk.data)
                    is_blank = is_blank and is_zeros(chunk.data)
                    yield chunk
        except DamageError as error:
            self._lose_addresses(str(error))
            yield from numbered(self._reader.rest(), self._end + 1)
        self.damage = self._source.damage or self.damage or (ONLY_ZEROS if is_blank else "")

    def _lose_addresses(self, damage: str) -> None:
        self.damage = damage
        if self._addressed is None:
            self._addressed = self._end

    def _block(self) -> Iterator[Chunk]:
        signature, first, last = HEADER.unpack(self._reader.peek(HEADER.size).ljust(HEADER.size))
        if signature != SIGNATURE or not first <= last < MAX_ADDRESS:
            raise DamageError(BROKEN)
        self._reader.read(HEADER.size)
        if first < self._end:
            self._lose_addresses("the blocks of the AVML image are out of order")
        yield from numbered(self._frames(last - first + 1), max(first, self._end))

    def _frames(self, missing: int) -> Iterator[bytes]:
        stored = 0
        while missing > 0:
            size = 4 + int.from_bytes(self._reader.peek(4)[1:], "little")
            if size > MAX_FRAME or len(frame := self._reader.peek(size)) < size:
                raise DamageError(BROKEN)
            try:
                data = bytes(cramjam.snappy.decompress(STREAM_START + frame))
            except cramjam.DecompressionError:
                if size <= 8:
                    raise DamageError(BROKEN) from None
                # Its literals still show, and the frames after it keep their addresses.
                length = min(missing, FRAME_SIZE)
                self.damage, data = BROKEN, frame[8:][:length].ljust(length, b"\0")
            stored += len(self._reader.read(size))
            missing -= len(data)
            yield data
        if missing or self._reader.peek(8) != struct.pack("<Q", stored):
            self.damage = BROKEN
        self._reader.read(8)

    def place(self, offset: int) -> Place:
        if self._addressed is not None and offset >= self._addressed:
            return Place("the damaged part of the image")
        return Place.physical(offset)
