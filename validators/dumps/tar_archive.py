"""tar archives, read front to back. tarfile parses each header."""

import posixpath
import tarfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, cast

from pudica.validators.capture import Chunk, Gap
from pudica.validators.dumps.container import Container, Member
from pudica.validators.dumps.source import DamageError, Source, numbered
from pudica.validators.dumps.text import is_named_as_dump

BLOCK = tarfile.BLOCKSIZE
MAX_HEADER = 1 << 20  # with long names and the map of a sparse file
MAX_ENTRIES, MAX_PATH = 100_000, 4096
MAX_SIZE = 1 << 50


class _HeaderFile:
    """Lets tarfile read one header, of bounded size, and keeps that for the search."""

    def __init__(self, archive: Container) -> None:
        self._archive, self._position = archive, 0

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_HEADER - self._position:
            raise tarfile.ReadError
        data = self._archive.reader.read(size)
        self._position += len(data)
        self._archive.keep(data)
        return data


def _identity(path: str) -> int:
    """Return a number for the path, which takes less memory than the path may."""
    return hash(posixpath.normpath(path[:MAX_PATH]))


class TarArchive(Container):
    """A tar archive. Only regular files are members; a link that leads out of it is a gap."""

    def __init__(self, name: str, source: Source, stack: ExitStack) -> None:
        super().__init__(name, "tar", source, stack)
        self._current, self._padding = Source(()), b""  # of the member that is being read
        self._paths: set[int] = set()
        self._links: dict[int, bool] = {}  # for each target, whether a link to it promises a dump

    def members(self) -> Iterator[Member]:
        for _ in range(MAX_ENTRIES):
            # Zeros end an archive, but `cat` may have put another one after it.
            is_ended = self.reader.skip_zeros(BLOCK) >= 2 * BLOCK
            if not self.reader.peek(BLOCK).strip(b"\0"):
                self.reader.skip_zeros()
                if not is_ended:
                    raise DamageError("the tar archive is cut")
                self._note_links()
                return
            yield from self._entry()
        raise DamageError(f"the tar archive has over {MAX_ENTRIES:,} entries")

    def _header(self) -> tuple[tarfile.TarInfo, int]:
        """Return the next entry, and the size of the blocks that follow its header."""
        file = _HeaderFile(self)
        try:
            # One TarFile for all entries would take a cut or corrupt header for the end.
            archive = tarfile.TarFile(fileobj=cast(IO[bytes], file))
            entry = archive.next()
        except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError):
            entry = None
        if entry is None or not 0 <= entry.size < MAX_SIZE or archive.offset < file.tell():
            raise DamageError("a header of the tar archive is cut, corrupt or over 1 MiB")
        return entry, archive.offset - file.tell()

    def _entry(self) -> Iterator[Member]:
        entry, stored = self._header()
        self._paths.add(_identity(entry.name))
        if entry.issym() or entry.islnk():
            folder = posixpath.dirname(entry.name) if entry.issym() else ""
            target = _identity(posixpath.join(folder, entry.linkname))
            self._links[target] = self._links.get(target) or is_named_as_dump(entry.name[-255:])
        elif entry.isreg() or (stored and entry.type != b"D"):  # GNU's list of a folder's files
            runs = cast("list[tuple[int, int]] | None", entry.sparse)
            source = Source(content := self._content(entry, runs, stored), entry.size)
            self._current, self._padding = source, b""
            if runs is not None or not entry.isreg():
                source.damage = "the member is sparse or in parts: unpack it, and search the file"
            yield Member(entry.name or "(no name)", source)
            deque(content, 0)
            self.keep(self._padding.rstrip(b"\0"))
            return
        for piece in self.reader.take(stored):
            self.keep(piece)

    def _content(
        self, entry: tarfile.TarInfo, runs: list[tuple[int, int]] | None, stored: int
    ) -> Iterator[Chunk]:
        """Yield the member's stored runs, and move past the padding that follows."""
        end = 0
        for offset, size in [(0, entry.size)] if runs is None else runs:
            if size <= 0:
                continue
            if not end <= offset < MAX_SIZE or size > stored:
                self._current.damage = "the member's size or its map of holes is corrupt"
                break
            end = offset
            for chunk in numbered(self.reader.take(size), offset):
                end, stored = end + len(chunk.data), stored - len(chunk.data)
                yield chunk
            if end < offset + size:
                self._current.damage = f"the member is cut: it has {end:,} of {entry.size:,} bytes"
                return
        if runs is not None and end < entry.size:
            yield Chunk(entry.size - 1, b"\0")  # marks the end of the last hole
        if stored >= BLOCK:
            yield from numbered(self.reader.take(stored), max(end, entry.size))
        else:
            self._padding = self.reader.read(stored)

    def _note_links(self) -> None:
        outside = [is_dump for target, is_dump in self._links.items() if target not in self._paths]
        if outside:
            self.gaps.append(Gap("files that the archive only links to"))
        if any(outside):
            raise DamageError("the archive has a link in place of a dump: use tar --dereference")
