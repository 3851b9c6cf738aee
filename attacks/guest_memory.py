"""Captures of a guest's physical memory, for the attacks that take them."""

from collections.abc import Callable, Iterator

from pudica.targets.guest.ram import RAM_SIZE
from pudica.targets.guest.service import GuestService
from pudica.validators.capture import CHUNK_SIZE, Capture, Chunk
from pudica.validators.places import Place


class RamImage(Capture):
    """A capture of a guest's RAM, whose offsets are physical addresses.

    `read(address, size)` gives the bytes.
    """

    def __init__(
        self,
        name: str,
        service: GuestService,
        read: Callable[[int, int], bytes],
        size: int = RAM_SIZE,
    ) -> None:
        super().__init__(name, "RAM image", size, namer=service.namer)
        self._read = read

    def chunks(self) -> Iterator[Chunk]:
        size = self.size or 0
        for address in range(0, size, CHUNK_SIZE):
            yield Chunk(address, self._read(address, min(CHUNK_SIZE, size - address)))

    def place(self, offset: int) -> Place:
        return Place.physical(offset)

    def holds_workspaces(self, service: GuestService) -> bool:
        """Whether the image shows each workspace's signature at its address."""
        return holds_workspaces(service, self._read)


def holds_workspaces(service: GuestService, read: Callable[[int, int], bytes]) -> bool:
    """Whether `read` finds each workspace's signature at its physical address."""
    spaces = service.cpu_workspaces
    return all(read(w.signature_address, len(w.signature)) == w.signature for w in spaces)


def freeze_ram(service: GuestService) -> tuple[bytes, bool]:
    """Return all of RAM at one moment, and whether that fell in mid-operation."""
    with service.frozen():
        return service.memory.read(0, RAM_SIZE), service.is_busy()
