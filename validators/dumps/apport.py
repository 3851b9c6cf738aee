"""Ubuntu's crash files: fields of text, and binary fields as lines of base64 of compressed data."""

import binascii
import io
import re
import string
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from pudica.validators.capture import CHUNK_SIZE
from pudica.validators.dumps import elf_format, text
from pudica.validators.dumps.compression import method_of
from pudica.validators.dumps.container import Container, Member
from pudica.validators.dumps.reader import ByteReader
from pudica.validators.dumps.source import DamageError, Source, numbered
from pudica.validators.places import Place, Region

_FIELD = re.compile(rb"([\w.-]{1,64}):")
_BINARY_FIELD = re.compile(rb"(?:\s+(?=CoreDump))?([\w.-]{1,64}):\s*base64\s*", re.IGNORECASE)
_BASE64 = (string.ascii_letters + string.digits + "+/=").encode()
_from_base64 = partial(binascii.a2b_base64, strict_mode=True)
_CORES = (b"coredump", b"vmcore")
_GIVEN_TO_THE_PROGRAM = (b"procenviron", b"proccmdline")


class _RawFile(io.RawIOBase):
    def __init__(self, reader: ByteReader) -> None:
        self._reader = reader

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._reader.read_some(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class ApportReport(Container):
    """A crash file. Each binary field is a member; the text is searched with its lines unfolded."""

    def __init__(self, name: str, source: Source, stack: ExitStack, encoding: str) -> None:
        super().__init__(name, "apport", source, stack)
        raw = io.BufferedReader(_RawFile(self.reader))
        self._file = io.TextIOWrapper(raw, encoding, "replace")  # which takes any line ends
        self._narrow = text.BYTES if encoding == text.BYTES else "utf-8"
        self._current = Source(())
        self._line, self._starts_line = b"\n", True
        self._advance()
        self._line = self._line.removeprefix("\ufeff".encode())

    def _advance(self) -> None:
        """Go to the next line, or to the next piece of a long one."""
        self._starts_line = self._line.endswith(b"\n")
        self._line = self._file.readline(CHUNK_SIZE).encode(self._narrow)

    def members(self) -> Iterator[Member]:
        has_core = False
        while self._line:
            if self._starts_line and (field := _BINARY_FIELD.fullmatch(self._line)):
                has_core = has_core or field[1].lower() in _CORES
                self._advance()
                source = self._current = Source(numbered(decoded := self._decoded()))
                if not (method_of(source) or source.peek(4) == elf_format.MAGIC):
                    source.damage = source.damage or "the field is cut or corrupt at its start"
                yield Member(field[1].decode(), source)
                deque(decoded, 0)
            else:
                self._keep_text()
                self._advance()
        if not has_core:
            raise DamageError("the crash file holds no core; only its text was searched")

    def _keep_text(self) -> None:
        if not self._starts_line:
            self.keep(self._line)
        elif field := _FIELD.match(self._line):
            is_given = field[1].lower() in _GIVEN_TO_THE_PROGRAM
            region = Region.ENVIRONMENT if is_given else Region.FILE
            self.keep(self._line, Place(f"field {field[1].decode()}", region))
        else:
            self.keep(self._line.removeprefix(b" "))

    def _decoded(self) -> Iterator[bytes]:
        """Yield the bytes of a binary field, up to the next field. Each line may be padded."""
        left_over = b""
        while self._line and b":" not in self._line:
            digits = left_over + b"".join(self._line.split())
            # Up to a fault, the line is still worth a search.
            faults = digits.translate(None, _BASE64)
            whole = (digits.index(faults[:1]) if faults else len(digits)) // 4 * 4
            try:
                yield from map(_from_base64, re.findall(rb"[^=]+=*", digits[:whole]))
            except binascii.Error:
                faults = b"="
            if faults:
                self._current.damage = "the field's base64 is corrupt"
                return
            left_over = digits[whole:]
            self._advance()
        if left_over:
            self._current.damage = "the field is cut"
