"""Where a byte was: the facts, and the words that are made from them."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self


class Region(StrEnum):
    """The kind of memory."""

    HEAP = "heap"
    STACK = "stack"
    STATIC = "static"
    REGISTER = "register"
    ENVIRONMENT = "environment"  # with the program's arguments
    MAPPING = "mapping"
    FILE = "file"
    OUTPUT = "output"
    KERNEL = "kernel"


class Usage(StrEnum):
    """What the memory is used for, where that decides the fix."""

    WORKSPACE = "workspace"  # a target computes with the plaintext key there
    RELEASED = "released"  # given back to the kernel
    LOG = "log"  # the kernel's
    RETURNED = "returned"  # a stack, below its pointer
    FREED = "freed"  # a block, as it was given to free or realloc
    SENT = "sent"  # to a pipe, socket, queue or device, or into the kernel's keeping
    OFF_CHIP = "off-chip"  # what a protected processor shows to its system, or puts on its bus


@dataclass(frozen=True)
class Frame:
    """One call in a stack. What is unknown is None."""

    function: str | None = None
    file: str | None = None
    line: int | None = None
    module: str | None = None


def without_numbers(text: str) -> str:
    """Mask the addresses, offsets, lines and thread numbers, which differ from run to run."""
    text = re.sub(r"\s*\+\s*(0x[0-9a-f]+|\d+)\b", "", text)
    return re.sub(r"\b(0x[0-9a-f]+|\d+(,\d{3})*)\b", "N", text)


@dataclass(frozen=True)
class Place:
    """Where a byte was. The label and the history are for people; code reads the other fields."""

    label: str
    region: Region | None = None
    symbol: str | None = None  # the variable or register
    usage: Usage | None = None
    address: int | None = None
    written_by: tuple[Frame, ...] = ()  # innermost first
    history: str = ""  # who wrote it, and how long it stayed

    def __str__(self) -> str:
        return f"{self.label}, {self.history}" if self.history else self.label

    @classmethod
    def physical(cls, address: int) -> Self:
        """Return a place in a machine's RAM, of which only the address is known."""
        return cls(f"physical address {address:#x}", address=address)

    @classmethod
    def register(cls, name: str, owner: str = "") -> Self:
        """Return the place of a register, such as XMM7, perhaps of a named thread or CPU."""
        label = f"register {name} of {owner}" if owner else f"register {name}"
        return cls(label, Region.REGISTER, name)

    @classmethod
    def variable(cls, name: str, offset: int, module: str) -> Self:
        """Return the place of a byte of a global variable in a program or library."""
        return cls(f"symbol {name}+{offset:#x} in {module}", Region.STATIC, name)

    def at(self, address: int | None) -> Self:
        """Return the same place, with this address."""
        return replace(self, address=address)

    def within(self, owner: "Place") -> "Place":
        """Return the same place, now that its owner is known."""
        return replace(owner, label=f"{owner.label}, {self.label}", address=self.address)


class Label(str):
    """A place's label, which brings the place along when an extension hands it to a capture."""

    place: Place

    def __new__(cls, place: Place) -> Self:
        label = super().__new__(cls, place.label)
        label.place = place
        return label

    def __reduce__(self) -> tuple[type, tuple[Place]]:
        return Label, (self.place,)


KERNEL_LOG = Place("the kernel's log", Region.KERNEL, usage=Usage.LOG)
