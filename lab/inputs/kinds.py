"""The kinds of option. Each knows its value on the command line, in Python and in a scenario.

An option is a field of a dataclass in options.py. It takes what the API's callers pass, and gives
one tidy type back.
"""

import os
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, Generic, TypeVar

from pudica.lab.inputs.steps import ScenarioStep, read_steps
from pudica.lab.inputs.toml_table import TomlTable
from pudica.validators.errors import InputError

Given = TypeVar("Given")
Value = TypeVar("Value")
File = str | os.PathLike[str]
Files = File | Sequence[File]
StepTables = Mapping[str, object] | Sequence[Mapping[str, object]]


class Option(ABC, Generic[Given, Value]):
    """One option, for the command, the API and the scenario."""

    typed: object  # what the command line's parser makes of it
    absent: object = None  # the API's default
    takes_value = True
    is_harmless = False  # its value is never a secret, so a report may repeat it

    def __init__(self, flag: str, metavar: str | None, help: str) -> None:
        """Declare an option. Without a `flag`, it is the command's argument."""
        self.flag, self.metavar, self.help = flag, metavar, help

    def __set_name__(self, _owner: type, name: str) -> None:
        self.name = name

    def __set__(self, options: object, given: Given) -> None:
        vars(options)[self.name] = self.tidy(given)

    def __get__(self, options: object, _owner: type | None = None) -> Value:
        # A dataclass asks the class itself for the field's default.
        value: Any = self.absent if options is None else vars(options)[self.name]
        return value  # type: ignore[no-any-return]

    @abstractmethod
    def tidy(self, given: Given) -> Value:
        """Return the value of what was passed in Python."""

    @abstractmethod
    def read(self, table: TomlTable, folder: Path) -> Given:
        """Take it from the table of a scenario, whose paths start from `folder`."""

    def parse(self, typed: Any) -> object:
        """Return what to pass in Python, for what the command line gave."""
        return self.absent if typed is None else typed

    def override(self, base: Value, given: Value) -> Value:
        """Return its value where a scenario says `base`, and the command or the API `given`."""
        return given or base


class Text(Option[str, str]):
    """A string, such as a shell command."""

    typed: object = str | None
    absent = ""

    def tidy(self, given: str) -> str:
        return given or ""

    def read(self, table: TomlTable, folder: Path) -> str:
        return table.text(self.name)


class Texts(Option[str | Sequence[str], list[str]]):
    """Any number of names. Those that are given add to a scenario's."""

    typed, absent = list[str] | None, ()

    def tidy(self, given: str | Sequence[str]) -> list[str]:
        return [given] if isinstance(given, str) else [*given]

    def read(self, table: TomlTable, folder: Path) -> list[str]:
        return table.strings(self.name, may_be_empty=True)

    def override(self, base: list[str], given: list[str]) -> list[str]:
        return base + given


class Switch(Option[bool, bool]):
    """On or off."""

    typed: object = bool
    absent, takes_value = False, False

    def tidy(self, given: bool) -> bool:
        return bool(given)

    def read(self, table: TomlTable, folder: Path) -> bool:
        return bool(table.take(self.name, (bool,), "true or false", False))


class Completeness(StrEnum):
    """What `--require` can demand of a search's captures."""

    COMPLETE = "complete"


class RequireComplete(Switch):
    """A switch that is spelt `--require complete`, and `require = "complete"`."""

    typed, takes_value, is_harmless = Completeness | None, True, True

    def read(self, table: TomlTable, folder: Path) -> bool:
        return bool(table.strings("require", [*Completeness]))


class Seconds(Option[float | None, float | None]):
    """A duration."""

    typed, is_harmless = float | None, True

    def tidy(self, given: float | None) -> float | None:
        return given

    def read(self, table: TomlTable, folder: Path) -> float | None:
        seconds: float | None = table.take(self.name, (int, float), "a number of seconds", None)
        return seconds

    def override(self, base: float | None, given: float | None) -> float | None:
        return base if given is None else given  # a zero must be refused, not ignored


class WholeNumber(Option[int | None, int | None]):
    """A whole number, for which zero is not the same as none."""

    typed: object = int | None
    is_harmless = True

    def tidy(self, given: int | None) -> int | None:
        if isinstance(given, bool) or not isinstance(given, int | None):
            raise InputError(f"{self.name} must be a whole number")
        return given

    def read(self, table: TomlTable, folder: Path) -> int | None:
        return table.count(self.name)

    def override(self, base: int | None, given: int | None) -> int | None:
        return base if given is None else given


def _only_one(flag: str, typed: Sequence[Value] | None) -> Value | None:
    """Return a flag's value. The parser would keep the last of two, and so pass over the first."""
    if typed and typed[1:]:
        raise InputError(f"{flag} can be given only once")
    return typed[0] if typed else None


class ProcessId(WholeNumber):
    """The id of one process."""

    typed = list[int] | None

    def parse(self, typed: list[int] | None) -> int | None:
        return _only_one(self.flag, typed)


class ProofCommand(Text):
    """A shell command whose success counts. A blank one would always succeed, so it is none."""

    typed = list[str] | None

    def tidy(self, given: str) -> str:
        return given if given and given.strip() else ""

    def parse(self, typed: list[str] | None) -> str | None:
        return _only_one(self.flag, typed)


class Address(Option[str | None, str | None]):
    """A server's address. An empty one is an error, as it may be a variable that was not set."""

    typed = list[str] | None

    def tidy(self, given: str | None) -> str | None:
        if given is not None and not (isinstance(given, str) and given.strip()):
            raise InputError(f"{self.flag} needs an address, such as tls://head:8786")
        return given and given.strip()

    def read(self, table: TomlTable, folder: Path) -> str | None:
        return table.text(self.name) or None

    def parse(self, typed: list[str] | None) -> str | None:
        return _only_one(self.flag, typed)


class OnePath(Option[File | None, Path | None]):
    """The name of a file. An empty one is an error, as it may be a variable that was not set."""

    typed, is_harmless = Path | None, True

    def tidy(self, given: File | None) -> Path | None:
        return None if given is None else Path(given)

    def read(self, table: TomlTable, folder: Path) -> Path | None:
        return folder / name if (name := table.text(self.name)) else None


class PathOrBlank(OnePath):
    """The name of a file that may be left empty, as doing without it cannot loosen a check."""

    def tidy(self, given: File | None) -> Path | None:
        return super().tidy(given or None)


class BaselinePath(OnePath):
    """The name of a baseline. In a scenario, a number under the same key belongs to the policy."""

    def read(self, table: TomlTable, folder: Path) -> Path | None:
        return super().read(table, folder) if table.is_text(self.name) else None


def apart_from_stdin(name: File) -> File:
    """Return the name, but absolute if it is like ./-, of which Path would make stdin's."""
    return (
        os.path.abspath(name)
        if name != "-" and isinstance(name, str) and Path(name) == Path("-")
        else name
    )


class Paths(Option[Files, list[Path]]):
    """Any number of files. Those that are given add to a scenario's."""

    typed: object = list[Path] | None
    absent, is_harmless = (), True

    def tidy(self, given: Files) -> list[Path]:
        names = [given] if isinstance(given, str | os.PathLike) else given
        return [Path(apart_from_stdin(name)) for name in names]

    def read(self, table: TomlTable, folder: Path) -> list[Path]:
        return [folder / name for name in table.strings(self.name, may_be_empty=True)]

    def override(self, base: list[Path], given: list[Path]) -> list[Path]:
        return base + given


class Words(Option[str | Sequence[File], list[str]]):
    """A program and its arguments: a list, or a string that is split as a shell would."""

    typed, absent = list[str] | None, ()

    def tidy(self, given: str | Sequence[File]) -> list[str]:
        if not isinstance(given, str):
            return [os.fspath(word) for word in given]
        try:
            return shlex.split(given)
        except ValueError as error:
            raise InputError(f"{self.name}: {error}") from None

    def read(self, table: TomlTable, folder: Path) -> str | list[str]:
        wanted = "a string or a list of strings"
        value: str | list[str] = table.take(self.name, (str, list), wanted, [])
        if not all(isinstance(word, str) for word in value):
            raise InputError(f"{self.name} must be {wanted}")
        return value


class Variables(Option[Mapping[str, str] | None, dict[str, str]]):
    """Environment variables. Those that are given add to a scenario's."""

    typed = list[str] | None

    def tidy(self, given: Mapping[str, str] | None) -> dict[str, str]:
        return dict(given or {})

    def read(self, table: TomlTable, folder: Path) -> dict[str, str]:
        return table.mapping(self.name)

    def parse(self, typed: list[str] | None) -> dict[str, str]:
        """Split each NAME=VALUE. A name without a value takes the one that it has here."""
        variables = {}
        for name, equals, value in (entry.partition("=") for entry in typed or ()):
            if not equals and name not in os.environ:
                raise InputError(f"{self.flag} {name}: there is no such variable to pass on")
            variables[name] = value if equals else os.environ[name]
        return variables

    def override(self, base: dict[str, str], given: dict[str, str]) -> dict[str, str]:
        return base | given


class Steps(Option[StepTables, list[ScenarioStep]]):
    """Steps, each a table like a scenario's [[step]]. Those that are given follow a scenario's."""

    typed, absent = list[str] | None, ()

    def tidy(self, given: StepTables) -> list[ScenarioStep]:
        if isinstance(given, str) or not isinstance(given, Mapping | Sequence | None):
            raise InputError(f"{self.name} must be a list of tables, each with a name and run")
        return read_steps([given] if isinstance(given, Mapping) else given or ())

    def read(self, table: TomlTable, folder: Path) -> StepTables:
        tables: StepTables = table.take("step", (list,), "written [[step]]", [])
        return tables

    def parse(self, typed: list[str] | None) -> StepTables:
        """Split each NAME=CMD. The name is one word, so that no part of a command becomes it."""
        entries = [re.fullmatch(r"([\w.-]*)=(.*)", entry, re.S) for entry in typed or ()]
        if not all(entries):
            raise InputError(f"{self.flag} takes {self.metavar}, where the name is one word")
        return [{"name": entry[1], "run": entry[2]} for entry in entries if entry]

    def override(self, base: list[ScenarioStep], given: list[ScenarioStep]) -> list[ScenarioStep]:
        return base + given


def options_of(kind: type) -> dict[str, Option[Any, Any]]:
    """Return the options of a dataclass by name, its bases' first."""
    members = (member for each in reversed(kind.__mro__) for member in vars(each).values())
    return {member.name: member for member in members if isinstance(member, Option)}


def type_taken(annotation: Any) -> Any:
    """Return the type that callers pass for a field with this annotation."""
    is_option = isinstance(annotation, type) and issubclass(annotation, Option)
    return annotation.tidy.__annotations__["given"] if is_option else annotation
