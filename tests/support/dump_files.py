"""Writes the dump formats that no tool of the tests writes, and searches files as `scan` does."""

import base64
import gzip
import io
import struct
import tarfile
import zipfile
from contextlib import closing

import cramjam

from pudica.validators.dumps import dumps_in
from pudica.validators.dumps.container import Container
from support.scans import rsa_scanner


def results_of(folder, data, name="dump"):
    """Return the result for each dump in the data, and for an archive itself if it is not clean."""
    (folder / name).write_bytes(data)
    results = []
    with closing(dumps_in(folder / name)) as captures:
        for capture in captures:
            result = rsa_scanner().scan(capture)
            if not isinstance(capture, Container) or result.count or result.flaw:
                results.append(result)
    return results


def outcome(result):
    return "found" if result.count else "doubt" if result.flaw else "clean"


def outcomes(folder, data, name="dump"):
    return [*map(outcome, results_of(folder, data, name))]


def tar_of(members, **options):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", **options) as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return file.getvalue()


class _Pipe(io.BytesIO):
    def seek(self, *_):
        raise OSError


def zip_of(members, method=zipfile.ZIP_DEFLATED, piped=False, zip64=False, comment=b""):
    with zipfile.ZipFile(file := _Pipe() if piped else io.BytesIO(), "w", method) as archive:
        archive.comment = comment
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)
            entry.compress_type = method
            with archive.open(entry, "w", force_zip64=zip64) as member:
                member.write(data)
    return file.getvalue()


def avml_image(*blocks):
    image = b""
    for address, data in blocks:
        packed = bytes(cramjam.snappy.compress(data))
        image += struct.pack("<4sIQQ8x", b"AVML", 2, address, address + len(data) - 1)
        image += packed + struct.pack("<Q", len(packed))
    return image


def crash_file(core, environment=b"LANG=C", pack=lambda data: gzip.compress(data, mtime=0)):
    text = b"ProblemType: Crash\nProcEnviron:\n " + environment.replace(b"\n", b"\n ") + b"\n"
    packed = pack(core)
    pieces = [packed[:10], *(packed[at : at + 1000] for at in range(10, len(packed), 1000))]
    lines = b"".join(b" " + base64.b64encode(piece) + b"\n" for piece in pieces)
    return text + b"CoreDump: base64\n" + lines + b"_LogindSession: 2\n"


def libvirt_save(stream, xml=b"<domain/>", magic=b"LibvirtQemudSave"):
    return struct.pack("<16sII68x", magic, 2, len(xml) + 1) + xml + b"\0" + stream


def full_minidump(*ranges, committed=()):
    """As Windows writes it with all memory: the ranges last, in one piece."""
    regions = struct.pack("<IIQ", 16, 48, len(committed))
    regions += b"".join(struct.pack("<Q16xQII8x", *each, 0x1000, 4) for each in committed)
    table = b"".join(struct.pack("<QQ", address, len(data)) for address, data in ranges)
    start = 56 + len(regions)
    header = struct.pack("<4sIII8xQ", b"MDMP", 0xA793, 2, 32, 2)
    directory = struct.pack("<6I", 16, len(regions), 56, 9, 16 + len(table), start)
    memory = struct.pack("<QQ", len(ranges), start + 16 + len(table)) + table
    return header + directory + regions + memory + b"".join(data for _, data in ranges)


def foreign_core(bits, order, data, left_out=0):
    """A core of a machine with this word size and byte order, with one mapping of a file."""
    word = "I" if bits == 32 else "Q"
    header, row = struct.Struct(f"{order}16sHHI3{word}I6H"), 32 if bits == 32 else 56
    files = struct.pack(f"{order}5{word}", 1, 4096, 0x10000, 0x20000, 1) + b"/lib/one\0\0\0\0"
    notes = struct.pack(f"{order}III", 5, len(files), 0x46494C45) + b"CORE\0\0\0\0" + files

    def segment(kind, offset, address, size, in_memory):
        middle = (offset, address, 0, size, in_memory)
        fields = (kind, *middle, 6, 4) if bits == 32 else (kind, 6, *middle, 4)
        return struct.pack(f"{order}II6{word}", *fields)

    start = header.size + 2 * row
    ident = b"\x7fELF" + bytes([bits // 32, 1 if order == "<" else 2, 1])
    table = segment(4, start, 0, len(notes), 0)
    table += segment(1, start + len(notes), 0x10000, len(data), len(data) + left_out)
    fields = (4, 20, 1, 0, header.size, 0, 0, header.size, row, 2, 0, 0, 0)
    return header.pack(ident, *fields) + table + notes + data
