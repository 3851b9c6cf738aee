"""What may be said of a program that has failed, without repeating a secret of the user's."""

import os
import re
import shutil
from pathlib import Path

from pudica.lab.check.canaries import Placeholders
from pudica.lab.check.capture.labels import without_random_words
from pudica.lab.check.capture.revealing import revealing
from pudica.lab.check.key_use import tail
from pudica.lab.inputs.scenario import Scenario
from pudica.validators.common.discretion import could_be_secret
from pudica.validators.search.scanner import Scanner

OUTPUT_SHOWN = 200
SHORTEST_SECRET = 4


def _last_line(path: Path) -> str:
    return tail(path).decode(errors="replace").strip().rpartition("\n")[2]


def _names_a_file(word: str, scenario: Scenario, places: Placeholders) -> bool:
    """Whether the word is a path, for all that the lab can tell; a secret is none."""
    is_placeholder = word.startswith("{") and places.fill(word).startswith("/")
    return is_placeholder or os.path.lexists(scenario.folder / word)


def program_title(scenario: Scenario, places: Placeholders) -> str | None:
    """Return the command's first word, unless it could be a secret that was put in its place."""
    word = scenario.command[0]
    if _names_a_file(word, scenario, places) or shutil.which(word):
        return word
    # A mistyped name helps the user. But their own secret may be short, and look like one.
    is_doubtful = "/" not in word and bool(scenario.keys or scenario.derived)
    return None if is_doubtful or could_be_secret(word) else word


def cannot_run(scenario: Scenario, places: Placeholders) -> str:
    """Return the message for a program that the launcher could not execute."""
    failed, _, cause = _last_line(places.output).rpartition(": ")
    title = "seccomp" if failed == "seccomp" else program_title(scenario, places)
    return f"cannot run {title or 'the program that the command names first'}: {cause}"


def last_words(
    output: Path | None, scenario: Scenario, places: Placeholders, scanner: Scanner
) -> str:
    """Return the last line of `output`, to end a message with, if all keys are canaries.

    A program can print the user's own key in more ways than any search knows. Even without one,
    its arguments and variables may hold a password, so the line does not repeat those.
    """
    if not output:
        return ""
    if scenario.keys or scenario.derived:
        return " (its output is withheld, as it might show your key)"
    line = _last_line(output)
    if "\ufffd" in line or not line.expandtabs().isprintable():
        return " (its output is not text)"
    canaries = [secret.value for key in places.keys.values() for secret in key.secrets]
    if revealing([line], canaries, scanner):
        return " (its output is withheld, as it shows a key)"
    values = [re.sub(r"^(--?)?[\w.-]+=", "", word) for word in scenario.command[1:]]
    parts = {
        part.strip() for text in (*values, *scenario.env.values()) for part in text.split("\n")
    }
    for part in sorted(parts, key=len, reverse=True):
        if len(part) >= SHORTEST_SECRET and not _names_a_file(part, scenario, places):
            line = line.replace(part, "...")
    return f": {without_random_words(line)[:OUTPUT_SHOWN]}" if line else ""
