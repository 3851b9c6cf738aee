"""The base of files that hold other files."""

import tempfile
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple

from pudica.validators.capture import CHUNK_SIZE, Capture, Chunk
from pudica.validators.dumps.reader import ByteReader
from pudica.validators.dumps.source import DamageError, Source, numbered
from pudica.validators.places import Place

MAX_OWN_BYTES = 256 << 20
MAX_PLACES = 1000


class Member(NamedTuple):
    """A file in a container. Its source can be read only until the next member is asked for."""

    name: str  # empty if it is all that the container wraps
    source: Source


class Container(Capture):
    """An archive or wrapper, which hands out its members.

    As a capture it is all that lies in no member: headers, text, and whatever follows a fault.
    """

    def __init__(self, name: str, format: str, source: Source, stack: ExitStack) -> None:
        super().__init__(name, format)
        self.source, self.reader = source, ByteReader(source)
        self._own = stack.enter_context(tempfile.SpooledTemporaryFile(CHUNK_SIZE))  # noqa: SIM115
        self._offsets, self._places = [0], [Place("the archive's headers")]

    def members(self) -> Iterator[Member]:
        """Yield the members in turn. Raise DamageError where the structure cannot be followed."""
        raise NotImplementedError

    def keep(self, data: bytes, place: Place | None = None) -> None:
        """Keep bytes that belong to no member. A place holds for them and for those that follow."""
        if place and len(self._places) < MAX_PLACES:
            self._offsets.append(self._own.tell())
            self._places.append(place)
        self._own.write(data)
        if self._own.tell() > MAX_OWN_BYTES:
            raise DamageError(f"it has over {MAX_OWN_BYTES >> 20} MiB of headers and text")

    def give_up(self) -> None:
        """Leave the rest of the file unread, where a limit is to end the search quickly."""
        self.reader = ByteReader(Source(()))

    def chunks(self) -> Iterator[Chunk]:
        self._offsets.append(self._own.tell())
        self._places.append(Place("the part that could not be read as members"))
        self._own.seek(0)
        yield from numbered(
            chain(iter(lambda: self._own.read(CHUNK_SIZE), b""), self.reader.rest())
        )
        self.damage = self.source.damage or self.damage

    def place(self, offset: int) -> Place:
        return self._places[bisect_right(self._offsets, offset) - 1]
