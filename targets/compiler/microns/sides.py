"""Works out which code runs in which process, and who may call what."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from pudica.targets.compiler.microns.facts import Identifier, WholeProgram

MAIN = "main"


@dataclass
class Side:
    """The main process or a micron, and all that its code can reach without a crossing."""

    name: str
    # Each function and global, with a place where this side uses it.
    reached: dict[Identifier, str] = field(default_factory=dict)
    calls: set[Identifier] = field(default_factory=set)  # marked functions of other sides

    @property
    def title(self) -> str:
        return "the main process" if self.name == MAIN else f"the micron '{self.name}'"


def marked_functions(program: WholeProgram) -> dict[Identifier, str]:
    """Return the micron of each function that is defined with a mark."""
    return {symbol: name for symbol in program.mentions if (name := program.micron_of(symbol))}


def disagreements(program: WholeProgram) -> Iterator[str]:
    """Yield a refusal for each mark that the function's definition does not have."""
    for symbol, mentions in program.mentions.items():
        for name in {each.facts.micron for each in mentions} - {""}:
            definitions = program.definitions(symbol)
            if not definitions:
                unit = next(each.unit for each in mentions if each.facts.micron == name)
                yield (
                    f"{_first_use(program, symbol, unit)}: error: '{symbol.name}' is marked, but "
                    "`pudica cc` did not compile it: mark a function of your own that calls it"
                )
            for _, facts in definitions:
                if facts.micron != name:
                    yield (
                        f"{facts.place}: error: '{symbol.name}' is marked for the micron '{name}' "
                        "in another file, but not here: include the same declaration in both"
                    )


def _first_use(program: WholeProgram, symbol: Identifier, unit: int) -> str:
    mentions = (each for mentions in program.mentions.values() for each in mentions)
    places = (each.facts.uses.get(symbol.name) for each in mentions if each.unit == unit)
    return next(filter(None, places), f"{program.file(unit)}:1")


def _explore(program: WholeProgram, name: str, roots: Iterable[Identifier]) -> Side:
    side = Side(name)
    waiting = [(root, "") for root in roots]
    for symbol, place in waiting:
        if symbol in side.reached or symbol in side.calls:
            continue
        crosses = program.micron_of(symbol) not in ("", name)
        if crosses:
            side.calls.add(symbol)
        else:
            side.reached[symbol] = place
        for unit, facts in program.definitions(symbol):
            # Both ends of a call work its sizes out.
            named = dict.fromkeys(facts.sizes, place)
            if not crosses:
                named |= facts.uses | dict.fromkeys(facts.holds, place)
            waiting += [(program.symbol(unit, each), where) for each, where in named.items()]
    return side


def find_sides(program: WholeProgram) -> list[Side]:
    """Return the main process, and then the microns by name."""
    marked = marked_functions(program)
    sides = [_explore(program, MAIN, [Identifier("main"), *program.run_by_loader()])]
    for name in sorted(set(marked.values())):
        sides.append(_explore(program, name, (f for f, micron in marked.items() if micron == name)))
    return sides


def reachable_microns(program: WholeProgram, sides: list[Side], start: Side) -> set[str]:
    """Return the other microns to which a call from the side can lead."""
    by_name, found = {side.name: side for side in sides}, [start.name]
    for name in found:
        found += {program.micron_of(callee) for callee in by_name[name].calls} - set(found)
    return set(found[1:])
