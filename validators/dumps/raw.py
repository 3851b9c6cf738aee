"""The base of the formats in which every byte of the file is searched where it lies."""

from collections.abc import Iterable, Iterator

from pudica.validators.capture import Capture, Chunk
from pudica.validators.dumps.source import FileSource, Source, is_zeros
from pudica.validators.places import Place

ONLY_ZEROS = "the dump holds only zeros"


class RawDump(Capture):
    """A capture of a source's bytes as they are."""

    def __init__(self, name: str, source: Source, format: str = "raw") -> None:
        super().__init__(name, format, source.size)
        self.source, self._is_blank = source, True

    def chunks(self) -> Iterator[Chunk]:
        for chunk in self.source.chunks():
            yield chunk
            self._is_blank = self._is_blank and all(map(is_zeros, self.memory_in(chunk)))
        self.size = self.source.size
        self.skipped_zeros = self.source.skipped_zeros
        self.damage = self.source.damage or self.damage
        if self._is_blank and self.size:
            self.damage = self.damage or ONLY_ZEROS

    @property
    def is_text(self) -> bool:
        """Whether it may be text, of which `skim` reads all."""
        return False

    def skim(self) -> Iterator[Chunk]:
        """Yield only the chunks that its structure and damage depend on, in place of `chunks`.

        It is for a file whose ranges are searched apart. The rest counts as `skipped_zeros`.
        """
        if isinstance(self.source, FileSource):
            self.source.is_needed = lambda _, end: self._is_blank or self.waits_before(end)
        return self.chunks()

    def waits_before(self, end: int) -> bool:
        """Whether the format needs some of the bytes from the last chunk up to this offset."""
        return self.is_text

    def memory_in(self, chunk: Chunk) -> Iterable[bytes]:
        """Return the parts of the chunk just yielded that are memory, and not headers."""
        return (chunk.data,)

    def place(self, offset: int) -> Place:
        """Return the offset as a place; as a physical address if a raw file has a namer.

        Whoever names owners takes a raw file for an image of physical memory.
        """
        is_image = self.namer is not None and self.format == "raw"
        return Place.physical(offset) if is_image else super().place(offset)
