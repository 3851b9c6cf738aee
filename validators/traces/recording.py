"""One operation, as the recorder saw it: its trace, and each change to the visible state."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple, Protocol

from pudica.validators.capture import Capture, Chunk
from pudica.validators.places import Place

CHANGE = struct.Struct("<5Q")
KIND_SHIFT = 30  # a trace entry is a kind, zero for an instruction, and an address's low bits
REGISTERS_END = 4096


class WordChange(NamedTuple):
    """A change of one aligned word. Registers are words at addresses below REGISTERS_END."""

    time: int  # in instructions
    instruction: int  # for what a transaction leaves, its XEND
    address: int
    before: int
    after: int


class Content(StrEnum):
    """What a declared place holds."""

    PUBLIC_KEY = "public key"
    RESULT = "result"  # big-endian; a shorter message is at its end, after zeros
    RESULT_SIZE = "size of the result"
    CIPHERTEXT = "ciphertext"  # whole blocks of AES-128-OCB
    TAG = "authentication tag"
    MASTER_KEY = "master key"


@dataclass(frozen=True)
class Declared:
    """A place in which a target says that it keeps something that depends on a secret."""

    name: str
    content: Content
    address: int | None  # None: a register that no interrupt saves
    size: int


@dataclass(frozen=True)
class Seal:
    """One encryption inside a transaction."""

    key: bytes = field(repr=False)
    nonce: bytes
    plain: bytes = field(repr=False)
    associated: bytes = field(repr=False)  # the digest of its associated data
    destination: int


@dataclass(frozen=True)
class Sealing:
    """What a commit's encryptions should have used, worked out apart from the target's code."""

    key: bytes = field(repr=False)
    other_tags: tuple[bytes, ...] = ()


@dataclass(frozen=True)
class Commit:
    """A committed transaction, with its encryptions and its effect on the declared ciphertext."""

    time: int
    position: int  # of its end in the trace
    ciphertexts: dict[Declared, tuple[bytes, bytes]]  # before and after
    seals: list[Seal]
    sealing: Sealing | None = None  # None: what is there from the start, which the lab wrapped


class Names(Protocol):
    """Says what the addresses in a recording are."""

    def instruction(self, address: int) -> Place:
        """Return the instruction, with its source lines. The address's low bits suffice."""

    def place(self, address: int) -> Place:
        """Return the register or variable at the address."""

    def writer(self, recording: "Recording", time: int, address: int, fallback: int) -> int:
        """Return the instruction that wrote what appeared then, even inside a transaction."""


@dataclass(frozen=True)
class Recording:
    """The trace of one operation, with its commits and each change to the visible state."""

    title: str
    trace: memoryview
    change_log: bytes
    commits: list[Commit]
    instructions: int
    is_complete: bool  # otherwise more was visible than the log could hold
    names: Names
    # Inside transactions: each instruction of variable time with its operands, and a sample of
    # the products of multiplications.
    divisions: Sequence[tuple[int, tuple[int, ...]]] = field(default=(), repr=False)
    products: Sequence[int] = field(default=(), repr=False)

    def changes(self) -> Iterator[WordChange]:
        """Return the changes to the visible state, in the order of time."""
        return map(WordChange._make, CHANGE.iter_unpack(self.change_log))

    def instruction_before(self, position: int) -> int:
        """Return the last instruction before a position in the trace, skipping data accesses."""
        while position and self.trace[position := position - 1] >> KIND_SHIFT:
            pass
        return self.trace[position]

    def place_of(self, change: WordChange, ended: int | None) -> Place:
        """Return where a value was, who wrote it, and how long it stayed."""
        writer = self.names.writer(self, change.time, change.address, change.instruction)
        if ended is not None:
            stay = f"visible for {ended - change.time:,} instruction(s)"
        elif self.is_complete:
            later = self.instructions - change.time
            stay = f"still visible at the reply, {later:,} instructions later"
        else:
            stay = "still visible when the recording was full"
        place = self.names.place(change.address)
        if not writer:
            return replace(place, label=f"{place}, left by the set-up, {stay}")
        code = self.names.instruction(writer)
        return replace(place, written_by=code.written_by, history=f"written by {code}, {stay}")


class VisibleCapture(Capture):
    """Every value that was ever visible: those in memory, those in registers, then ciphertext."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording.title, "sweep")
        self._recording = recording
        words = memoryview(recording.change_log).cast("Q")
        self._addresses, values = words[2::5].tolist(), words[4::5].tolist()
        self._order = sorted(range(len(values)), key=lambda i: self._addresses[i] < REGISTERS_END)
        self._data = bytearray(struct.pack(f"<{len(values)}Q", *(values[i] for i in self._order)))
        self._ciphertexts: list[tuple[int, int, int]] = []  # offset, time and address
        for commit in recording.commits:
            for declared, (before, after) in commit.ciphertexts.items():
                if before != after and declared.address:
                    self._ciphertexts.append((len(self._data), commit.time, declared.address))
                    self._data += after
        self.size = len(self._data)
        if not recording.is_complete:
            self.damage = "more was visible than the sweep can record"

    def chunks(self) -> Iterator[Chunk]:
        yield Chunk(0, bytes(self._data))

    def place(self, offset: int) -> Place:
        recording = self._recording
        if offset >= 8 * len(self._order):
            start, time, address = max(each for each in self._ciphertexts if each[0] <= offset)
            change = WordChange(time, 0, address + offset - start & -8, 0, 0)
            return recording.place_of(change, None)
        index = self._order[offset // 8]
        change = self._change(index)
        try:
            ended = self._change(self._addresses.index(change.address, index + 1)).time
        except ValueError:
            ended = None
        return recording.place_of(change, ended)

    def _change(self, index: int) -> WordChange:
        return WordChange._make(CHANGE.unpack_from(self._recording.change_log, index * CHANGE.size))
