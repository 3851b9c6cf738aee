"""The plan of a split program: what the runtime needs to know of the whole (split/abi.h)."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass

MAX_MICRONS, MAX_GATES, MAX_SPANS = 16, 1024, 256
CLASSES = ("files", "sockets", "processes", "copies")  # by bit, as in runtime/sandbox.h

_HEAD, _SIDE = struct.Struct("<5I4x"), struct.Struct("<32s3I4x")
_GATE, _SPAN = struct.Struct("<q2I"), struct.Struct("<qQ2I")


@dataclass(frozen=True)
class SidePlan:
    """The main process, or a micron."""

    name: str
    classes: frozenset[str]  # of system calls, beyond those that every micron has
    reaches: frozenset[str]
    forks: bool


@dataclass(frozen=True, order=True)
class EntryPoint:
    """A marked function, and the sides that may call it."""

    address: int  # of its entry
    name: str
    micron: str
    callers: frozenset[str]


@dataclass(frozen=True)
class GlobalSpan:
    """A global that only some sides use."""

    address: int
    size: int
    users: frozenset[str]
    is_wiped: bool  # in the others


@dataclass(frozen=True)
class ProgramPlan:
    """All that the link writes into the program."""

    sides: list[SidePlan]
    gates: list[EntryPoint]
    spans: list[GlobalSpan]
    stack_size: int
    accepts_weak_storage: bool

    def pack(self, address: int) -> bytes:
        """Return the struct micron_plan that is to lie at the address."""
        numbers = {side.name: number for number, side in enumerate(self.sides)}

        def bits(names: Iterable[str]) -> int:
            return sum(1 << numbers[name] for name in names)

        def table(rows: Iterable[bytes], row: struct.Struct, length: int) -> bytes:
            return b"".join(rows).ljust(row.size * length, b"\0")

        sides = (
            _SIDE.pack(
                side.name.encode(),
                sum(1 << CLASSES.index(name) for name in side.classes),
                bits(side.reaches),
                side.forks,
            )
            for side in self.sides
        )
        gates = (
            _GATE.pack(gate.address - address, numbers[gate.micron], bits(gate.callers))
            for gate in sorted(self.gates)
        )
        spans = (
            _SPAN.pack(span.address - address, span.size, bits(span.users), span.is_wiped)
            for span in self.spans
        )
        counts = len(self.sides), len(self.gates), len(self.spans)
        return (
            _HEAD.pack(*counts, self.stack_size, self.accepts_weak_storage)
            + table(sides, _SIDE, MAX_MICRONS + 1)
            + table(gates, _GATE, MAX_GATES)
            + table(spans, _SPAN, MAX_SPANS)
        )
