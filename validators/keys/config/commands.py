"""Finds the passwords that well-known commands take after an option of one letter."""

import re
from collections.abc import Iterator

from pudica.validators.keys.config.field import ConfigField, Secrecy

_VALUE = r""""([^"]++)"|'([^']++)'|([^\s"']++)"""
_OPTIONS = [
    re.compile(rf"\b(?:{commands})\b.{{0,400}}?\s['\"]?{option}(?:{_VALUE})")
    for commands, option in (
        (r"mysql\w*|mariadb[\w-]*", "-p"),
        (r"(?:redis|valkey)-cli", "-a +"),
        (r"sshpass|mongo(?:sh|dump|restore)?|(?:docker|podman) login", "-p +"),
        (r"sqlcmd|mosquitto_[ps]ub", "-P +"),
        (r"ldap[a-z]+", "-w +"),
        (r"curl", r"""(?:-u|--user) ?["']?[^\s:]++:"""),
    )
]


def command_passwords(field: ConfigField) -> Iterator[ConfigField]:
    """Yield the passwords in a field that may be a command line."""
    for pattern in _OPTIONS if "-" in field.text and " " in field.text else ():
        for option in pattern.finditer(field.text):
            password = next(filter(None, option.groups()))
            yield ConfigField((*field.path, "password"), password, Secrecy.SECRET, field.line)
