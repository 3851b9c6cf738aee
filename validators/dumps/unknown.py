"""A file in no format that Pudica knows: a raw image, a log, or no dump at all."""

from collections.abc import Iterator

from pudica.validators.capture import Chunk, Gap
from pudica.validators.dumps import text, unreadable
from pudica.validators.dumps.raw import RawDump
from pudica.validators.dumps.source import Source, is_zeros

UNKNOWN_FORMAT = "whatever an unknown format may hide: the file was searched as raw bytes"
NO_DUMP = (
    "this is text, such as an error page or message, and not a dump; "
    "if it is a log, give it a name that ends in .log"
)
ENCODED = "this text holds an encoded file, such as base64 of a core: decode that first"
ZIP_END, ZIP_END_SIZE = b"PK\5\6", 22
_OVERLAP = 32  # more than any signature that is sought in text


class UnknownDump(RawDump):
    """A file that is searched as it is, and says so. It looks for signs that this is not enough."""

    def __init__(self, name: str, source: Source, member: str | None = None) -> None:
        super().__init__(name, source)
        self._member = member  # its name in an archive
        self._start = source.peek(text.SAMPLE_SIZE)
        self._encoding = text.encoding_of(self._start)  # None, once it has shown to be no text
        self.gaps = [Gap(UNKNOWN_FORMAT)]
        self.damage = unreadable.doubt_about(self._start)

    @property
    def is_text(self) -> bool:
        return self._encoding is not None

    def chunks(self) -> Iterator[Chunk]:
        size, embeds, recent, end = 0, False, b"", b""
        for chunk in super().chunks():
            end = (end + chunk.data[-ZIP_END_SIZE:])[-ZIP_END_SIZE:]
            if (encoding := self._encoding) and not is_zeros(chunk.data):
                # A chunk may start in the middle of a wide character.
                skipped = 0 if encoding == text.BYTES else -chunk.offset % 4
                narrow = text.narrowed(chunk.data[skipped:], encoding)
                self._encoding = encoding if text.is_text(narrow) else None
                embeds = embeds or text.embeds_a_file(recent + narrow)
                size, recent = size + len(narrow), narrow[-_OVERLAP:]
            yield chunk
        if (encoding := self._encoding) and not self.damage:
            self.damage = self._doubt_about_text(text.narrowed(self._start, encoding), size, embeds)
        if end.startswith(ZIP_END):
            self.damage = self.damage or "this ends as a zip archive does: unpack it first"

    def _doubt_about_text(self, start: bytes, size: int, embeds: bool) -> str:
        if embeds or text.is_encoded(start):
            return ENCODED
        if doubt := unreadable.doubt_about(start):
            return doubt
        name = self._member or self.name
        return "" if text.is_meant_as_text(name, start, size, bool(self._member)) else NO_DUMP
