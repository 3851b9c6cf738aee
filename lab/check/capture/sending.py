"""All that a checked program hands to the kernel: for files, pipes, sockets and queues."""

import os
import stat
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial

from pudica.lab.check.capture.batches import Batches
from pudica.lab.check.capture.calls import Call, as_int
from pudica.lab.check.capture.descriptors import Descriptor, FileId, descriptor_of, file_id
from pudica.lab.check.capture.files import ProgramFiles, read_range
from pudica.lab.check.capture.labels import Labeller, sent_to
from pudica.lab.check.capture.microns import Microns
from pudica.lab.check.capture.secret_buffers import SecretBuffers
from pudica.lab.check.capture.streams import Streams
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.ptrace import SystemCall
from pudica.targets.tracing.supervisor import CallFilter, Process, Returned, Supervisor
from pudica.validators.capture import CHUNK_SIZE
from pudica.validators.places import Place, Region

MAX_PIECES, MAX_WRITE, MAX_VALUE = 1024, 0x7FFFF000, 1 << 20  # the kernel's own limits, or more
MAX_FED_PIPES = 1 << 16
MAX_FROM_MICRONS = 256 << 10  # bytes of secret memory, which is slow to read
UNREADABLE = "data that it sent from where the lab cannot read"
_DISCARDING_DEVICES = {os.makedev(1, 3), os.makedev(1, 5), os.makedev(1, 7)}  # null, zero, full
_SOL_ALG, _SOL_TLS = 279, 282

_BUFFER = (Call.WRITE, Call.PWRITE, Call.SENDTO)
_VECTOR = (Call.WRITEV, Call.PWRITEV, Call.PWRITEV2, Call.VMSPLICE)
_WRITING = frozenset((*_BUFFER, *_VECTOR, Call.SENDMSG, Call.SENDMMSG))
# Which arguments are the source, the pointer to its offset, the destination and the size.
_COPYING: dict[int, tuple[int, int | None, int, int]] = {
    Call.SENDFILE: (1, 2, 0, 3),
    Call.SPLICE: (0, 1, 2, 4),
    Call.COPY_FILE_RANGE: (0, 1, 2, 4),
    Call.TEE: (0, None, 1, 2),
}
_ATTRIBUTE = ("a file's extended attribute", Region.FILE, 2)
# Where the data goes, and which argument points to it. The next one is its size.
_HANDING: dict[int, tuple[str, Region, int]] = {
    Call.MQ_TIMEDSEND: ("a message queue", Region.OUTPUT, 1),
    Call.MSGSND: ("a message queue", Region.OUTPUT, 1),
    Call.PROCESS_VM_WRITEV: ("another process's memory", Region.OUTPUT, 1),
    Call.ADD_KEY: ("a keyring", Region.KERNEL, 2),
    Call.SETSOCKOPT: ("the kernel's cryptography", Region.KERNEL, 3),
    **dict.fromkeys((Call.SETXATTR, Call.LSETXATTR, Call.FSETXATTR), _ATTRIBUTE),
}
SENDING_CALLS = (
    *(CallFilter(call) for call in (*_WRITING, *_COPYING, *_HANDING) if call != Call.SETSOCKOPT),
    CallFilter(Call.SETSOCKOPT, 1, _SOL_ALG & _SOL_TLS & ~0xFF),
)

Span = tuple[int, int]  # an address and a size
Sink = Callable[[bytes], None]


def _vector(memory: ProcessMemory, address: int, count: int) -> list[Span]:
    table = memory.read(address, 16 * min(count & 0xFFFFFFFF, MAX_PIECES))
    return [*struct.iter_unpack("<QQ", table[: len(table) // 16 * 16])]


def _messages(memory: ProcessMemory, call: SystemCall) -> Iterator[list[Span]]:
    """Yield the pieces of each message that a call writes. Only sendmmsg has several."""
    _, address, count, *_ = call.arguments
    if call.number in _BUFFER:
        yield [(address, min(count, MAX_WRITE))]
    elif call.number in _VECTOR:
        yield _vector(memory, address, count)
    else:
        count = min(count & 0xFFFFFFFF, MAX_PIECES) if call.number == Call.SENDMMSG else 1
        for header in range(address, address + 64 * count, 64):
            yield _vector(memory, memory.read_word(header + 16), memory.read_word(header + 24))


def _read(memory: ProcessMemory, spans: Iterable[Span], start: int, end: int) -> Iterator[bytes]:
    """Yield a range of what the spans hold together, up to the first byte that cannot be read."""
    for address, size in spans:
        for at in range(max(start, 0), min(end, size), CHUNK_SIZE):
            wanted = min(end, size, at + CHUNK_SIZE) - at
            yield (chunk := memory.read(address + at, wanted))
            if len(chunk) < wanted:
                return
        start, end = start - size, end - size


class Sending:
    """Puts the data of each call into the stream of its destination."""

    def __init__(
        self,
        streams: Streams,
        gaps: Batches,
        files: ProgramFiles,
        labeller: Labeller,
        microns: Microns,
    ) -> None:
        self._microns, self._allowance = microns, MAX_FROM_MICRONS
        self._streams, self._gaps, self._files, self._labeller = streams, gaps, files, labeller
        self._fed_pipes: dict[FileId, None] = {}  # those that the program itself writes to

    def handle(
        self, supervisor: Supervisor, process: Process, tid: int, call: SystemCall
    ) -> Returned | None:
        """Keep what one of `SENDING_CALLS` sends. Return what is left to do once it is over."""
        if call.number in _WRITING:
            return self._write(supervisor, process, tid, call)
        if call.number in _COPYING:
            return self._copy(tid, call)
        self._hand_over(tid, call)
        return None

    def _sink(self, to: Descriptor) -> Sink | None:
        """Return what takes the data for a descriptor, or None if the data need not be read."""
        identity, mode = file_id(to.status), to.status.st_mode
        if stat.S_ISCHR(mode) and to.status.st_rdev in _DISCARDING_DEVICES:
            return None
        add = partial(self._streams.add, identity, writer=(to.tid, to.number))
        if not (file := self._files.hold(to)):
            if stat.S_ISFIFO(mode) and identity not in self._fed_pipes:
                self._note_fed(to)
            return partial(add, self._streams.place_of(identity) or self._labeller.channel(to))
        if file.is_memfd:  # it is memory, which the program may still wipe
            self._files.note_unseen_writes(to)
            return None

        def keep(data: bytes) -> None:
            file.is_changed, file.is_in_core = True, False
            if file.given and data in file.given:
                file.has_unseen_writes = True  # its content will tell a new copy from the old one
            else:
                file.note_streamed(data)
                add(file.place, data)

        return keep

    def _note_fed(self, pipe: Descriptor) -> None:
        if pipe.name.startswith("pipe:"):  # anyone can write to a named one
            self._fed_pipes[file_id(pipe.status)] = None
        if len(self._fed_pipes) > MAX_FED_PIPES:
            del self._fed_pipes[next(iter(self._fed_pipes))]

    def _write(
        self, supervisor: Supervisor, process: Process, tid: int, call: SystemCall
    ) -> Returned | None:
        to = descriptor_of(tid, call.arguments[0])
        # On a pipe's other end, vmsplice reads.
        if not to or (call.number == Call.VMSPLICE and not to.is_writable):
            return None
        if not (sink := self._sink(to)):
            return None
        with ProcessMemory(tid) as memory:
            messages = [*_messages(memory, call)]
            spans = [span for message in messages for span in message]
            # Read now: by the time that the call returns, another thread may have wiped it.
            start = b"".join(_read(memory, spans, 0, CHUNK_SIZE))
        whole = sum(size for _, size in spans)
        # A list of pieces that cannot be read looks like an empty one.
        is_read = whole > 0 and len(start) == min(whole, CHUNK_SIZE)
        if not is_read and (micron := self._microns.name_of(process, tid)):
            if self._microns.is_channel(call, file_id(to.status)):
                return None
            opened = partial(SecretBuffers, supervisor, process, tid)
            return partial(self._keep_from_micron, micron, opened, call, sink)
        if to.is_regular and is_read and len(start) == whole:
            sink(start)  # a file takes it all, so one stop will do
            return None

        def returned(result: int | None) -> None:
            sent = whole if result is None else max(result, 0)
            if call.number == Call.SENDMMSG and result is not None:
                sent = sum(size for message in messages[:sent] for _, size in message)
            if sent:
                sink(start[:sent])
            if sent > len(start):
                self._keep_rest(
                    sink, partial(_read_from, tid, spans, len(start), sent), sent - len(start)
                )

        return returned

    def _keep_from_micron(
        self,
        micron: str,
        opened: Callable[[int], SecretBuffers],
        call: SystemCall,
        sink: Sink,
        result: int | None,
    ) -> None:
        """Keep what a micron's call has sent from secret memory, as far as the allowance goes."""
        if result is not None and result <= 0:
            return
        data, size = b"", result
        try:
            if size is not None:  # or else the thread is dying, and can load nothing
                with opened(self._allowance) as memory:
                    messages = [*_messages(memory, call)]
                    if call.number == Call.SENDMMSG:
                        size = sum(each for message in messages[:size] for _, each in message)
                    spans = [span for message in messages for span in message]
                    data = b"".join(_read(memory, spans, 0, size))
                    self._allowance = memory.allowance
        finally:
            sink(data)
            if not self._allowance:
                limit = f"past the first {MAX_FROM_MICRONS >> 10} KiB"
                self._gaps.leave_out(f"what the micron '{micron}' wrote or sent, {limit}")
            elif len(data) != size:
                self._gaps.leave_out(f"a write of the micron '{micron}' that could not be read")

    def _keep_rest(self, sink: Sink, read: Callable[[], Iterable[bytes]], size: int) -> None:
        try:
            for chunk in read():
                sink(chunk)
                size -= len(chunk)
        finally:
            if size:
                self._gaps.leave_out(UNREADABLE, size)

    def _copy(self, tid: int, call: SystemCall) -> Returned | None:
        """Follow a call whose data never enters the program's memory."""
        source_at, offset_at, to_at, size_at = _COPYING[call.number]
        source, to = (descriptor_of(tid, call.arguments[at]) for at in (source_at, to_at))
        if not source or not to or not (sink := self._sink(to)):
            return None
        offset = source.position if source.is_regular else 0
        if offset_at is not None and call.arguments[offset_at]:
            with ProcessMemory(tid) as memory:
                offset = memory.read_word(call.arguments[offset_at])

        def returned(result: int | None) -> None:
            left = max(source.status.st_size - offset, 0) if source.is_regular else MAX_WRITE
            size = min(call.arguments[size_at], left) if result is None else max(result, 0)
            if not size:
                return
            if source.is_regular:
                self._keep_rest(sink, partial(_read_file, source, offset, offset + size), size)
            # To look into a pipe or socket would take the data from the program.
            elif to.is_regular and self._files.note_unseen_writes(to):
                pass
            elif file_id(source.status) not in self._fed_pipes:
                self._gaps.leave_out(
                    "data that it spliced on from a socket, device or outside pipe"
                )

        return returned

    def _hand_over(self, tid: int, call: SystemCall) -> None:
        what, region, at = _HANDING[call.number]
        if call.number == Call.SETSOCKOPT and as_int(call.arguments[1]) not in (_SOL_ALG, _SOL_TLS):
            return
        address, size = call.arguments[at], call.arguments[at + 1] & 0xFFFFFFFF
        destination: Hashable = (call.number, call.arguments[0])
        place = sent_to(what, tid, region)
        with ProcessMemory(tid) as memory:
            spans = [(address, min(size, MAX_VALUE))]
            if call.number == Call.PROCESS_VM_WRITEV:
                spans = _vector(memory, address, size)
            elif call.number == Call.MSGSND:
                spans = [(address + 8, size)]  # after the message's type
            elif call.number == Call.MQ_TIMEDSEND:
                queue = descriptor_of(tid, call.arguments[0])
                destination, spans = queue and file_id(queue.status), [(address, size)]
            for chunk in _read(memory, spans, 0, MAX_WRITE):
                self._streams.add(destination, place, chunk, tid)

    def keep_name(self, name: bytes) -> None:
        """Keep a name that the program gives to a file, or a link's target."""
        self._streams.add("names", Place("a file's name", Region.FILE), name + b"\0", None)


def _read_from(tid: int, spans: list[Span], start: int, end: int) -> Iterator[bytes]:
    with ProcessMemory(tid) as memory:
        yield from _read(memory, spans, start, end)


def _read_file(source: Descriptor, start: int, end: int) -> Iterator[bytes]:
    try:
        if (fd := source.reopen()) is None:
            return
    except OSError:
        return
    try:
        yield from read_range(fd, start, end)
    finally:
        os.close(fd)
