"""A linked program as a graph: its functions and data, and the addresses that each refers to."""

import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from iced_x86 import Decoder, Instruction, Mnemonic, OpKind, Register

R_X86_64_RELATIVE, R_X86_64_IRELATIVE, R_X86_64_COPY = 8, 37, 5
STT_OBJECT, STT_FUNC, STT_GNU_IFUNC = 1, 2, 10
_IMMEDIATES = (OpKind.IMMEDIATE32, OpKind.IMMEDIATE32TO64, OpKind.IMMEDIATE64)
_TABLES = re.compile(r"\.(got|plt|iplt)")


@dataclass(frozen=True)
class Node:
    """A function, a variable, a slot of the GOT or PLT, or the nameless bytes between them."""

    start: int
    end: int
    name: str
    section: str
    is_code: bool


class ProgramGraph:
    """A linked program, cut into nodes that refer to each other by address."""

    def __init__(self, elf: ELFFile) -> None:
        self.elf = elf
        self.sections = {
            section.name: section
            for section in elf.iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC
            and not section["sh_flags"] & SH_FLAGS.SHF_TLS
        }
        self.imports: dict[int, str] = {}  # by the address of the pointer that the loader fills in
        self._pointers: dict[int, int] = {}
        self._contents: dict[str, bytes] = {}
        self._is_fixed = elf["e_type"] == "ET_EXEC"
        self._read_relocations()
        self.nodes = sorted(self._find_nodes(), key=lambda node: node.start)
        self._starts = [node.start for node in self.nodes]

    def symbols(self, table: str) -> list[tuple[str, int, int, int]]:
        """Return the name, type, address and size of each symbol in the table.

        It is parsed here because pyelftools takes seconds over a large table.
        """
        if (section := self.elf.get_section_by_name(table)) is None:
            return []
        names = self.elf.get_section(section["sh_link"]).data()
        return [
            (names[at : names.index(0, at)].decode(errors="replace"), info & 15, address, size)
            for at, info, _, _, address, size in struct.iter_unpack("<IBBHQQ", section.data())
        ]

    def _read_relocations(self) -> None:
        dynamic = self.symbols(".dynsym")
        tables = [each for each in self.sections.values() if each["sh_type"] == "SHT_RELA"]
        for table in tables:
            for address, kind, symbol, addend in struct.iter_unpack("<QIIq", table.data()):
                if kind == R_X86_64_RELATIVE:
                    self._pointers[address] = addend
                elif kind == R_X86_64_IRELATIVE:
                    self.imports[address] = self._ifunc_names.get(addend, "an indirect function")
                elif kind != R_X86_64_COPY and dynamic[symbol][1] != STT_OBJECT:
                    self.imports[address] = dynamic[symbol][0]
        for table in self.sections.values():
            if table["sh_type"] == "SHT_RELR":
                self._pointers |= {
                    each["r_offset"]: self._word(each["r_offset"])
                    for each in table.iter_relocations()  # type: ignore[attr-defined]
                }

    @cached_property
    def _ifunc_names(self) -> dict[int, str]:
        return {at: name for name, kind, at, _ in self.symbols(".symtab") if kind == STT_GNU_IFUNC}

    def _find_nodes(self) -> Iterator[Node]:
        named = {
            address: (name, size)
            for name, kind, address, size in self.symbols(".symtab")
            if kind == STT_FUNC or (kind == STT_OBJECT and size)
        }
        for title, section in self.sections.items():
            start, end = section["sh_addr"], section["sh_addr"] + section["sh_size"]
            is_code = bool(section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR)
            cuts = {start, end}
            if _TABLES.match(title):
                cuts.update(range(start, end, 8))
            for address, (_, size) in named.items():
                if start <= address < end:
                    cuts |= {address, min(address + size, end)}
            for low, high in pairwise(sorted(cuts)):
                yield Node(low, high, named.get(low, ("", 0))[0], title, is_code)

    def node_at(self, address: int) -> Node | None:
        node = self.nodes[bisect_right(self._starts, address) - 1]
        return node if node.start <= address < node.end else None

    def read(self, address: int, size: int) -> bytes:
        """Return the file's bytes for an address, up to the end of their section at most."""
        for title, section in self.sections.items():
            if 0 <= (at := address - section["sh_addr"]) < section["sh_size"]:
                if section["sh_type"] == "SHT_NOBITS":
                    break
                if title not in self._contents:
                    self._contents[title] = section.data()
                return self._contents[title][at : at + size]
        return b""

    def _word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def pointer(self, address: int) -> int:
        """Return the pointer at the address.

        In a position-independent program it is 0 unless a relative relocation sets it.
        """
        return self._word(address) if self._is_fixed else self._pointers.get(address, 0)

    def text(self, address: int) -> str:
        """Return the C string at the address."""
        return self.read(address, 4096).partition(b"\0")[0].decode(errors="replace")

    def records(self, title: str, size: int = 16) -> list[tuple[int, str]]:
        """Return the address and text with which each of the pass's records in a section starts."""
        if (section := self.sections.get(title)) is None:
            return []
        places = range(section["sh_addr"], section["sh_addr"] + section["sh_size"], size)
        return [(self.pointer(at), self.text(self.pointer(at + 8))) for at in places]

    def instructions(self, node: Node) -> Iterator[Instruction]:
        """Yield the node's instructions; of a PLT stub, only those up to its first jump."""
        if not _TABLES.match(node.section):
            yield from Decoder(64, self.read(node.start, node.end - node.start), ip=node.start)
            return
        for instruction in Decoder(64, self.read(node.start, 16), ip=node.start):
            yield instruction
            if instruction.mnemonic == Mnemonic.JMP:  # the rest of a PLT stub is for lazy binding
                return

    def references(self, node: Node) -> Iterator[tuple[int, int]]:
        """Yield pairs of a place in the node and the address that it refers to."""
        if not node.is_code:
            places = range(node.start + -node.start % 8, node.end - 7, 8)
            if self.sections[node.section]["sh_type"] != "SHT_NOBITS":
                yield from ((at, to) for at in places if (to := self.pointer(at)))
            return
        for instruction in self.instructions(node):
            if instruction.is_ip_rel_memory_operand:
                yield instruction.ip, instruction.ip_rel_memory_address
            elif target := instruction.near_branch_target:
                yield instruction.ip, target
            if self._is_fixed:
                yield from ((instruction.ip, to) for to in _absolute_addresses(instruction))


def _absolute_addresses(instruction: Instruction) -> Iterator[int]:
    for operand in range(instruction.op_count):
        if (kind := instruction.op_kind(operand)) in _IMMEDIATES:
            yield instruction.immediate(operand)
        elif kind == OpKind.MEMORY and instruction.memory_base != Register.RIP:
            yield instruction.memory_displacement
