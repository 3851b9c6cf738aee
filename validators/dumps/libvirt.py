"""What `virsh save` writes: a header, the domain's XML, and a QEMU stream, perhaps compressed."""

import struct
from collections.abc import Iterator
from contextlib import ExitStack

from pudica.validators.dumps.compression import method_of
from pudica.validators.dumps.container import Container, Member
from pudica.validators.dumps.source import DamageError, Source, numbered
from pudica.validators.places import Place, Region

FINISHED = b"LibvirtQemudSave"
HEADER_SIZE = 92


class LibvirtSave(Container):
    """A saved domain. Its one member is the stream; the XML can hold passwords, so it is kept."""

    def __init__(self, name: str, source: Source, stack: ExitStack) -> None:
        super().__init__(name, "libvirt", source, stack)

    def members(self) -> Iterator[Member]:
        self.keep(header := self.reader.read(HEADER_SIZE))
        if len(header) < HEADER_SIZE:
            raise DamageError("the saved domain is cut inside its header")
        # The numbers are in the host's byte order, in which the version is small.
        (xml_size,) = struct.unpack_from("<I" if header[16] else ">I", header, 20)
        self.keep(b"", Place("the domain's XML", Region.FILE))
        for piece in self.reader.take(xml_size):
            self.keep(piece)
        self.reader.skip_zeros()
        stream = Source(numbered(self.reader.rest()))
        if not header.startswith(FINISHED):
            stream.damage = "libvirt did not finish saving the domain"
        elif not (stream.peek(4) == b"QEVM" or method_of(stream)):
            stream.damage = "no QEMU stream that Pudica can read follows the domain's XML"
        yield Member("", stream)
