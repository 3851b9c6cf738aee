"""Runs `pudica scan`, and reads its plainest command lines without loading the parser."""

import gc
import os
from pathlib import Path
from typing import Any, NoReturn

from pudica.lab.commands.console import checkpoint, finish, prepare_folder, progress
from pudica.lab.inputs.kinds import OnePath, Option, Paths, Switch, options_of
from pudica.lab.inputs.options import ScanOptions

_OWN: dict[str, Option[Any, Any]] = {
    "as_json": Switch("--json", None, ""),
    "out": OnePath("--out", None, ""),
}


def run_scan(options: ScanOptions, as_json: bool, out: Path | None) -> NoReturn:
    """Scan, print and save the report, and exit by its verdict."""
    # What is loaded now lives to the end, so the collector would only walk through it in vain.
    gc.disable()
    try:
        from pudica.lab.scan.dumps import DumpScan

        search = DumpScan(options)
        gc.freeze()
    finally:
        gc.enable()
    prepare_folder(out, as_json)
    report = search.run(checkpoint)
    gc.disable()
    try:
        finish(report, as_json, out)
    finally:
        gc.freeze()
        gc.enable()


def _is_plain_path(word: str) -> bool:
    """Whether the parser would take the word as a path, and have nothing to say of it."""
    if not word or (word.startswith("-") and word != "-"):
        return False
    return os.access(word, os.R_OK) or not os.path.lexists(word)


def read_plain_scan(arguments: list[str]) -> tuple[ScanOptions, bool, Path | None] | None:
    """Return what the parser would pass to the command, if there are only switches and paths.

    Anything else, and so every mistake, gives None and is left to the parser.
    """
    options = options_of(ScanOptions) | _OWN
    names = {option.flag: name for name, option in options.items()}
    given: dict[str, Any] = {}
    words = iter(arguments)
    for word in words:
        flag = word if word.startswith("--") else ""
        if flag not in names:
            return None
        name, option = names[flag], options[names[flag]]
        if not option.takes_value:
            given[name] = True
            continue
        path = next(words, "") if flag else word
        if not (isinstance(option, Paths | OnePath) and _is_plain_path(path)):
            return None
        given[name] = (
            [*given.get(name, ()), Path(path)] if isinstance(option, Paths) else Path(path)
        )
    as_json, out = given.pop("as_json", False), given.pop("out", None)
    return ScanOptions(**given, progress=progress), as_json, out
