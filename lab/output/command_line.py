"""Reads a command line without its parser, and repeats it without its secrets."""

import re
from collections.abc import Sequence

from pudica.lab.inputs.kinds import options_of
from pudica.lab.inputs.options import CheckOptions, ScanOptions
from pudica.validators.common.discretion import WITHHELD, could_be_secret, is_file_name

Options = list[tuple[str, str | None]]

_OPTIONS = [*options_of(CheckOptions).values(), *options_of(ScanOptions).values()]
_WITH_VALUE = ("--out", *(each.flag for each in _OPTIONS if each.takes_value))
_HARMLESS = ("--out", *(each.flag for each in _OPTIONS if each.is_harmless))
_KNOWN = ("--json", "--keep-captures", *(each.flag for each in _OPTIONS))
_VARIABLE = re.compile(r"[A-Z_]+\d{,3}[A-Z_]*")
_OWN_KEYS = ("--key", "--derived", "--scenario")
_SECRET_FILES = (*_OWN_KEYS, "--password-file", "--cert")


def options_in(command: str, arguments: Sequence[str]) -> tuple[Options, list[str]]:
    """Return the options, with the values of those of `check` and `scan`, and the other words.

    For `check`, the first other word starts the program, unless it follows an unknown option.
    """
    options: Options = []
    others: list[str] = []
    rest, may_be_value = list(arguments), False
    while rest and rest[0] != "--":
        if rest[0].startswith("--"):
            name, equals, value = rest.pop(0).partition("=")
            if not equals and name in _WITH_VALUE and rest:
                equals, value = "=", rest.pop(0)
            options.append((name, value if equals else None))
            may_be_value = not equals and name not in _KNOWN
        elif command == "check" and not may_be_value:
            return options, others + rest
        else:
            others.append(rest.pop(0))
            may_be_value = False
    return options, others + rest[1:]


def _shown(name: str, value: str) -> str:
    if name in _SECRET_FILES:
        return value if value == "-" or is_file_name(value) else WITHHELD
    return WITHHELD if could_be_secret(value) else value


def _of_check(arguments: Sequence[str]) -> list[str]:
    """Leave out all commands if the key is the user's: one can hold it in any form."""
    options, program = options_in("check", arguments)
    own_keys = any(name in _OWN_KEYS for name, _ in options)
    words = []
    for name, given in options:
        words.append(name)
        if name == "--env" and given:
            variable = given.partition("=")[0]  # its value then comes from the environment
            words.append(variable if _VARIABLE.fullmatch(variable) else _shown("", variable))
        elif given is not None and name in _HARMLESS:
            words.append(_shown(name, given))
        elif given is not None:
            words.append(WITHHELD if own_keys else given)
    if own_keys and program:
        program = [_shown("", program[0]), *([WITHHELD] if program[1:] else [])]
    return [*words, "--", *program] if program else words


def without_secrets(command: str, arguments: Sequence[str]) -> list[str]:
    """Return the arguments of `check` or `scan`, without the values that may hold a secret."""
    if command == "check":
        return _of_check(arguments)
    words = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        name, equals, value = word.partition("=")
        is_joined = equals and name in _WITH_VALUE
        words.append(f"{name}={_shown(name, value)}" if is_joined else _shown(before, word))
    return words
