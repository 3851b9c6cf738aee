"""Compressed dumps, and the wrappers that are refused because their bytes would show nothing."""

import bz2
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from pudica.validators.capture import CHUNK_SIZE, Chunk
from pudica.validators.dumps.source import Source
from pudica.validators.errors import InputError

MAX_DICTIONARY = 128 << 20
SIGNATURE_SIZE = 512

_REFUSED = {
    "a tar archive": rb".{257}ustar",
    "a zip archive": rb"PK(?:\x03\x04|\x05\x06|\x07\x08)",
    "a 7-Zip archive": rb"7z\xbc\xaf\x27\x1c",
    "a RAR archive": rb"Rar!\x1a\x07",
    "a cpio archive": rb"07070[127][0-9A-Fa-f]{6}",
    "an ar or cabinet archive": rb"!<arch>\n|MSCF\0\0\0\0",
    "a SquashFS image": rb"hsqs.{24}\x04\0",
    "compressed with lzop": rb"\x89LZO\0",
    "compressed with lzip": rb"LZIP\x01",
    "compressed with compress": rb"\x1f\x9d[\x8c-\x90]",
    "compressed with Snappy": rb"\xff\x06\0\0sNaPpY",
    "compressed in lz4's legacy format": rb"\x02\x21\x4c\x18",
    "a compressed AVML image": rb"AVML\x02\0\0\0|LMVA\x02\0\0\0",
    "an apport report (use apport-unpack)": rb"ProblemType: ",
    "a QEMU snapshot (use dump-guest-memory)": rb"QEVM\0\0\0|QFI\xfb\0\0\0|LibvirtQemud",
    "a Windows hibernation file": rb"(?:hibr|HIBR|wake|WAKE|RSTR).\0\0\0",
    "compressed and then encoded as base64": rb"H4sI[A-Za-z0-9+/]{12}|/Td6WFoA|KLUv/[Q-Za-f]",
    "encrypted": rb"Salted__|age-encryption\.org|LUKS\xba\xbe|-----BEGIN (?:PGP MESSAGE|AGE)",
}


class _Inflater:
    """zlib, with the interface that the other decompressors share."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(wbits=32 + 15)  # gzip or zlib, by the header
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        output = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.needs_input = len(output) < max_length
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        return output


def zstd_decompressor() -> Any:
    """Return a new zstd decompressor, from the standard library or from its backport."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdDecompressor()


def _lz4_decompressor() -> Any:
    import lz4.frame

    return lz4.frame.LZ4FrameDecompressor()


_READABLE: dict[str, tuple[bytes, Callable[[], Any]]] = {
    "gzip": (rb"\x1f\x8b\x08", _Inflater),
    "xz": (rb"\xfd7zXZ\0", lambda: lzma.LZMADecompressor(memlimit=MAX_DICTIONARY)),
    "lzma": (rb"\x5d\0\0..\xff{8}", lambda: lzma.LZMADecompressor(memlimit=MAX_DICTIONARY)),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd_decompressor),
    "lz4": (rb"\x04\x22\x4d\x18", _lz4_decompressor),
    "bzip2": (rb"BZh[1-9](?:1AY&SY|\x17rE8P)", bz2.BZ2Decompressor),
}


def _is_zlib(source: Source) -> bool:
    """Whether the source is a zlib stream.

    Two bytes are too weak a signature, so the stream must also start to decode.
    """
    if source.peek(2) not in (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"):
        return False
    try:
        zlib.decompressobj().decompress(source.peek(4096), CHUNK_SIZE)
    except zlib.error:
        return False
    return True


def unwrap(source: Source, name: str) -> tuple[Source, str] | None:
    """Return the decompressed source and the method's name, or None if it is not compressed.

    A wrapper that cannot be read, such as an archive, raises InputError.
    """
    start = source.peek(SIGNATURE_SIZE)
    for what, signature in _REFUSED.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"{name} is {what}, which Pudica cannot read: unpack it first")
    for method, (signature, make) in _READABLE.items():
        if re.match(signature, start, re.DOTALL):
            return _Decompressed(source, name, method, make), method
    return (_Decompressed(source, name, "zlib", _Inflater), "zlib") if _is_zlib(source) else None


class _Decompressed(Source):
    def __init__(self, inner: Source, name: str, method: str, make: Callable[[], Any]) -> None:
        super().__init__(self._decode(inner, name, method, make))

    def _decode(
        self, inner: Source, name: str, method: str, make: Callable[[], Any]
    ) -> Iterator[Chunk]:
        offset, decoder = 0, None
        for data in inner.dense():
            while data or (decoder and not decoder.needs_input):
                # One stream may follow another, with zeros between them.
                if decoder is None and not (data := data.lstrip(b"\0")):
                    break
                decoder = decoder or make()
                try:
                    output, data = decoder.decompress(data, CHUNK_SIZE), b""
                except Exception as error:  # each library has errors of its own
                    if offset == 0:
                        raise InputError(f"cannot decompress {name} as {method}: {error}") from None
                    self.damage = f"the {method} data is corrupt after {offset:,} bytes"
                    return
                if output:
                    yield Chunk(offset, output)
                    offset += len(output)
                if decoder.eof:
                    data, decoder = decoder.unused_data or b"", None
        self.damage = f"the {method} data is cut" if decoder else inner.damage
