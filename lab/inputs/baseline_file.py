"""Reads and writes a baseline, as TOML. The format is described in docs/fixing.md."""

from collections import Counter
from dataclasses import fields
from pathlib import Path

from pudica.lab.inputs.toml_table import TomlTable, load_toml
from pudica.lab.verdicts.baseline import KnownCopies, KnownCopy
from pudica.reports.text import printable
from pudica.validators.common.files import decode_text, read_small, write_atomically
from pudica.validators.errors import InputError

VERSION, MAX_FILE_SIZE, MAX_COPIES = 1, 1 << 20, 10_000
REQUIRED = ("when", "key", "secret", "form", "length")
HEAD = (
    "# The copies of keys that `pudica check --baseline` accepts; any other fails.\n"
    "# An attacker can read these all the same. Delete each entry once it is fixed.\n"
)


def _entry(values: object) -> tuple[KnownCopy, int]:
    table = TomlTable(values, "[[copy]]")
    texts = {
        each.name: table.text(each.name) for each in fields(KnownCopy) if each.name != "length"
    }
    kind, count = KnownCopy(length=table.count("length") or 0, **texts), table.count("count")
    table.close()
    if lacking := [name for name in REQUIRED if not getattr(kind, name)]:
        raise InputError(f"a [[copy]] needs {lacking[0]}")
    return kind, 1 if count is None else count


def _parse(document: object) -> KnownCopies:
    table = TomlTable(document, "a baseline")
    if (version := table.count("version")) != VERSION:
        has = "no version" if version is None else f"format version {version}"
        raise InputError(f"it has {has}; this Pudica reads baselines of version {VERSION}")
    known: KnownCopies = Counter()
    for kind, count in map(_entry, table.take("copy", (list,), "written [[copy]]", [])):
        known[kind] += count
    table.close()
    if known.total() > MAX_COPIES:
        raise InputError(f"it accepts more than {MAX_COPIES:,} copies")
    return +known


def load_baseline(path: Path) -> KnownCopies:
    """Return how many copies of each kind the file accepts."""
    return load_toml(path, MAX_FILE_SIZE, "baseline", _parse)


def check_writable(path: Path) -> None:
    """Refuse a path that cannot take a baseline, or that holds something else, such as a key."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: it is a folder, or its folder does not exist")
    if path.is_file() and path.stat().st_size:
        text = decode_text(read_small(path, MAX_FILE_SIZE, "baseline")) or ""
        if "[[copy]]" not in text and HEAD.partition(";")[0] not in text:
            raise InputError(f"{path} exists and is no baseline, so it is not overwritten")


def save_baseline(path: Path, known: KnownCopies) -> None:
    """Write the kinds in a fixed order, one field to a line, so that a diff is easy to read."""
    import tomli_w

    parts = [f"{HEAD}version = {VERSION}\n"]
    order = ("when", "key", "secret", "part", "form", "region", "usage", "writer")
    for kind, count in sorted(known.items()):
        texts = {name: printable(getattr(kind, name)) for name in order if getattr(kind, name)}
        parts.append("[[copy]]\n" + tomli_w.dumps(texts | {"length": kind.length, "count": count}))
    write_atomically(path, "\n".join(parts).encode())
