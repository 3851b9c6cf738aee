"""Joins a program's writes by their destination, so that a key that is sent in pieces is whole."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field

from pudica.lab.check.capture.batches import BATCH_SIZE, OVERLAP, Batches
from pudica.validators.capture import CHUNK_SIZE
from pudica.validators.places import Place

MAX_STREAMS = 2048  # whose ends are kept from one batch to the next
SHORT_WRITE = 16
_STREAM_COST = 512


@dataclass
class _Stream:
    place: Place
    data: bytearray = field(default_factory=bytearray)
    searched: int = 0  # how much of `data` the last batch had
    # Each writer's short writes alone, as another's may come between them.
    strands: dict[Hashable, "_Stream"] = field(default_factory=dict)
    first_writer: Hashable = None
    is_mixed: bool = False


class Streams:
    """All that goes to each destination, in order, until there is enough for a batch.

    `still_open` returns the destinations to which more can come.
    """

    def __init__(self, batches: Batches, still_open: Callable[[], Collection[Hashable]]) -> None:
        self._batches, self._still_open = batches, still_open
        self._streams: dict[Hashable, _Stream] = {}
        self._cost = 0

    def place_of(self, destination: Hashable) -> Place | None:
        """Return the place that the destination's stream was begun with, if it is still known."""
        stream = self._streams.get(destination)
        return stream.place if stream else None

    def add(self, destination: Hashable, place: Place, data: bytes, writer: Hashable) -> None:
        """Append to the destination's stream."""
        stream = self._streams.get(destination)
        if stream is None or stream.place != place:
            if stream:  # a new file has got an old one's inode number
                self._search(stream)
            stream = self._streams[destination] = _Stream(place, first_writer=writer)
            self._cost += _STREAM_COST
        stream.data += data
        stream.is_mixed = stream.is_mixed or writer != stream.first_writer
        self._cost += len(data)
        if len(data) < SHORT_WRITE:
            if writer not in stream.strands:
                stream.strands[writer] = _Stream(place)
                self._cost += _STREAM_COST
            stream.strands[writer].data += data
        if self._cost > BATCH_SIZE - 2 * CHUNK_SIZE:
            self.flush()
            self._forget_some()

    def flush(self) -> None:
        """Search what has gathered, and keep only each stream's end."""
        self._cost = 0
        for stream in self._streams.values():
            self._search(stream)
        self._batches.flush()

    def _search(self, stream: _Stream) -> None:
        idle = [each for each, strand in stream.strands.items() if not self._has_news(strand)]
        for writer in idle if len(stream.strands) > MAX_STREAMS else ():
            del stream.strands[writer]
        for each in (stream, *stream.strands.values()):
            data = each.data
            if self._has_news(each) and (each is stream or stream.is_mixed):
                starts = range(0, len(data), CHUNK_SIZE)
                self._batches.add((bytes(data[at : at + CHUNK_SIZE]) for at in starts), each.place)
            each.data = data[-OVERLAP:]
            each.searched = len(each.data)

    @staticmethod
    def _has_news(stream: _Stream) -> bool:
        return len(stream.data) > stream.searched

    def _forget_some(self) -> None:
        if len(self._streams) <= MAX_STREAMS:
            return
        still_open = self._still_open()
        kept = [each for each in self._streams.items() if each[0] in still_open]
        if len(kept) > MAX_STREAMS:
            self._batches.leave_out(
                f"a key sent in pieces, as over {MAX_STREAMS:,} pipes and sockets were in use"
            )
        self._streams = dict(kept[-MAX_STREAMS:])
