"""makedumpfile's compressed format, which QEMU writes too. Offsets are physical addresses.

The layout is that of makedumpfile's diskdump_mod.h. It is read here rather than by drgn because a
verdict needs what drgn does not tell: which pages were filtered, and whether the file is cut.
"""

import os
import re
import struct
import zlib
from collections.abc import Iterator

from pudica.validators.capture import CHUNK_SIZE, Capture, Chunk, Gap
from pudica.validators.dumps.compression import zstd_decompressor
from pudica.validators.dumps.elf_format import parse_notes
from pudica.validators.dumps.registers import RegisterNotes
from pudica.validators.errors import InputError
from pudica.validators.places import Place

SIGNATURES = (b"KDUMP   ", b"DISKDUMP")
# version, status, page size, blocks of sub-header, blocks of both bitmaps
HEADER = struct.Struct("<8xi412xIIII")
SUB_HEADER = struct.Struct("<8xii32xQQ")  # dump level, split, offset and size of the notes
DESCRIPTOR = struct.Struct("<QII8x")  # offset, size, compression
ZLIB, LZO, SNAPPY, INCOMPLETE, ZSTD = 1, 2, 4, 8, 0x20
BITMAP_PIECE, MAX_NOTES, MAX_GAPS = 4096, 16 << 20, 1000


class _DamageError(Exception):
    pass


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

    def __init__(self, name: str, fd: int, damage: str = "") -> None:
        super().__init__(name, "compressed kdump", damage=damage)
        self._fd = fd
        self._notes_start: int | None = None
        self._registers = RegisterNotes([])
        self._last_page: tuple[bytes, bytes] = (b"", b"")

    def _read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._fd, size, offset) if offset < 1 << 62 else b""
        if len(data) < size:
            raise _DamageError("the kdump file is cut")
        return data

    def chunks(self) -> Iterator[Chunk]:
        try:
            yield from self._everything()
        except _DamageError as error:
            self.damage = str(error)

    def _everything(self) -> Iterator[Chunk]:
        version, status, page_size, sub_blocks, bitmap_blocks = HEADER.unpack(
            self._read(0, HEADER.size)
        )
        if page_size not in (4096, 16384, 65536):
            raise _DamageError("the kdump header is corrupt, or not from a 64-bit machine")
        level, split, notes_offset, notes_size = SUB_HEADER.unpack(
            self._read(page_size, SUB_HEADER.size)
        )
        if split and version >= 2:
            raise InputError(f"{self.name} is part of a split dump: use makedumpfile --reassemble")
        if status & INCOMPLETE:
            self.damage = "makedumpfile marked the dump as incomplete"

        bitmap_size = bitmap_blocks * page_size // 2
        yield from self._pages((1 + sub_blocks) * page_size, bitmap_size, page_size, level)
        if version >= 4 and notes_size:
            notes = self._read(notes_offset, min(notes_size, MAX_NOTES))
            self._notes_start = (8 * bitmap_size + 1) * page_size
            self._registers = RegisterNotes([*parse_notes(notes, self._notes_start)], "CPU")
            yield Chunk(self._notes_start, notes)

    def _pages(self, bitmaps: int, bitmap_size: int, page_size: int, level: int) -> Iterator[Chunk]:
        """Yield the dumped pages, and note the filtered ones as gaps.

        The first bitmap marks the pages of RAM, and the second those that were dumped.
        """
        descriptor, batch = bitmaps + 2 * bitmap_size, CHUNK_SIZE // page_size
        if not self._read(descriptor, DESCRIPTOR.size).strip(b"\0"):
            raise _DamageError("the kdump file holds no pages")
        for at in range(0, bitmap_size, BITMAP_PIECE):
            size = min(BITMAP_PIECE, bitmap_size - at)
            ram = int.from_bytes(self._read(bitmaps + at, size), "little")
            dumped = int.from_bytes(self._read(bitmaps + bitmap_size + at, size), "little")
            for first, end in _runs(ram & ~dumped):
                self._note_gap((8 * at + first) * page_size, (end - first) * page_size, level)
            for first, end in _runs(dumped):
                for start in range(first, end, batch):
                    table = self._read(descriptor, min(batch, end - start) * DESCRIPTOR.size)
                    descriptor += len(table)
                    pages = [
                        self._page(table[row : row + DESCRIPTOR.size], page_size)
                        for row in range(0, len(table), DESCRIPTOR.size)
                    ]
                    yield Chunk((8 * at + start) * page_size, b"".join(pages))

    def _page(self, descriptor: bytes, page_size: int) -> bytes:
        """Return one page. A bad one reads as zeros, so that the good ones are still searched."""
        # All zero pages share one descriptor.
        if descriptor != self._last_page[0]:
            offset, size, method = DESCRIPTOR.unpack(descriptor)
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
