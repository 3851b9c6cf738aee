"""The base of the formats in which every byte of the file is searched where it lies."""

from collections.abc import Iterable, Iterator

from pudica.validators.capture import Capture, Chunk
from pudica.validators.dumps.source import Source, is_zeros
from pudica.validators.places import Place

ONLY_ZEROS = "the dump holds only zeros"


class RawDump(Capture):
    """A capture of a source's bytes as they are."""

    def __init__(self, name: str, source: Source, format: str = "raw") -> None:
        super().__init__(name, format, source.size)
        self.source = source

    def chunks(self) -> Iterator[Chunk]:
        is_blank = True
        for chunk in self.source.chunks():
            yield chunk
            is_blank = is_blank and all(map(is_zeros, self.memory_in(chunk)))
        self.size = self.source.size
        self.skipped_zeros = self.source.skipped_zeros
        self.damage = self.source.damage or self.damage
        if is_blank and self.size:
            self.damage = self.damage or ONLY_ZEROS

    def memory_in(self, chunk: Chunk) -> Iterable[bytes]:
        """Return the parts of the chunk just yielded that are memory, and not headers."""
        return (chunk.data,)

    def place(self, offset: int) -> Place:
        """Return the offset as a place; as a physical address if a raw file has a namer.

        Whoever names owners takes a raw file for an image of physical memory.
        """
        is_image = self.namer is not None and self.format == "raw"
        return Place.physical(offset) if is_image else super().place(offset)
