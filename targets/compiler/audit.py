"""The refusals that need the whole program: it follows the machine code from each region.

A call through a pointer is followed to every function whose address the region's own code and
tables hold. A pointer from elsewhere cannot be; if its function aborts, the program stops.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from elftools.elf.elffile import ELFFile
from iced_x86 import EncodingKind, Instruction, Mnemonic, OpKind, Register, RegisterExt

from pudica.targets.compiler.lines import Lines
from pudica.targets.compiler.program import Node, ProgramGraph
from pudica.targets.compiler.toolchain import RUNTIME_EXPORTS, stand_ins
from pudica.targets.model.instructions import Role, role_of

REGION_SIZE = 32  # of a struct peapods_region
RUNTIME_STACK = 900  # what the runtime itself has put on the stack when it calls a region
CANARY = 0x28  # the stack protector's, in the thread's data
_ENTRY_TABLES = (".preinit_array", ".init_array", ".fini_array")
_REQUIREMENT = "peapods_require_region_v1"


@dataclass(frozen=True)
class Step:
    """How a node was reached: from which other node, and from which address in it."""

    source: Node
    place: int


Paths = dict[Node, Step | None]


def audit(path: Path, stack_size: int) -> list[str]:
    """Check a linked program, and return each refusal once, as a compiler's error line."""
    with path.open("rb") as stream:
        return list(
            dict.fromkeys(_Audit(ProgramGraph(ELFFile(stream)), path, stack_size).refusals())
        )


def _problem_with(instruction: Instruction) -> str:
    role = role_of(instruction)
    if role is Role.ABORTS and instruction.mnemonic not in (Mnemonic.UD2, Mnemonic.INT3):
        return "which must abort the transaction"
    if role in (Role.XBEGIN, Role.XEND):
        return "which only the runtime may use"
    if instruction.segment_prefix == Register.FS and instruction.memory_displacement != CANARY:
        return "a use of thread-local data, which can be neither marked nor checked"
    registers = [
        instruction.op_register(operand)
        for operand in range(instruction.op_count)
        if instruction.op_kind(operand) == OpKind.REGISTER
    ]
    wide = any(RegisterExt.is_vector_register(r) or RegisterExt.is_k(r) for r in registers)
    if wide and instruction.encoding != EncodingKind.LEGACY:
        return "whose registers the wipe does not clear: compile it with -mno-avx"
    return ""


class _Audit:
    def __init__(self, program: ProgramGraph, path: Path, stack_size: int) -> None:
        self._program, self._path, self._stack_size = program, path, stack_size
        self._regions = program.records("peapods_regions", REGION_SIZE)
        self._trusted = {*RUNTIME_EXPORTS, *(f"__wrap_{name}" for name in stand_ins())}
        self._edges = cache(self._find_edges)

    def refusals(self) -> Iterator[str]:
        program = self._program
        if unprotected := program.sections.get("peapods_unprotected"):
            for name in filter(None, unprotected.data().decode(errors="replace").split("\0")):
                yield f"{name}:1: error: it includes peapods.h, but `pudica cc` did not compile it"
        if any(name in RUNTIME_EXPORTS for name in program.imports.values()):
            where = self._regions[0][1] if self._regions else self._path
            yield f"{where}: error: marks work only in an executable, not in a shared library"
        elif self._regions or "peapods_data" in program.sections or self._has(_REQUIREMENT):
            if self._has("pudica_transact"):  # a local symbol
                yield from self._check_program()
            else:
                yield f"{self._path}: error: the check needs its symbols: strip it with -s"

    def _has(self, name: str) -> bool:
        return any(node.name == name for node in self._program.nodes)

    def _check_program(self) -> Iterator[str]:
        program = self._program
        exported = [address for _, _, address, _ in program.symbols(".dynsym") if address]
        tables = [node.start for node in program.nodes if node.section in _ENTRY_TABLES]
        outside = self._walk([program.elf["e_entry"], *exported, *tables])
        yield from self._check_outside(outside)
        for step, where in self._regions:
            inside = self._walk([step])
            yield from self._check_inside(inside, where)
            yield from self._check_scratch(inside, outside, where)
            if (needed := RUNTIME_STACK + self._depth(next(iter(inside)))) > self._stack_size:
                yield (
                    f"{where}: error: this region needs at least {needed:,} bytes of stack, and "
                    f"has {self._stack_size:,}: link with --region-stack=KIB"
                )
        for address, refusal in program.records("peapods_demands"):
            if (node := program.node_at(address)) is None or node.section != "peapods_data":
                yield refusal

    def _find_edges(self, node: Node) -> list[tuple[int, Node]]:
        if node.name in self._trusted or node.section in ("peapods_regions", "peapods_pieces"):
            return []
        found = ((at, self._program.node_at(to)) for at, to in self._program.references(node))
        return [(at, target) for at, target in found if target and target != node]

    def _walk(self, roots: Iterable[int]) -> Paths:
        paths: Paths = dict.fromkeys(filter(None, map(self._program.node_at, roots)))
        for node in (queue := list(paths)):
            for place, target in self._edges(node):
                if target not in paths:
                    paths[target] = Step(node, place)
                    queue.append(target)
        return paths

    def _check_outside(self, outside: Paths) -> Iterator[str]:
        for node in outside:
            for place, target in self._edges(node):
                if target.section == "peapods_data" and target.name:
                    what = f"marked variable '{_source_name(target)}' is used"
                elif target.name == _REQUIREMENT:
                    what = "this marked variable's function can be called"
                else:
                    continue
                where, through = self._blame(outside, Step(node, place), str(self._path))
                yield f"{where}: error: {what} outside a region{through}"

    def _check_inside(self, inside: Paths, region: str) -> Iterator[str]:
        """Yield refusals for what a region reaches but must not.

        There is one for each line, though one call may reach much that is wrong.
        """
        found: dict[str, str] = {}
        for node in inside:
            for place, what in self._problems_in(node):
                where, through = self._blame(inside, Step(node, place), region)
                found.setdefault(where, f"the region of {region} reaches {what}{through}")
        return (f"{where}: error: {why}" for where, why in found.items())

    def _problems_in(self, node: Node) -> Iterator[tuple[int, str]]:
        if node.name in self._trusted:
            return
        for place, target in self._edges(node):
            if target.section == "peapods_regions" or target.name == "peapods_forget":
                yield place, "another region or peapods_forget, and these do not nest"
        if node.is_code:
            for instruction in self._program.instructions(node):
                if problem := _problem_with(instruction):
                    yield instruction.ip, f"`{instruction:f}`, {problem}"
            return
        for address, name in self._program.imports.items():
            if node.start <= address < node.end:
                yield (
                    address,
                    f"{name}, in a shared library. I/O and allocation must abort the transaction; "
                    "link other code statically, so that it can be checked",
                )

    def _check_scratch(self, inside: Paths, outside: Paths, region: str) -> Iterator[str]:
        """Yield refusals for unmarked, zeroed variables that only regions use.

        Such memory is no result, and nothing would wipe it.
        """
        for node, step in inside.items():
            if step and node.section == ".bss" and node.name and node not in outside:
                where, through = self._blame(inside, step, region)
                yield (
                    f"{where}: error: '{_source_name(node)}' is not marked, but only regions use "
                    f"it, and it keeps what they leave in it: mark it, or make it local{through}"
                )

    def _depth(self, root: Node) -> int:
        """Return a lower bound on a function's stack use: that of its deepest direct calls.

        A guard catches the rest.
        """
        depths: dict[Node, int] = {}

        def depth(node: Node | None) -> int:
            if node is None or node.name in self._trusted:
                return 0
            if node not in depths:
                depths[node] = 0
                code = list(self._program.instructions(node))
                calls = [each.near_branch_target for each in code if each.is_call_near]
                frames = [
                    each.immediate(1)
                    for each in code
                    if each.mnemonic == Mnemonic.SUB
                    and each.op0_register == Register.RSP
                    and each.op1_kind in (OpKind.IMMEDIATE8TO64, OpKind.IMMEDIATE32TO64)
                ]
                deepest = max(map(depth, map(self._program.node_at, calls)), default=0)
                depths[node] = 8 + max((n for n in frames if n < 1 << 31), default=0) + deepest
            return depths[node]

        return depth(root)

    @cached_property
    def _lines(self) -> Lines:
        return Lines(self._program.elf)

    def _blame(self, paths: Paths, last: Step, otherwise: str) -> tuple[str, str]:
        """Return the last place on the path that has a line, and the functions after it."""
        step: Step | None = last
        names: list[str] = []
        while step and not (step.source.is_code and self._lines.at(step.place)):
            names[:0] = [step.source.name] if step.source.name else []
            step = paths[step.source]
        where = self._lines.at(step.place) if step else otherwise
        return where, f" (through {', '.join(names)})" if names else ""


def _source_name(variable: Node) -> str:
    """Return a variable's name as the source has it.

    Clang calls a function's static variable FUNCTION.NAME; numbers tell copies apart.
    """
    return next(part for part in reversed(variable.name.split(".")) if not part.isdigit())
