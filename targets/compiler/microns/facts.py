"""What the pass has noted of each file (native/micron/pass/facts.cpp), joined as by the linker."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from pudica.validators.errors import InputError

VERSION = 1


class Effect(msgspec.Struct, frozen=True, array_like=True):
    """Something that a function does with the address of a global, or with an argument."""

    subject: str | int
    kind: Literal["writes", "escapes", "passes"]
    place: str
    callee: str
    argument: int


class Facts(msgspec.Struct, frozen=True):
    """One file's definition or declaration of a symbol."""

    kind: Literal["function", "variable", "alias"]
    is_local: bool
    is_defined: bool
    is_constant: bool = False
    holds: list[str] = []  # the symbols in its initialiser
    place: str = ""
    arguments: int = 0
    uses: dict[str, str] = {}  # from each symbol that it names to the first place that does
    effects: list[Effect] = []
    micron: str = ""
    entry: str = ""  # the symbol of its struct micron_entry
    sizes: list[str] = []  # the functions that work out its buffers' sizes


class _Unit(msgspec.Struct, frozen=True):
    version: int
    file: str
    symbols: dict[str, Facts]
    run_by_loader: list[str]


class Identifier(NamedTuple):
    """A function or global. A static one has the number of its file."""

    name: str
    unit: int = -1

    @property
    def title(self) -> str:
        """Its name in the source. A function's static variable is FUNCTION.NAME to LLVM."""
        return [part for part in self.name.split(".") if not part.isdigit()][-1]


class Mention(NamedTuple):
    """The facts of a symbol, and the file whose names they use."""

    unit: int
    facts: Facts


class WholeProgram:
    """All that the files of a program say of its symbols."""

    def __init__(self, section: bytes) -> None:
        try:
            self._units = msgspec.json.Decoder(_Unit).decode_lines(section.replace(b"\0", b""))
        except msgspec.DecodeError:
            self._units = []
        if not self._units or any(unit.version != VERSION for unit in self._units):
            raise InputError("an object file is from another `pudica cc`: compile it again")
        self.mentions: dict[Identifier, list[Mention]] = defaultdict(list)
        for number, unit in enumerate(self._units):
            for name, facts in unit.symbols.items():
                self.mentions[self.symbol(number, name)].append(Mention(number, facts))

    def symbol(self, unit: int, name: str) -> Identifier:
        """Return what a name means in one of the files."""
        facts = self._units[unit].symbols.get(name)
        return Identifier(name, unit) if facts and facts.is_local else Identifier(name)

    def file(self, unit: int) -> str:
        return self._units[unit].file

    def definitions(self, symbol: Identifier) -> list[Mention]:
        """Return none for a library's symbol, and several for a weak or common one."""
        return [each for each in self.mentions.get(symbol, ()) if each.facts.is_defined]

    def micron_of(self, symbol: Identifier) -> str:
        """Return the micron for which a function is marked, or nothing."""
        return max((each.facts.micron for each in self.definitions(symbol)), default="")

    def is_function(self, symbol: Identifier) -> bool:
        return any(each.facts.kind == "function" for each in self.mentions.get(symbol, ()))

    def is_writable(self, symbol: Identifier) -> bool:
        """Whether it is a variable that is not const."""
        mentions = self.definitions(symbol) or self.mentions.get(symbol, [])
        return any(m.facts.kind == "variable" and not m.facts.is_constant for m in mentions)

    def run_by_loader(self) -> Iterator[Identifier]:
        """Yield the constructors and destructors."""
        for number, unit in enumerate(self._units):
            yield from (self.symbol(number, name) for name in unit.run_by_loader)
