"""Undoes compression as a stream, within one allowance of memory for all layers."""

import bz2
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from pudica.validators.capture import CHUNK_SIZE, Chunk
from pudica.validators.dumps.reader import ByteReader
from pudica.validators.dumps.sharing import ALONE, Share
from pudica.validators.dumps.source import DamageError, Source
from pudica.validators.errors import InputError

MIB = 1 << 20
MAX_DICTIONARY = 128 * MIB
ALL_DICTIONARIES = 140 * MIB  # the largest one, and a usual one around or inside it
_DICTIONARIES = tuple(size * MIB for size in (2, 8, 16, 32, 64, 128))
_INPUT_SIZE = 1 << 18


class _Inflater:
    """zlib, with the interface that the other decompressors share.

    A call that meets corrupt data returns what comes before it, and the next call raises.
    """

    def __init__(self, wbits: int) -> None:
        self._zlib = zlib.decompressobj(wbits)
        self._error: zlib.error | None = None
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        if self._error:
            raise self._error
        before, data = self._zlib.copy(), self._zlib.unconsumed_tail + data
        try:
            output = self._zlib.decompress(data, max_length)
        except zlib.error as error:
            self._error, self.needs_input, saved = error, False, bytearray()
            with suppress(zlib.error):
                for at in range(len(data)):
                    saved += before.decompress(data[at : at + 1])
            return bytes(saved)
        self.needs_input = len(output) < max_length
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        return output


def zstd_decompressor(dictionary: int = MAX_DICTIONARY) -> Any:
    """Return a new zstd decompressor, from the standard library or from its backport."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    limit = {int(zstd.DecompressionParameter.window_log_max): dictionary.bit_length() - 1}
    return zstd.ZstdDecompressor(options=limit)


def _lzma_decompressor(dictionary: int) -> Any:
    return lzma.LZMADecompressor(memlimit=dictionary + MIB)  # with its other tables


def _lz4_decompressor(_: int) -> Any:
    import lz4.frame

    return lz4.frame.LZ4FrameDecompressor()


class _Method(NamedTuple):
    signature: bytes | None
    make: Callable[[int], Any]  # a decompressor that refuses a larger dictionary than this
    memory: tuple[int, ...]  # the sizes that it may need, smallest first


def _inflating(signature: bytes | None, wbits: int) -> _Method:
    return _Method(signature, lambda _: _Inflater(wbits), (MIB,))


_METHODS = {
    "gzip": _inflating(rb"\x1f\x8b\x08", 16 + 15),
    "zlib": _inflating(None, 15),
    "deflate": _inflating(None, -15),
    "xz": _Method(rb"\xfd7zXZ\0", _lzma_decompressor, _DICTIONARIES),
    "lzma": _Method(
        rb"\x5d\0\0..\xff{8}|\x5d\0\0(?!\0\0)..(?!\0{5}).{5}\0{4}",
        _lzma_decompressor,
        _DICTIONARIES,
    ),
    "zstd": _Method(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd_decompressor, _DICTIONARIES),
    "lz4": _Method(rb"\x04\x22\x4d\x18", _lz4_decompressor, (10 * MIB,)),
    "bzip2": _Method(rb"BZh[1-9](?:1AY&SY|\x17rE8P)", lambda _: bz2.BZ2Decompressor(), (4 * MIB,)),
}


def inflates(start: bytes) -> bool:
    """Whether these are the first bytes of a zlib stream, with any window.

    Its header of two bytes is too weak a signature, so the rest must decode too.
    """
    try:
        zlib.decompressobj().decompress(start, 4 * CHUNK_SIZE)
    except zlib.error:
        return False
    return len(start) >= 2


def method_of(source: Source) -> str | None:
    """Return the name of the source's compression, if it has one that can be undone."""
    start = source.peek(4096)
    for name, method in _METHODS.items():
        if method.signature and re.match(method.signature, start, re.DOTALL):
            return name
    return "zlib" if inflates(start) else None


class MemoryAllowance:
    """The memory that the decompressors of one file may hold at the same time."""

    def __init__(self, share: Share = ALONE) -> None:
        self._left, self.share = ALL_DICTIONARIES, share

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Set `size` bytes aside, or raise DamageError."""
        if size > self._left:
            raise DamageError(
                f"its layers need dictionaries of over {ALL_DICTIONARIES // MIB} MiB together: "
                "unpack the outer one first"
            )
        self._left -= size
        try:
            with self.share.dictionary(size):
                yield
        finally:
            self._left += size


def _memory_for(method: _Method, start: bytes) -> int:
    """Return the least memory with which the method accepts a stream's header."""
    for size in method.memory[:-1]:
        with suppress(Exception):  # each library has errors of its own
            method.make(size).decompress(start, 1)
            return size
    return method.memory[-1]


class DecompressedSource(Source):
    """Another source's bytes, decompressed. If not even the first can be, it raises InputError."""

    def __init__(self, inner: Source, name: str, method: str, allowance: MemoryAllowance) -> None:
        self._method, self._allowance, self._offset = method, allowance, 0
        self._decoding = self._decode(inner, name)
        super().__init__(self._decoding)

    def close(self) -> None:
        """Give the dictionary back, if the data was not read to its end."""
        self._decoding.close()

    def _decode(self, inner: Source, name: str) -> Generator[Chunk, None, None]:
        reader, damage = ByteReader(inner), ""
        try:
            # One stream may follow another, with zeros between them.
            while reader.peek(1) and not damage:
                damage = yield from self._stream(reader)
                reader.skip_zeros()
        except DamageError as error:
            if self._offset == 0:
                raise InputError(f"cannot decompress {name} as {self._method}: {error}") from None
            damage = f"the {self._method} data is corrupt after {self._offset:,} bytes: {error}"
        self.damage = inner.damage or damage or self.damage

    def _stream(self, reader: ByteReader) -> Generator[Chunk, None, str]:
        """Yield the content of one stream, and return the damage if it is cut."""
        method = _METHODS[self._method]
        memory = _memory_for(method, reader.peek(64))
        with self._allowance.holding(memory):
            decoder = method.make(memory)
            while not decoder.eof:
                self._allowance.share.check()
                data = reader.read_some(_INPUT_SIZE) if decoder.needs_input else b""
                if decoder.needs_input and not data:
                    return f"the {self._method} data is cut"
                try:
                    output = decoder.decompress(data, CHUNK_SIZE)
                except Exception as error:  # each library has errors of its own
                    raise DamageError(str(error)) from None
                if output:
                    yield Chunk(self._offset, output)
                    self._offset += len(output)
            reader.back(len(decoder.unused_data or b""))
        return ""
