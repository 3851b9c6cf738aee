"""After a link: refuses what only the whole program shows, and gives the runtime its plan."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pudica.targets.compiler.microns import c_library
from pudica.targets.compiler.microns.executable import Executable
from pudica.targets.compiler.microns.facts import Identifier, WholeProgram
from pudica.targets.compiler.microns.plan import (
    MAX_GATES,
    MAX_MICRONS,
    MAX_SPANS,
    EntryPoint,
    GlobalSpan,
    ProgramPlan,
    SidePlan,
)
from pudica.targets.compiler.microns.sharing import conflicts, writes_of
from pudica.targets.compiler.microns.sides import (
    MAIN,
    Side,
    disagreements,
    find_sides,
    marked_functions,
    reachable_microns,
)

PLAN, CALL, ENTRY, FACTS = "micron_plan_v1", "micron_call_v1", "micron.entry.", ".debug_micron"
LARGE_GLOBAL = 64 * 1024  # from here on, it takes no secret memory where it is not used
_SANITIZERS = {"__asan_init", "__msan_init", "__tsan_init"}


@dataclass(frozen=True)
class LinkChoices:
    """What the user has chosen at the link."""

    stack_size: int
    accepts_weak_storage: bool


@dataclass(frozen=True)
class LinkOutcome:
    """Lines for stderr, any of which means that the program is refused; and for --show-microns."""

    refusals: list[str]
    description: list[str] = field(default_factory=list)


def split_program(path: Path, choices: LinkChoices) -> LinkOutcome:
    """Check a linked program that may have marks, and write its plan into it."""
    executable = Executable(path)
    if refusals := list(_unsuitable(executable, path)):
        return LinkOutcome(refusals)
    program = WholeProgram(executable.section(FACTS))
    sides = find_sides(program)
    refusals = [*disagreements(program), *_beyond_limits(executable, program, sides)]
    if refusals := refusals or list(conflicts(program, sides)):
        return LinkOutcome(refusals)
    if PLAN not in executable.defined:  # the linker has dropped every marked function
        return LinkOutcome([], ["This program has no microns."])
    plan = ProgramPlan(
        _side_plans(executable, program, sides),
        list(_gates(executable, program, sides)),
        sorted(_spans(executable, program, sides), key=lambda span: -span.size)[:MAX_SPANS],
        choices.stack_size,
        choices.accepts_weak_storage,
    )
    address = executable.defined[PLAN][0].address
    executable.write(address, plan.pack(address))
    return LinkOutcome([], list(_describe(program, sides, plan)))


def _unsuitable(executable: Executable, path: Path) -> Iterator[str]:
    unsplit = executable.section("micron_unsplit").decode(errors="replace").split("\0")
    for name in filter(None, unsplit):
        yield f"{name}:1: error: it includes micron.h, but `pudica cc` did not compile it"
    names = executable.defined
    lacks_entries = PLAN in names and not any(name.startswith(ENTRY) for name in names)
    if not any(unsplit) and (lacks_entries or not (executable.section(FACTS) and names)):
        yield f"{path}: error: the linker has stripped what the split needs: use -s instead"


def _beyond_limits(
    executable: Executable, program: WholeProgram, sides: list[Side]
) -> Iterator[str]:
    if not (marked := marked_functions(program)):
        return
    symbols = {*executable.defined, *executable.undefined}
    problems = {
        "marks work only in an executable, not in a shared library": CALL in executable.undefined,
        "`pudica cc` must compile main too": CALL not in executable.undefined
        and not program.definitions(Identifier("main")),
        "a program cannot have the marks of both micron.h and peapods.h": bool(
            executable.section("peapods_regions")
        ),
        "a sanitizer's memory does not fit into a micron": not _SANITIZERS.isdisjoint(symbols),
        f"a program has at most {MAX_MICRONS} microns": len(sides) > MAX_MICRONS + 1,
        f"a program has at most {MAX_GATES} marked functions": len(marked) > MAX_GATES,
    }
    place = program.definitions(next(iter(marked)))[0].facts.place
    yield from (f"{place}: error: {problem}" for problem, holds in problems.items() if holds)


def _side_plans(executable: Executable, program: WholeProgram, sides: list[Side]) -> list[SidePlan]:
    of_c_library = executable.imports_from_c_library()
    imports = {
        side.name: [
            symbol.name
            for symbol in side.reached
            if program.is_function(symbol) and not program.definitions(symbol)
        ]
        for side in sides
    }
    reaches = {side.name: reachable_microns(program, sides, side) for side in sides}
    reaches[MAIN] = {side.name for side in sides[1:]}  # it starts them, and watches them
    forking = {name for name, functions in imports.items() if any(map(c_library.forks, functions))}
    plans = []
    for name, functions in imports.items():
        classes = {c for f in functions for c in c_library.classes_for(f, f in of_c_library)}
        if "processes" in classes or any(name in reaches[each] for each in forking):
            classes.add("copies")
        plans.append(SidePlan(name, frozenset(classes), frozenset(reaches[name]), name in forking))
    return plans


def _gates(
    executable: Executable, program: WholeProgram, sides: list[Side]
) -> Iterator[EntryPoint]:
    for function, micron in marked_functions(program).items():
        callers = frozenset(side.name for side in sides if function in side.calls)
        for entry in {each.facts.entry for each in program.definitions(function)}:
            for placed in executable.defined.get(entry, ()):
                yield EntryPoint(placed.address, function.name, micron, callers)


def _spans(
    executable: Executable, program: WholeProgram, sides: list[Side]
) -> Iterator[GlobalSpan]:
    written = {symbol for side in sides for symbol in writes_of(program, side)}
    namesakes: dict[str, list[Identifier]] = {}
    for symbol in program.mentions:
        namesakes.setdefault(symbol.name, []).append(symbol)
    for name, (symbol, *others) in namesakes.items():
        places = executable.defined.get(name, [])
        users = frozenset(side.name for side in sides if symbol in side.reached)
        if others or len(places) != 1 or not users or not program.definitions(symbol):
            continue
        address, size, section = places[0]
        is_wiped = section == ".data" and symbol in written and MAIN not in users
        if is_wiped or (section in (".data", ".bss") and size >= LARGE_GLOBAL):
            yield GlobalSpan(address, size, users, is_wiped)


def _describe(program: WholeProgram, sides: list[Side], plan: ProgramPlan) -> Iterator[str]:
    for side, side_plan in list(zip(sides, plan.sides, strict=True))[1:]:
        own = [symbol for symbol in side.reached if program.definitions(symbol)]
        gates = sorted((g.name, sorted(g.callers)) for g in plan.gates if g.micron == side.name)
        rows = {
            "entries": [f"{name} (from {' and '.join(who) or 'nobody'})" for name, who in gates],
            "functions": sorted(
                s.name for s in own if program.is_function(s) and not s.name.startswith("__micron")
            ),
            "globals": sorted(s.title for s in own if program.is_writable(s)),
            "further system calls": sorted(side_plan.classes),
        }
        yield f"micron {side.name}"
        yield from (f"  {title}: {', '.join(names) or 'none'}" for title, names in rows.items())
