"""A file with no structure that Pudica knows, and the base of those with some."""

from collections.abc import Iterator

from pudica.validators.capture import Capture, Chunk
from pudica.validators.dumps.source import Source
from pudica.validators.places import Place


class RawDump(Capture):
    """A capture of a source's bytes as they are."""

    def __init__(self, name: str, source: Source, format: str = "raw") -> None:
        super().__init__(name, format, source.size)
        self.source = source

    def chunks(self) -> Iterator[Chunk]:
        yield from self.source.chunks()
        self.size = self.source.size
        self.skipped_zeros = self.source.skipped_zeros
        self.damage = self.source.damage or self.damage

    def place(self, offset: int) -> Place:
        """Return the offset as a place; as a physical address if a raw file has a namer.

        Whoever names owners takes a raw file for an image of physical memory.
        """
        is_image = self.namer is not None and self.format == "raw"
        return Place.physical(offset) if is_image else super().place(offset)
