"""makedumpfile's compressed format, which QEMU writes too. Offsets are physical addresses.

The layout is that of makedumpfile's diskdump_mod.h. It is read here rather than by drgn because a
verdict needs what drgn does not tell: which pages were filtered, and whether the file is cut.
"""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product
from typing import NamedTuple

from pudica.validators.capture import CHUNK_SIZE, Capture, Chunk, Gap
from pudica.validators.dumps.compression import zstd_decompressor
from pudica.validators.dumps.elf_format import parse_notes
from pudica.validators.dumps.raw import ONLY_ZEROS
from pudica.validators.dumps.registers import RegisterNotes
from pudica.validators.dumps.sharing import ALONE, Share
from pudica.validators.dumps.source import DamageError, Source, is_zeros, numbered
from pudica.validators.errors import InputError
from pudica.validators.places import Place

# For each word size, without the byte order:
# - the header's version, status, page size, blocks of sub-header, and blocks of both bitmaps;
# - the sub-header's dump level, and whether the dump is split.
HEADERS = {32: ("8xi400xIIII", "4xii"), 64: ("8xi412xIIII", "8xii")}
HEADER_SIZE = 440
NOTES = struct.Struct("<48xQQ")  # their offset and size, in a 64-bit sub-header
DESCRIPTOR, DESCRIPTOR_SIZE = "QII8x", 24  # offset, size, compression
ZLIB, LZO, SNAPPY, INCOMPLETE, ZSTD = 1, 2, 4, 8, 0x20
BITMAP_PIECE, MAX_NOTES, MAX_GAPS = 4096, 16 << 20, 1000
MAX_CPU_NOTES = 50_000


class _Header(NamedTuple):
    bits: int
    version: int
    status: int
    page_size: int
    sub_blocks: int
    bitmap_blocks: int
    level: int
    is_split: bool


def _decompress(data: bytes, method: int, size: int) -> bytes:
    if method == ZLIB:
        return zlib.decompressobj().decompress(data, size + 1)
    if method == LZO:
        from lzallright import LZOCompressor

        return bytes(LZOCompressor.decompress(data, size))
    if method == SNAPPY:
        import cramjam

        page = bytearray(size)
        return bytes(page[: cramjam.snappy.decompress_raw_into(data, page)])
    if method == ZSTD:
        return bytes(zstd_decompressor().decompress(data, size + 1))
    return data if method == 0 else b""


def _runs(bits: int) -> Iterator[tuple[int, int]]:
    return (run.span() for run in re.finditer("1+", f"{bits:b}"[::-1]))


class CompressedKdump(Capture):
    """A compressed kdump file as a capture: the pages at their addresses, and then the notes."""

    def __init__(self, name: str, source: Source, share: Share = ALONE) -> None:
        super().__init__(name, "compressed kdump", damage=source.damage)
        assert source.fd is not None
        self._fd, self._order, self._share = source.fd, "<", share
        self._notes_start: int | None = None
        self._registers = RegisterNotes([])
        self._last_page: tuple[bytes, bytes] = (b"", b"")
        with suppress(DamageError):  # `chunks` meets it again
            if self._header().is_split:
                raise InputError(f"{name} is part of a split dump: use makedumpfile --reassemble")

    def _read(self, offset: int, size: int) -> bytes:
        self._share.expect_tables(size)
        data = os.pread(self._fd, size, offset) if offset < 1 << 62 else b""
        if len(data) < size:
            raise DamageError("the kdump file is cut")
        return data

    def chunks(self) -> Iterator[Chunk]:
        try:
            yield from self._everything()
        except DamageError as error:
            self.damage = str(error)

    def _header(self) -> _Header:
        """Read the header in the word size and byte order in which it makes sense."""
        data = self._read(0, HEADER_SIZE)
        for (bits, (main, sub)), order in product(HEADERS.items(), "<>"):
            version, status, page_size, sub_blocks, bitmaps = struct.unpack_from(order + main, data)
            if page_size in (4096, 8192, 16384, 65536) and sub_blocks:
                self._order = order
                level, split = struct.unpack_from(order + sub, self._read(page_size, 16))
                is_split = bool(split) and version >= 2
                return _Header(
                    bits, version, status, page_size, sub_blocks, bitmaps, level, is_split
                )
        raise DamageError("the kdump header is corrupt")

    def _everything(self) -> Iterator[Chunk]:
        header = self._header()
        if header.status & INCOMPLETE:
            self.damage = "makedumpfile marked the dump as incomplete"
        page_size, is_blank = header.page_size, True
        bitmaps = (1 + header.sub_blocks) * page_size
        bitmap_size = header.bitmap_blocks * page_size // 2
        for chunk in self._pages(bitmaps, bitmap_size, page_size, header.level):
            is_blank = is_blank and is_zeros(chunk.data)
            yield chunk
        if is_blank:
            self.damage = self.damage or ONLY_ZEROS
        if header.version >= 4:
            self._notes_start = (8 * bitmap_size + 1) * page_size
            yield from numbered([self._notes(header, self._notes_start)], self._notes_start)

    def _notes(self, header: _Header, start: int) -> bytes:
        if (header.bits, self._order) != (64, "<"):
            # Machines pad the sub-header differently, but all have the notes in its blocks.
            size = header.sub_blocks * header.page_size
            return self._read(header.page_size, min(size, MAX_NOTES))
        offset, size = NOTES.unpack(self._read(header.page_size, NOTES.size))
        notes = self._read(offset, min(size, MAX_NOTES))
        self._registers = RegisterNotes([*islice(parse_notes(notes, start), MAX_CPU_NOTES)], "CPU")
        return notes

    def _pages(self, bitmaps: int, bitmap_size: int, page_size: int, level: int) -> Iterator[Chunk]:
        """Yield the dumped pages, and note the filtered ones as gaps.

        The first bitmap marks the pages of RAM, and the second those that were dumped.
        """
        descriptor, batch = bitmaps + 2 * bitmap_size, CHUNK_SIZE // page_size
        if not self._read(descriptor, DESCRIPTOR_SIZE).strip(b"\0"):
            raise DamageError("the kdump file holds no pages")
        for at in range(0, bitmap_size, BITMAP_PIECE):
            size = min(BITMAP_PIECE, bitmap_size - at)
            ram = int.from_bytes(self._read(bitmaps + at, size), "little")
            dumped = int.from_bytes(self._read(bitmaps + bitmap_size + at, size), "little")
            for first, end in _runs(ram & ~dumped):
                self._note_gap((8 * at + first) * page_size, (end - first) * page_size, level)
            for first, end in _runs(dumped):
                for start in range(first, end, batch):
                    table = self._read(descriptor, min(batch, end - start) * DESCRIPTOR_SIZE)
                    descriptor += len(table)
                    pages = [
                        self._page(table[row : row + DESCRIPTOR_SIZE], page_size)
                        for row in range(0, len(table), DESCRIPTOR_SIZE)
                    ]
                    yield Chunk((8 * at + start) * page_size, b"".join(pages))

    def _page(self, descriptor: bytes, page_size: int) -> bytes:
        """Return one page. A bad one reads as zeros, so that the good ones are still searched."""
        # All zero pages share one descriptor.
        if descriptor != self._last_page[0]:
            offset, size, method = struct.unpack(self._order + DESCRIPTOR, descriptor)
            try:
                page = _decompress(self._read(offset, min(size, page_size)), method, page_size)
            except ImportError:
                raise
            except Exception:  # each library has errors of its own
                page = b""
            if len(page) != page_size:
                self.damage, page = "the kdump file is cut or corrupt", bytes(page_size)
            self._last_page = (descriptor, page)
        return self._last_page[1]

    def _note_gap(self, address: int, size: int, level: int) -> None:
        reason = f"pages that makedumpfile filtered (dump level {level})"
        if len(self.gaps) < MAX_GAPS:
            self.gaps.append(Gap(reason, address, size))
        else:
            self.gaps[-1] = Gap(reason, None, (self.gaps[-1].size or 0) + size)

    def place(self, offset: int) -> Place:
        if self._notes_start is not None and offset >= self._notes_start:
            return self._registers.place(offset) or Place("the dump's notes")
        return Place.physical(offset)
