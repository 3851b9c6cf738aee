"""What to check, and the TOML file that says so. The format is described in docs/check.md."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pudica.lab.inputs.allowances import MOMENTS, scenario_allowance
from pudica.lab.inputs.kinds import options_of
from pudica.lab.inputs.options import DEFAULT_TIMEOUT, CheckOptions, ProgramOptions
from pudica.lab.inputs.steps import refuse_duplicates
from pudica.lab.inputs.toml_table import TomlTable, load_toml
from pudica.lab.verdicts.policy import Policy
from pudica.validators.errors import InputError

VERSION, MAX_FILE_SIZE, MAX_TIMEOUT, MAX_STATUS = 1, 1 << 20, 86400, 255


@dataclass(kw_only=True)
class Scenario(ProgramOptions):
    """A program to check: its options, and what only a file can say."""

    files: Mapping[str, str] = field(default_factory=dict)  # written into {dir}
    policy: Policy = field(default_factory=Policy)
    folder: Path = Path()  # where the program and the commands run

    def __post_init__(self) -> None:
        if not 0 < self.seconds <= MAX_TIMEOUT:
            raise InputError(f"the timeout must be above 0 and at most {MAX_TIMEOUT} seconds")
        if not 0 <= (self.expect_status or 0) <= MAX_STATUS:
            raise InputError(f"the expected status must be from 0 to {MAX_STATUS}")
        if self.baseline and self.write_baseline:
            raise InputError("give a baseline to hold or one to write: writing accepts new copies")
        refuse_duplicates(self.steps)
        paths = map(str, [*self.keys, *self.derived, self.password_file])
        if any("\0" in text for text in [*self.texts(), *self.env, *paths]):
            raise InputError("a command, path or variable cannot hold a NUL character")
        for name in self.env:
            if not name or "=" in name:
                raise InputError("a variable's name cannot be empty, or hold an equals sign")
        for name in self.files:
            if name in ("", ".", "..") or re.search("[/\0]", name):
                raise InputError(f"{name!r} under [files] must be a plain file name")

    @property
    def seconds(self) -> float:
        """The time that each stage may take."""
        return DEFAULT_TIMEOUT if self.timeout is None else self.timeout

    @property
    def is_server(self) -> bool:
        """Whether the program is to be driven and then stopped, rather than run to its end."""
        return bool(self.load or self.ready or self.handshake or self.steps)

    @property
    def has_load(self) -> bool:
        """Whether a server has the moments `during` and `after`. Steps can take their place."""
        return bool(self.load or self.handshake or not self.steps)

    @property
    def moments(self) -> list[str]:
        """The names of all moments that a check can have, with the steps, in their order."""
        at = MOMENTS.index("crash")
        return [*MOMENTS[:at], *(step.name for step in self.steps), *MOMENTS[at:]]

    def policy_at(self, moment: str) -> Policy:
        """Return the scenario's policy, with a step's own if the moment is one."""
        for step in self.steps:
            if step.name == moment:
                baseline = self.policy.baseline if step.baseline is None else step.baseline
                return Policy((*step.allowances, *self.policy.allowances), baseline)
        return self.policy

    def texts(self) -> list[str]:
        """Return everything that may hold placeholders."""
        commands = [self.setup, self.ready, self.load, self.proof, *(s.run for s in self.steps)]
        return [*self.command, *commands, *self.env.values(), *self.files.values()]


def _parse(document: dict[str, Any], folder: Path) -> Scenario:
    table = TomlTable(document, "a scenario")
    if (version := table.count("version")) not in (None, VERSION):
        raise InputError(f"it has format version {version}; this Pudica reads {VERSION}")
    allowances = table.take("allow", (list,), "written [[allow]]", [])
    options = options_of(ProgramOptions)
    scenario = Scenario(
        **{name: option.read(table, folder) for name, option in options.items()},
        files=table.mapping("files"),
        folder=folder,
    )
    names = [step.name for step in scenario.steps]
    accepted = tuple(scenario_allowance(each, names) for each in allowances)
    scenario.policy = Policy(accepted, table.count("baseline") or 0)
    table.close()
    return scenario


def load_scenario(path: Path) -> Scenario:
    """Read a scenario file. Its paths start from the folder that holds it."""
    return load_toml(path, MAX_FILE_SIZE, "scenario file", lambda each: _parse(each, path.parent))


def scenario_of(given: CheckOptions) -> Scenario:
    """Return the scenario file that the options name, or an empty one, overridden by the rest."""
    base = load_scenario(given.scenario) if given.scenario else Scenario()
    values = {
        name: option.override(getattr(base, name), getattr(given, name))
        for name, option in options_of(ProgramOptions).items()
    }
    if given.baseline or given.write_baseline:  # either replaces the other
        values |= {"baseline": given.baseline, "write_baseline": given.write_baseline}
    scenario = replace(base, **values)
    if scenario.session_secrets and not scenario.handshake:
        raise InputError("--session-secrets needs --handshake, whose secrets it searches for")
    return scenario
