"""Finds the globals that two sides use and one may write. Each process has a copy of its own."""

from collections.abc import Iterator
from typing import NamedTuple

from pudica.targets.compiler.microns import c_library
from pudica.targets.compiler.microns.facts import Effect, Identifier, WholeProgram
from pudica.targets.compiler.microns.sides import Side


class Write(NamedTuple):
    """A place where a global is written, or may be."""

    place: str
    doubt: str  # why it is only possible, or nothing


def _may_write_through(program: WholeProgram, function: Identifier, argument: int) -> bool:
    parameters = [(function, argument)]
    for callee, number in parameters:
        if not (definitions := program.definitions(callee)):
            if c_library.may_write(callee.name, number):
                return True
            continue
        for unit, facts in definitions:
            effects = [effect for effect in facts.effects if effect.subject == number]
            if number >= facts.arguments or any(effect.kind != "passes" for effect in effects):
                return True
            passed_on = {(program.symbol(unit, each.callee), each.argument) for each in effects}
            parameters += passed_on - set(parameters)
    return False


def _as_write(program: WholeProgram, unit: int, effect: Effect) -> Write | None:
    if effect.kind != "passes":
        return Write(effect.place, "as its address is kept" if effect.kind == "escapes" else "")
    if _may_write_through(program, program.symbol(unit, effect.callee), effect.argument):
        return Write(effect.place, f"through '{effect.callee}'")
    return None


def writes_of(program: WholeProgram, side: Side) -> dict[Identifier, Write]:
    """Return the globals that the side may write, each with the surest place."""
    found: list[tuple[Identifier, Write]] = []
    for symbol, place in side.reached.items():
        if not program.definitions(symbol):
            names = c_library.variables_set_by(symbol.name)
            found += [(Identifier(name), Write(place, "")) for name in names]
        for unit, facts in program.definitions(symbol):
            for effect in facts.effects:
                if isinstance(effect.subject, str) and (write := _as_write(program, unit, effect)):
                    found.append((program.symbol(unit, effect.subject), write))
            for name in facts.holds:
                doubt = f"as '{symbol.title}' has its address"
                found.append((program.symbol(unit, name), Write(place, doubt)))
    found.sort(key=lambda each: not each[1].doubt)
    return {symbol: write for symbol, write in found if program.is_writable(symbol)}


def conflicts(program: WholeProgram, sides: list[Side]) -> Iterator[str]:
    """Yield a refusal for each global that a side may write, and that another uses."""
    writes = [(s, *each) for s in sides for each in writes_of(program, s).items()]
    refused = set()
    for writer, symbol, write in sorted(writes, key=lambda each: bool(each[2].doubt)):
        other = next((s for s in sides if s is not writer and symbol in s.reached), None)
        if not other or symbol in refused:
            continue
        refused.add(symbol)
        how = f"may write it here, {write.doubt}" if write.doubt else "writes it here"
        fix = "pass its value in a call" + (", or declare it const" if write.doubt else "")
        yield (
            f"{write.place}: error: two sides share the global '{symbol.title}', and "
            f"{writer.title} {how}: {fix}"
        )
        yield f"{other.reached[symbol]}: note: {other.title} uses '{symbol.title}' here"
