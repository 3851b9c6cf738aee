"""Shorthands for searching bytes, and for making dumps."""

import ctypes
import os
import random
import struct
import subprocess
from contextlib import contextmanager
from functools import cache

from pudica.validators.capture import MemoryCapture
from pudica.validators.dumps import open_dump
from pudica.validators.keys.secret import rsa_secrets
from pudica.validators.search.scanner import Scanner
from support.keys import seeded_key

KEY = seeded_key(2048)
NUMBERS = KEY.private_numbers()
P, Q = NUMBERS.p.to_bytes(128, "little"), NUMBERS.q.to_bytes(128, "little")


@cache
def rsa_scanner():
    return Scanner(rsa_secrets(NUMBERS))


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def scan_bytes(data, scanner=None):
    capture = MemoryCapture("bytes")
    capture.add(data, "bytes")
    result = (scanner or rsa_scanner()).scan(capture)
    assert result.marker_found
    return result


def scan_file(path, scanner=None):
    with open_dump(path) as capture:
        return (scanner or rsa_scanner()).scan(capture)


def spots(result):
    return [(finding.secret, finding.offset, finding.length) for finding in result.findings]


def elf_core(*segments):
    """From (address, data) or (address, data, size in memory), with junk between them."""
    offset, table, body = 64 + 56 * len(segments), b"", b""
    for address, data, *size in segments:
        body += b"junk" * 25
        extent = (len(data), *(size or [len(data)]))
        table += struct.pack("<IIQQQQQQ", 1, 6, offset + len(body), address, 0, *extent, 1)
        body += data
    header = struct.pack("<HHIQQQIHHHHHH", 4, 62, 1, 0, 64, 0, 0, 64, 56, len(segments), 0, 0, 0)
    return b"\x7fELF\2\1\1".ljust(16, b"\0") + header + table + body


def lime_image(*ranges):
    return b"".join(
        struct.pack("<IIQQ8x", 0x4C694D45, 1, address, address + len(data) - 1) + data
        for address, data in ranges
    )


PR_SET_PTRACER = 0x59616D61
_LIBC = ctypes.CDLL(None)


def _let_gdb_attach():
    """Admits the tests' other children. Under Ubuntu's Yama, only an ancestor could attach."""
    _LIBC.prctl(PR_SET_PTRACER, ctypes.c_ulong(os.getppid()), 0, 0, 0)


@contextmanager
def waiting(*argv, env=None):
    """A program that prints a line when it is ready, and then waits."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, env=env or {}, preexec_fn=_let_gdb_attach, **pipes) as process:
        assert process.stdout.readline()
        try:
            yield process
        finally:
            process.kill()


def gcore(folder, *argv, env=None):
    with waiting(*argv, env=env) as process:
        subprocess.run(["gcore", "-o", folder / "core", str(process.pid)], capture_output=True)
    return folder / f"core.{process.pid}"
