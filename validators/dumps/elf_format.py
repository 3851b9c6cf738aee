"""The few ELF structures that cores need.

pyelftools wants to seek and stops at the first fault; a core may be a pipe, and may be cut.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

MAGIC = b"\x7fELF"
ET_CORE, EM_X86_64 = 4, 62
PT_LOAD, PT_NOTE = 1, 4
PF_W, PF_R = 2, 4
PN_XNUM = 0xFFFF
MAX_SEGMENTS = 150_000  # bounds the memory that a core can claim
NT_PRSTATUS, NT_FPREGSET, NT_AUXV = 1, 2, 6
NT_X86_XSTATE, NT_X86_XSAVE_LAYOUT, NT_FILE = 0x202, 0x205, 0x46494C45
# Pudica's own cores carry what the kernel's lack: JSON with each mapping's name, and the gaps.
PUDICA_NOTE = (b"PUDICA", 1)

# ident, type, machine, version, entry, phoff, shoff, flags, ehsize, phentsize, phnum, sh...
HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SEGMENT = struct.Struct("<IIQQQQQQ")
NOTE = struct.Struct("<III")

PRSTATUS_SIZE, PRSTATUS_TID, PRSTATUS_REGISTERS = 336, 32, 112
# The order of user_regs_struct.
GENERAL_REGISTERS = (
    *("r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx"),
    *("rsi", "rdi", "orig_rax", "rip", "cs", "eflags", "rsp", "ss", "fs_base", "gs_base"),
    *("ds", "es", "fs", "gs"),
)
FXSAVE_XMM = 160


class Segment(NamedTuple):
    """One program header, with its fields in the order of the file."""

    type: int
    flags: int
    offset: int
    address: int
    physical: int
    file_size: int
    memory_size: int
    align: int


class Note(NamedTuple):
    """One ELF note, and where its data lies."""

    owner: bytes
    type: int
    offset: int  # of the data, in the file
    data: bytes


class ElfLayout(NamedTuple):
    """A core's word size and byte order, and the structures that depend on them."""

    word: str = "Q"  # both as `struct` spells them
    order: str = "<"

    @classmethod
    def of(cls, ident: bytes) -> "ElfLayout | None":
        """Return the layout that a file's first bytes state, or None if they state none."""
        word, order = {1: "I", 2: "Q"}.get(ident[4]), {1: "<", 2: ">"}.get(ident[5])
        return cls(word, order) if word and order else None

    def words(self, count: int) -> struct.Struct:
        """Return the structure of so many addresses."""
        return struct.Struct(self.order + self.word * count)

    @property
    def header(self) -> struct.Struct:
        return struct.Struct(self.order + HEADER.format[1:].replace("Q", self.word))

    @property
    def segment(self) -> struct.Struct:
        return struct.Struct(self.order + SEGMENT.format[1:].replace("Q", self.word))

    def segments(self, table: bytes) -> Iterator[Segment]:
        """Yield the rows of a table of program headers."""
        for row in self.segment.iter_unpack(table):
            # A 32-bit row has its flags next to last.
            yield Segment._make(row if self.word == "Q" else (row[0], row[6], *row[1:6], row[7]))


def _padded(size: int) -> int:
    return size + -size % 4


def parse_notes(data: bytes, offset: int, order: str = "<") -> Iterator[Note]:
    """Yield the notes in `data`, which starts at `offset` in the file. The last may be cut."""
    at = 0
    while at + NOTE.size <= len(data):
        owner_size, size, kind = struct.unpack_from(order + NOTE.format[1:], data, at)
        if owner_size == 0:
            return
        owner, start = at + NOTE.size, at + NOTE.size + _padded(owner_size)
        name = data[owner : owner + owner_size].rstrip(b"\0")
        yield Note(name, kind, offset + start, data[start : start + size])
        at = start + _padded(size)


def pack_note(owner: bytes, kind: int, data: bytes) -> bytes:
    """Return a note as it is stored, with its header and padding."""
    owner += b"\0"
    body = owner.ljust(_padded(len(owner)), b"\0") + data.ljust(_padded(len(data)), b"\0")
    return NOTE.pack(len(owner), len(data), kind) + body


def is_elf_core(start: bytes) -> bool:
    """Whether a file's first bytes are those of an ELF core, in either byte order."""
    return start.startswith(MAGIC) and start[16:18] in (b"\4\0", b"\0\4")
