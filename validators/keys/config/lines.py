"""Reads text that has no parser: a bare secret, one on each line, or settings of any syntax."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pudica.validators.keys.config.field import ConfigField, Secrecy
from pudica.validators.keys.config.names import may_be_secret, secrecy_of
from pudica.validators.keys.config.parsers import join_pem_lines
from pudica.validators.keys.formats.bip39 import find_phrases, words_of
from pudica.validators.keys.keyfiles import PEM_BEGIN
from pudica.validators.keys.readings import decodings

# NAME=value, name: value, "name": "value" and <name>value<.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,128}+) ["']? \]? [ \t]*+
    (?: (?: => | := | =(?!=|$|["'](?:[,;)]|$)) | :(?=[\s"']) ) [ \t]*+ (?![{\[]\ ?["{])
        (?: "((?>(?:[^"\\]|\\.)*))" | '([^']*+)'
          | ([^\s,]*+)(?=,\ ?["'])  # a number before the next member
          | (?P<rest>.++) )
      | >([^<]++)(?=</) )""",
    re.X,
)
# PHP's constants, and a Dockerfile's variables.
_DEFINITION = re.compile(
    r"""define\( *+(["'])(?P<name>\w++)\1, *+(["'])(?P<value>.*)\3 *+\);"""
    r"""|ENV ++(?P<variable>\w++) ++"?(?P<rest>.*?)"?$"""
)
_USER_LIST = re.compile(r'"[^"]++" ++"([^"]++)"')  # as PgBouncer has it
_NETRC = re.compile(r"(?:^|\s)(password|login|machine)\s+(\S+)")
_SPACED = re.compile(r"([A-Za-z_-]+)\s+\"?([^\s\"]{8,}?)\"?;?")
_PGPASS = re.compile(r"^[^#:\n]+:(?:\d+|\*):[^:\n]+:[^:\n]+:(.+)$", re.M)
# Comments, sections, headings and brackets, in a file that has settings.
_FURNITURE = re.compile(r"(?:#|;|//).*|\[[\w .\"-]+\]|[\w \"'.-]+: ?[{\[|>]?|</?\w+>|\W+")
_KEY_SIZE = re.compile(r"\(\d+ bit")  # in what `openssl pkey -text` prints


def line_fields(text: str, is_config: bool = False) -> list[ConfigField]:
    """Return the settings in a text. Other lines are secrets too, unless it `is_config`."""
    if re.match(r"\s*+(?>(?:#.*+\s++)*)(?:machine\s+\S+|default)\s+(?:login|password)\s", text):
        return [ConfigField((n,), value, secrecy_of([n])) for n, value in _NETRC.findall(text)]
    if fields := _table_fields(text):
        return fields
    numbered = enumerate(join_pem_lines(text).split("\n"), 1)
    lines = {number: line.strip() for number, line in numbered if line.strip()}
    lines = {n: line for n, line in lines.items() if line.split()[0] != "#"} or lines
    has_pem = any(map(PEM_BEGIN.search, lines.values()))
    settings = {number: list(_settings(line)) for number, line in lines.items()}
    fields = list(_paired(field for each in settings.values() for field in each))
    if has_pem:
        # Tools print public numbers around a key.
        unknown = (Secrecy.UNKNOWN, Secrecy.LIKELY)
        return [replace(f, secrecy=Secrecy.PUBLIC) if f.secrecy in unknown else f for f in fields]
    others = {
        number: line
        for number, line in lines.items()
        if not settings[number]
        and not line.startswith("-----")
        and not ((fields or is_config) and _FURNITURE.fullmatch(line))
    }
    if is_config:
        return fields + [ConfigField((), line, Secrecy.UNKNOWN, n) for n, line in others.items()]
    if len(lines) > 1:
        return fields + _bare_lines(others, "\n".join(lines.values()))
    if any(field.secrecy is Secrecy.SECRET for field in fields):
        return fields
    # A password may look like a setting.
    is_setting = any(re.fullmatch(r"[A-Z_]{4,}", "".join(field.path)) for field in fields)
    whole = "".join(lines.values())
    return fields + _bare(whole, None, has_public_parts=is_setting)


def _table_fields(text: str) -> list[ConfigField]:
    """Return the cells of a CSV file, if its first line names a secret column."""
    header, *rows = text.strip().split("\n")
    if not rows or not (match := re.fullmatch(r'[\w ."-]++([,;\t])[\w ."\t,;-]++', header)):
        return []
    try:
        names, *table = csv.reader([header, *(row + "\n" for row in rows)], delimiter=match[1])
    except csv.Error:
        return []
    is_even = all(len(row) in (0, len(names)) for row in table)
    has_secret = any(secrecy_of([name]) is Secrecy.SECRET for name in names)
    if not is_even or not has_secret or any(map(may_be_secret, names)):
        return []
    cells = (cell for row in table for cell in zip(names, row, strict=False))
    return [ConfigField((name.strip(),), value, secrecy_of([name])) for name, value in cells]


def _paired(fields: Iterable[ConfigField]) -> Iterator[ConfigField]:
    """Give each `value` the `name` before it, as a template of a Kubernetes manifest needs."""
    name = None
    for field in fields:
        if name and field.path == ("value",):
            yield replace(field, path=(name,), secrecy=secrecy_of([name]))
        else:
            yield field
        if field.path:
            name = field.text if field.path == ("name",) else None


def _settings(line: str) -> Iterator[ConfigField]:
    if begin := PEM_BEGIN.search(line):
        before, block = line[: begin.start()], line[begin.start() :]
        name = tuple(re.findall(r"([\w.-]{1,128})[\"']?\s?[=:][\s\"']*$", before[-200:]))
        yield from _settings(before)
        yield ConfigField(name, block, Secrecy.UNKNOWN)
        return
    if defined := _DEFINITION.match(line):
        variable, value = (
            defined["name"] or defined["variable"],
            defined["value"] or defined["rest"],
        )
        yield ConfigField((variable,), value or "", secrecy_of([variable]))
        return
    if line.startswith('Environment="'):  # systemd quotes each item
        yield ConfigField(("Environment",), line.partition("=")[2], Secrecy.UNKNOWN)
        return
    found = list(_ASSIGNMENT.finditer(line))
    if not found or "://" in line[: found[0].start()]:
        return
    for each in found:
        value = next(group for group in each.groups()[1:] if group is not None)
        if each["rest"]:
            value = re.sub(r"(?<=\S{8})\s#.*|;$", "", value).strip().lstrip("\"'")
        if not _KEY_SIZE.match(value):
            yield ConfigField((each["name"],), value, secrecy_of([each["name"]]))
    yield ConfigField((), _ASSIGNMENT.sub(" ", line), Secrecy.UNKNOWN)


def _bare(line: str, number: int | None, has_public_parts: bool = False) -> list[ConfigField]:
    if entry := _PGPASS.match(line) or _USER_LIST.fullmatch(line):
        password = ConfigField(("password",), re.sub(r"\\(.)", r"\1", entry[1]), Secrecy.SECRET)
        return [password, ConfigField((), line, Secrecy.GIVEN, number, has_public_parts=True)]
    if (setting := _SPACED.fullmatch(line)) and secrecy_of([setting[1]]) is Secrecy.SECRET:
        value = ConfigField((setting[1],), setting[2], Secrecy.SECRET)
        return [value, ConfigField((), line, Secrecy.GIVEN, number)]
    texts = dict.fromkeys((line.strip("\"',"), line))
    return [ConfigField((), text, Secrecy.GIVEN, number, has_public_parts) for text in texts]


def _bare_lines(lines: dict[int, str], everything: str) -> list[ConfigField]:
    """Return the fields of lines that may be one wrapped secret, or hold a secret each."""
    whole = "\n".join(lines.values())
    if phrases := find_phrases(whole) or find_phrases(everything):
        # A single word of a phrase is no secret, and nor is a heading.
        words = {word for phrase in phrases for word in phrase.words}
        fields = [ConfigField((), " ".join(phrase.words), Secrecy.GIVEN) for phrase in phrases]
        own = {n: line for n, line in lines.items() if words.issuperset(words_of(line))}
        fields.append(ConfigField((), "\n".join(own.values()), Secrecy.UNKNOWN))
        lines = {n: line for n, line in lines.items() if n not in own and line[-1] != ":"}
    elif decodings(whole) and not any(" " in line and line.istitle() for line in lines.values()):
        fields = [ConfigField((), whole, Secrecy.GIVEN)]
        # The last line of one wrapped secret may be too short to search, which is no gap.
        lines = {number: line for number, line in lines.items() if len(line) >= 16} or lines
    else:
        fields = [ConfigField((), whole, Secrecy.GIVEN, has_public_parts=True)] if whole else []
    return fields + [field for number, line in lines.items() for field in _bare(line, number)]
