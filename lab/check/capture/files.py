"""The files that a checked program writes or has open, and their contents."""

import errno
import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from pudica.lab.check.capture.batches import OVERLAP, Batches
from pudica.lab.check.capture.descriptors import Descriptor, FileId, descriptors_of, file_id
from pudica.lab.check.capture.given import MAX_REMEMBERED, GivenFiles
from pudica.lab.check.capture.labels import Labeller
from pudica.targets.tracing.memory import MAX_WHOLE_FILE_MAPPING, Mapping
from pudica.validators.capture import CHUNK_SIZE
from pudica.validators.places import Place

MAX_HELD = 128
MAX_HELD_DELETED = 256 << 20  # bytes that stay in use only because the lab holds their files
MAX_FOREIGN = 256 << 20  # of a file's data that the program did not write
MAX_WHILE_RUNNING = 16 << 20  # a larger file waits for the end, unless it is a memfd
MAX_DIGESTS = 1 << 16


@dataclass
class HeldFile:
    """A file that the lab keeps open, so that it can be read whatever becomes of its name."""

    fd: int
    place: Place
    is_memfd: bool
    given: bytes | None  # what it held, if the program was given it
    is_changed: bool = False
    has_unseen_writes: bool = False  # through a mapping, say, so that only its content tells
    is_in_core: bool = False  # the last core showed all of it
    # The size and checksum of what was searched as it was written.
    streamed: int = 0
    checksum: int = 0

    def note_streamed(self, data: bytes) -> None:
        self.streamed += len(data)
        self.checksum = zlib.crc32(data, self.checksum)

    def unstreamed_size(self) -> int:
        """Return the file's size, less its end if that is just what was written."""
        size, checksum = os.fstat(self.fd).st_size, 0
        if not 0 < self.streamed <= size:
            return size
        for chunk in read_range(self.fd, size - self.streamed, size):
            checksum = zlib.crc32(chunk, checksum)
        return size - self.streamed if checksum == self.checksum else size


def read_range(fd: int, start: int, end: int) -> Iterator[bytes]:
    """Yield a range of a file in chunks, as far as the file goes."""
    while start < end and (chunk := os.pread(fd, min(end - start, CHUNK_SIZE), start)):
        yield chunk
        start += len(chunk)


def _extents(fd: int, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the parts of a range that are no holes."""
    while start < end:
        try:
            start = os.lseek(fd, start, os.SEEK_DATA)
            stop = min(os.lseek(fd, start, os.SEEK_HOLE), end)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            stop = end
        if start >= stop:
            return
        yield start, stop
        start = stop


def _common_length(one: bytes, other: bytes) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))


def _new_parts(content: bytes, given: bytes) -> list[bytes]:
    """Return what a file holds besides what it was given with."""
    if given in content:
        return content.split(given, 1)
    same = _common_length(content, given)
    content, given = content[same:], given[same:]
    return [content[: len(content) - _common_length(content[::-1], given[::-1])]]


class ProgramFiles:
    """Holds the files that the program touches, and searches each before its content is lost.

    What it finds goes to `batches`, but for the moments of a server, which bring their own.
    """

    def __init__(self, batches: Batches, given: GivenFiles, labeller: Labeller) -> None:
        self._batches, self._given, self._labeller = batches, given, labeller
        self._held: dict[FileId, HeldFile] = {}  # the longest unused first
        # By inode alone, as /proc/PID/maps has other device numbers on some file systems.
        self._mapped: dict[int, Place] = {}
        self._digests: set[bytes] = set()

    def hold(self, descriptor: Descriptor, gaps: Batches | None = None) -> HeldFile | None:
        """Return the descriptor's file, unless it stores nothing or cannot be read."""
        identity = file_id(descriptor.status)
        if file := self._held.pop(identity, None):
            self._held[identity] = file
            return file
        if not descriptor.is_regular:
            return None
        place, is_memfd = self._labeller.file(descriptor), descriptor.name.startswith("/memfd:")
        try:
            fd = descriptor.reopen()
        except FileNotFoundError:
            return None
        except OSError as error:
            reason = f"the content of {place}, which cannot be opened: {error.strerror}"
            (gaps or self._batches).leave_out(reason)
            return None
        if fd is None:
            return None
        file = self._held[identity] = HeldFile(
            fd, place, is_memfd, self._given.contents.get(identity)
        )
        self._make_room()
        return file

    def _make_room(self) -> None:
        statuses = {identity: os.fstat(file.fd) for identity, file in self._held.items()}
        deleted = {each: 512 * s.st_blocks for each, s in statuses.items() if not s.st_nlink}
        total = sum(deleted.values())
        # Files whose every write is seen go first, as nothing is lost by that.
        older = sorted(list(self._held)[:-1], key=lambda each: self._held[each].has_unseen_writes)
        for identity in older:
            if len(self._held) > MAX_HELD or (total > MAX_HELD_DELETED and identity in deleted):
                total -= deleted.get(identity, 0)
                self._let_go(identity)

    def _let_go(self, identity: FileId) -> None:
        file = self._held.pop(identity)
        try:
            if not file.is_in_core:
                self._search(file, self._batches, 0, file.unstreamed_size())
        finally:
            os.close(file.fd)

    def note_unseen_writes(self, descriptor: Descriptor) -> HeldFile | None:
        """Note that the file is about to change in a way that only its content will show."""
        if file := self.hold(descriptor):
            file.is_changed = file.has_unseen_writes = True
            file.is_in_core = False
        return file

    def note_mapped(self, descriptor: Descriptor) -> bool:
        """Note that the program can write to a file through a mapping, if it can be followed."""
        if (file := self.note_unseen_writes(descriptor)) and file.given is None:
            self._mapped[descriptor.status.st_ino] = file.place
        return file is not None

    def hold_if_mapped(self, descriptor: Descriptor) -> None:
        """Hold a file again that may have changed through a mapping since it was let go."""
        if descriptor.status.st_ino in self._mapped:
            self.note_unseen_writes(descriptor)

    def is_mapped(self, mapping: Mapping) -> bool:
        """Whether the program can write to a file through this mapping."""
        return mapping.is_shared and mapping.inode in self._mapped

    def keep_mapped(self, mapping: Mapping, chunks: Iterable[bytes]) -> None:
        """Search a run of a file's pages as a mapping shows it, unless it has been searched."""
        self._add_once(mapping.inode, chunks, self._mapped[mapping.inode])

    def _add_once(self, inode: int, chunks: Iterable[bytes], place: Place) -> None:
        chunks = iter(chunks)
        first, second = next(chunks, b""), next(chunks, b"")
        if not second:
            digest = hashlib.sha256(b"%d %s " % (inode, place.label.encode()))
            digest.update(first.strip(b"\0"))
            if digest.digest() in self._digests:
                return
            if len(self._digests) < MAX_DIGESTS:
                self._digests.add(digest.digest())
        self._batches.add(chain((first, second), chunks), place)

    def before_loss(self, status: os.stat_result, start: int = 0, end: int | None = None) -> None:
        """Search a part of a held file that is about to be cut off or cleared."""
        if (file := self._held.get(file_id(status))) and start < status.st_size:
            # To tell what was streamed means reading it all, which a small cut is not worth.
            is_quick = not start or file.streamed <= CHUNK_SIZE
            last = file.unstreamed_size() if is_quick else status.st_size
            last = last if end is None else min(last, end + OVERLAP)
            self._search(file, self._batches, max(start - OVERLAP, 0), last)
            if not start and end is None:
                file.streamed = file.checksum = 0

    def before_removal(self, mapping: Mapping, start: int, end: int) -> None:
        """Search the part of a file that is about to be cleared through its mapping."""
        offset = mapping.file_offset - mapping.start
        for identity, file in self._held.items():
            if identity[1] == mapping.inode:
                self.before_loss(os.fstat(file.fd), start + offset, end + offset)

    def _open_files(
        self, tid: int, in_core: Sequence[Mapping], gaps: Batches
    ) -> Iterator[tuple[FileId, HeldFile, bool]]:
        """Yield each file that the thread has open, and whether its core has all that counts."""
        shown = {
            (mapping.inode, mapping.name): mapping
            for mapping in in_core
            if mapping.is_file and not mapping.file_offset and mapping.permissions[0] == "r"
            if mapping.size <= MAX_WHOLE_FILE_MAPPING
        }
        for descriptor in (each for each in descriptors_of(tid) if each.is_regular):
            mapping = shown.get((descriptor.status.st_ino, descriptor.name))
            is_whole = mapping is not None and mapping.size >= descriptor.status.st_size
            # It cannot be opened, but then the core names its mapping as a gap.
            if is_whole and mapping and mapping.name.startswith("/secretmem"):
                continue
            if descriptor.status.st_size and (file := self.hold(descriptor, gaps)):
                # What is on a disk is a copy more. A private mapping may hide what its file holds.
                is_same = mapping is not None and (
                    mapping.is_shared or not mapping.sizes["Anonymous"]
                )
                is_all = is_whole and is_same and (file.is_memfd or not file.is_changed)
                yield file_id(descriptor.status), file, is_all

    def hold_open(self, tid: int, in_core: Sequence[Mapping]) -> None:
        """Hold all files that a process has open as it ends, to search them at the end."""
        for _, file, is_in_core in self._open_files(tid, in_core, self._batches):
            file.is_in_core = is_in_core

    def search_open(
        self, tid: int, in_core: Sequence[Mapping], batches: Batches, done: set[FileId]
    ) -> None:
        """Search the files that a running process has open, but for those that are `done`."""
        for identity, file, is_in_core in self._open_files(tid, in_core, batches):
            status = os.fstat(file.fd)
            is_due = file.is_memfd or 512 * status.st_blocks <= MAX_WHILE_RUNNING
            if is_due and not is_in_core and identity not in done:
                self._search(file, batches, 0, status.st_size)
            done.add(identity)

    def _search(self, file: HeldFile, batches: Batches, start: int, end: int) -> None:
        if file.given is not None and not file.is_changed:
            return
        inode = os.fstat(file.fd).st_ino
        try:
            for run in self._runs(file, batches, start, end):
                if batches is self._batches:
                    self._add_once(inode, run, file.place)
                else:
                    batches.add(run, file.place)
        except OSError as error:
            batches.leave_out(f"the content of {file.place}: {error.strerror}")

    @staticmethod
    def _runs(file: HeldFile, gaps: Batches, start: int, end: int) -> Iterator[Iterable[bytes]]:
        if file.given and (size := os.fstat(file.fd).st_size) <= MAX_REMEMBERED:
            yield from ([part] for part in _new_parts(os.pread(file.fd, size, 0)[:end], file.given))
            return
        room = end if file.has_unseen_writes else MAX_FOREIGN + file.streamed
        for low, high in _extents(file.fd, start, end):
            yield read_range(file.fd, low, min(high, low + room))
            if (room := room - (high - low)) < 0:
                reason = f"{file.place}, past its first {MAX_FOREIGN >> 20} MiB"
                gaps.leave_out(reason, end - high - room)
                return

    def finish(self) -> None:
        """Search and let go of every file."""
        for identity in list(self._held):
            self._let_go(identity)
        self._batches.flush()

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1].fd)
