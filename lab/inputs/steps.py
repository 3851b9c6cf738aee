"""The steps of a server's life: named commands, each followed by a capture."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pudica.lab.inputs.allowances import MOMENTS, SCAN, step_allowance
from pudica.lab.inputs.toml_table import TomlTable
from pudica.lab.verdicts.policy import Allowance
from pudica.validators.errors import InputError

RESERVED_NAMES = (*MOMENTS, SCAN)
LONGEST_NAME = 64
_UNFIT = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]"
)  # controls, and what is no text


@dataclass(frozen=True)
class ScenarioStep:
    """One [[step]]: a shell command, and what the capture after it may hold."""

    name: str
    run: str
    allowances: Sequence[Allowance] = ()  # besides the scenario's
    baseline: int | None = None  # in place of the scenario's


def _plain(value: object) -> object:
    """Return a caller's value in the types that TOML would give."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items() if each is not None}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    return str(value) if isinstance(value, str) else value


def _read(values: object) -> ScenarioStep:
    table = TomlTable(_plain(values), "a step")
    name, run, command = table.text("name"), table.text("run"), table.text("command")
    allowances = table.take("allow", (list,), "written [[step.allow]]", [])
    baseline = table.count("baseline")
    table.close()
    if not name:
        raise InputError("it needs a name")
    if len(name) > LONGEST_NAME or _UNFIT.search(name):
        raise InputError(f"its name must be one line of at most {LONGEST_NAME} characters")
    if name.casefold() in RESERVED_NAMES:
        raise InputError(f"these names are reserved: {', '.join(RESERVED_NAMES)}")
    if run and command:
        raise InputError("run and command mean the same, so give only one")
    if not (run or command):
        raise InputError("it needs a command to run")
    return ScenarioStep(name, run or command, tuple(map(step_allowance, allowances)), baseline)


def read_steps(tables: Sequence[object]) -> list[ScenarioStep]:
    """Return the steps that the tables describe. An error gives the step's number."""
    steps = []
    for number, values in enumerate(tables, 1):
        try:
            steps.append(values if isinstance(values, ScenarioStep) else _read(values))
        except InputError as error:
            raise InputError(f"step {number}: {error}") from None
    return steps


def refuse_duplicates(steps: Sequence[ScenarioStep]) -> None:
    """Raise if two steps have one name, as their captures would make one case."""
    numbers: dict[str, int] = {}
    for number, step in enumerate(steps, 1):
        if (first := numbers.setdefault(step.name, number)) != number:
            raise InputError(f"steps {first} and {number} have the same name")
