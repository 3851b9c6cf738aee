"""What must be done with the raw command line, as its parser may yet refuse it."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from pudica.validators.common.discretion import without_arguments

REPORTING = ("run", "scan", "check", "bench", "profile", "defects", "report")
READING_REPORTS = ("bench", "report")


class DiscreetStream(io.TextIOWrapper):
    """A text stream that leaves out the arguments that could be secret, whoever writes to it."""

    def __init__(self, stream: TextIO, arguments: Sequence[str]) -> None:
        super().__init__(stream.buffer, stream.encoding, stream.errors, line_buffering=True)
        self._arguments = arguments

    def write(self, text: str, /) -> int:
        super().write(without_arguments(text, self._arguments) if isinstance(text, str) else text)
        return len(text)


def withdraw_earlier_pass(arguments: Sequence[str]) -> None:
    """Replace a pass in the command's --out, unless that report is what the command is to read."""
    if not any(word.partition("=")[0] == "--out" for word in arguments):
        return
    from pudica.lab.output.checkpoints import withdraw_pass
    from pudica.lab.output.command_line import options_in

    command, *rest = arguments
    options, others = options_in(command, rest)
    given = dict(options)
    if command not in REPORTING or "--help" in given or not given.get("--out"):
        return
    folder = Path(str(given.pop("--out")))
    read = (Path(word).absolute() for word in (*others, *given.values()) if word)
    own = (folder.absolute(), folder.absolute() / "report.json")
    if not (command in READING_REPORTS and any(path in own for path in read)):
        withdraw_pass(folder, command)
