"""Bytes that an attacker got, with their origin."""

from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from pudica.validators.places import Label, Place, Region, Usage

CHUNK_SIZE = 1 << 20

Namer = Callable[[int], Place | None]  # says who owns an address, if it knows


class Chunk(NamedTuple):
    """Some bytes of a capture, with their offset in it."""

    offset: int
    data: bytes


class Seam(NamedTuple):
    """Two pieces that adjoin in memory but not in the capture."""

    left: Chunk
    right: Chunk


@dataclass(frozen=True)
class Gap:
    """Memory that the capture leaves out."""

    reason: str
    address: int | None = None
    size: int | None = None
    harmless: bool = False  # it is known to hold nothing that the program wrote


@dataclass
class Capture:
    """The base of every kind of capture. What it says of itself is final once it has been read."""

    name: str
    format: str = "raw"
    size: int | None = None
    damage: str = ""  # why it is not all there, if it is cut or corrupt
    gaps: list[Gap] = field(default_factory=list)
    skipped_zeros: int = 0  # in holes, which `chunks` leaves out
    may_repeat_addresses: bool = False  # with the very same bytes
    namer: Namer | None = None
    workspaces: Sequence[range] = ()  # the addresses at which a target computes with its key

    def chunks(self) -> Iterator[Chunk]:
        """Yield the content, once, in rising order of offset."""
        raise NotImplementedError

    def seams(self) -> Iterable[Seam]:
        """Return the pieces that adjoin only in memory. Call it after reading `chunks`."""
        return ()

    def place(self, offset: int) -> Place:
        """Return what the capture's own structure says of a byte."""
        return Place(f"offset {offset:#x}")

    def locate(self, offset: int) -> Place:
        """Return the byte's place, with what the namer and the workspaces add to it."""
        place = self.place(offset)
        if (address := place.address) is None:
            return place
        if self.namer and (owner := self.namer(address)):
            place = place.within(owner)
        if any(address in workspace for workspace in self.workspaces):
            place = replace(place, usage=Usage.WORKSPACE)
        return place


class MemoryCapture(Capture):
    """Pieces of memory, laid end to end."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "memory", size=0)
        self._data = bytearray()
        self._offsets: list[int] = []
        self._origins: list[Place] = []

    def add(self, data: bytes, label: str | Place, address: int | None = None) -> None:
        """Append a piece. A label that is a Place gives its findings their region and symbol."""
        if isinstance(label, str):
            label = label.place if isinstance(label, Label) else Place(label)
        self._offsets.append(len(self._data))
        self._origins.append(label.at(address))
        self._data += data
        self.size = len(self._data)

    def pieces_in(self, regions: Container[Region | None]) -> Iterator[bytes]:
        """Yield each piece that came from one of these regions."""
        bounds = pairwise([*self._offsets, len(self._data)])
        for origin, (start, end) in zip(self._origins, bounds, strict=True):
            if origin.region in regions:
                yield bytes(self._data[start:end])

    def chunks(self) -> Iterator[Chunk]:
        for offset in range(0, len(self._data), CHUNK_SIZE):
            yield Chunk(offset, bytes(self._data[offset : offset + CHUNK_SIZE]))

    def place(self, offset: int) -> Place:
        piece = bisect_right(self._offsets, offset) - 1
        origin = self._origins[piece]
        if origin.address is None:
            return origin
        return origin.at(origin.address + offset - self._offsets[piece])
