"""What to check, and the TOML file that says so. The format is described in docs/check.md."""

import re
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pudica.lab.verdicts.policy import Allowance, Policy
from pudica.validators.common.files import decode_text, read_small
from pudica.validators.errors import InputError

VERSION, MAX_FILE_SIZE, MAX_TIMEOUT = 1, 1 << 20, 86400
MOMENTS = ("before", "during", "after", "crash", "exit")
SECRETS = ("p", "q", "d", "dp", "dq", "qinv", "master", "key")


@dataclass(frozen=True)
class Scenario:
    command: Sequence[str] = ()
    keys: Sequence[Path] = ()
    password_file: Path | None = None
    setup: str = ""
    ready: str = ""
    load: str = ""
    handshake: bool = False
    timeout: float = 60
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)  # written into {dir}
    require_complete: bool = False
    policy: Policy = field(default_factory=Policy)
    folder: Path = Path()  # where the program and the commands run

    def __post_init__(self) -> None:
        if not 0 < self.timeout <= MAX_TIMEOUT:
            raise InputError(f"the timeout must be above 0 and at most {MAX_TIMEOUT} seconds")
        if any("\0" in text for text in [*self.texts(), *self.env, *map(str, self.keys)]):
            raise InputError("a command, path or variable cannot hold a NUL character")
        for name in self.env:
            if not name or "=" in name:
                raise InputError(f"{name!r} is no name for a variable")
        for name in self.files:
            if name in ("", ".", "..") or re.search("[/\0]", name):
                raise InputError(f"{name!r} under [files] must be a plain file name")

    def overridden(self, keys: Sequence[Path], env: Mapping[str, str], **options: Any) -> Self:
        """Keys and variables are added; any other option that is given replaces its field."""
        given = {name: value for name, value in options.items() if value}
        if options.get("timeout") is not None:  # so that a zero is refused
            given["timeout"] = options["timeout"]
        return replace(self, keys=[*self.keys, *keys], env={**self.env, **env}, **given)

    @property
    def is_server(self) -> bool:
        return bool(self.load or self.ready or self.handshake)

    def texts(self) -> list[str]:
        """Everything that may hold placeholders."""
        commands = [self.setup, self.ready, self.load]
        return [*self.command, *commands, *self.env.values(), *self.files.values()]


class _Table:
    """Hands out values by type, and objects to whatever is left: a typo must not loosen a check."""

    def __init__(self, values: object, title: str) -> None:
        if not isinstance(values, dict):
            raise InputError(f"{title} must be a table")
        self._values, self._title = dict(values), title
        self._known: list[str] = []

    def take(self, name: str, kinds: tuple[type, ...], wanted: str, default: Any) -> Any:
        self._known.append(name)
        value = self._values.pop(name, default)
        if value is not default and type(value) not in kinds:
            raise InputError(f"{name} must be {wanted}")
        return value

    def text(self, name: str) -> str:
        return str(self.take(name, (str,), "a string", "")).strip()

    def count(self, name: str) -> int | None:
        value: int | None = self.take(name, (int,), "a whole number", None)
        if value is not None and value < 0:
            raise InputError(f"{name} cannot be negative")
        return value

    def strings(self, name: str, among: Sequence[str] = ()) -> list[str]:
        value = self.take(name, (str, list), "a string or a list of strings", None)
        values = [value] if isinstance(value, str) else value or []
        if value == [] and name != "keys":
            raise InputError(f"{name} cannot be empty: leave it out to mean any")
        if not all(isinstance(each, str) for each in values):
            raise InputError(f"{name} must be a string or a list of strings")
        for each in values:
            if among and each.strip() not in among:
                raise InputError(f"{name} is one of {', '.join(among)}, not {each!r}")
        return [each.strip() for each in values]

    def mapping(self, name: str) -> dict[str, str]:
        value = self.take(name, (dict,), "a table", {})
        if not all(isinstance(each, str) for each in value.values()):
            raise InputError(f"every value under [{name}] must be a string (quote names with dots)")
        return dict(value)

    def close(self) -> None:
        for name in self._values:
            raise InputError(f"{self._title} has no {name!r}; it takes {', '.join(self._known)}")


def _allowance(values: object) -> Allowance:
    table = _Table(values, "[[allow]]")
    allowance = Allowance(
        table.strings("when", (*MOMENTS, "scan")),
        table.strings("secret", SECRETS),
        table.strings("encoding"),
        table.strings("where"),
        table.count("max"),
    )
    table.close()
    if allowance == Allowance([], [], [], []):
        raise InputError("an [[allow]] with no condition would allow every leak")
    return allowance


def _command(table: _Table) -> list[str]:
    value = table.take("command", (str, list), "a string or a list of strings", [])
    if isinstance(value, list) and not all(isinstance(word, str) for word in value):
        raise InputError("command must be a string or a list of strings")
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError as error:
        raise InputError(f"command: {error}") from None


def _parse(document: dict[str, Any], folder: Path) -> Scenario:
    table = _Table(document, "a scenario")
    if (version := table.count("version")) not in (None, VERSION):
        raise InputError(f"it has format version {version}; this Pudica reads {VERSION}")
    password_file = table.text("password_file")
    allowances = table.take("allow", (list,), "written [[allow]]", [])
    scenario = Scenario(
        command=_command(table),
        keys=[folder / path for path in table.strings("keys")],
        password_file=folder / password_file if password_file else None,
        setup=table.text("setup"),
        ready=table.text("ready"),
        load=table.text("load"),
        handshake=table.take("handshake", (bool,), "true or false", False),
        timeout=table.take("timeout", (int, float), "a number of seconds", Scenario.timeout),
        env=table.mapping("env"),
        files=table.mapping("files"),
        require_complete=bool(table.strings("require", ["complete"])),
        policy=Policy([*map(_allowance, allowances)], table.count("baseline") or 0),
        folder=folder,
    )
    table.close()
    return scenario


def load_scenario(path: Path) -> Scenario:
    text = decode_text(read_small(path, MAX_FILE_SIZE, "scenario file"))
    try:
        if text is None:
            raise InputError("it is not UTF-8 text")
        return _parse(tomllib.loads(re.sub(r"\r\n?", "\n", text)), path.parent)
    except (tomllib.TOMLDecodeError, InputError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
