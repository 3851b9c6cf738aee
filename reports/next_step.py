"""The command to run next. It is made from `Report.repeat`, which holds no secret."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pudica.reports.causes import LeakCause
from pudica.reports.remedies import CopyOwner
from pudica.reports.report import Report
from pudica.reports.text import shell_line
from pudica.validators.common.discretion import WITHHELD

BASELINE, FOLDER = "pudica-baseline.toml", "pudica-report"
LONGEST_COMMAND = 280


class NextStep(NamedTuple):
    """Advice in words, and the command that follows it if there is one to paste."""

    words: str
    command: str = ""


def _own_words(report: Report) -> list[str]:
    """Return the command line up to the user's program, whose options are not Pudica's."""
    words = report.repeat
    return words[: words.index("--")] if "--" in words else words


def option_value(report: Report, option: str) -> str:
    """Return the value that the command gave the option, or "" if none can be shown."""
    words, found = _own_words(report), ""
    for before, word in zip(["", *words], words, strict=False):
        if before == option or word.startswith(f"{option}="):
            found = word.removeprefix(f"{option}=")
    return "" if found == WITHHELD else found


def _again(report: Report, purpose: str, added: Sequence[str], dropped: str = "") -> NextStep:
    """Return the same command with more options, and without the option `dropped` and its value."""
    own = _own_words(report)
    kept = [
        w
        for before, w in zip(["", *own], own, strict=False)
        if not dropped or dropped not in (before, w)
    ]
    command = shell_line([*kept, *added, *report.repeat[len(own) :]])
    # The report lacks the values of --env, and whatever was piped into a file named "-".
    is_whole = not ({"--env", "-"} & {*own} or any(WITHHELD in word for word in report.repeat))
    if is_whole and len(command) <= LONGEST_COMMAND:
        return NextStep(f"{purpose}:", command)
    instead = f" instead of {dropped}" if dropped and dropped in own else ""
    return NextStep(f"{purpose}, run the same command with {shell_line(added)}{instead}.")


def next_step(report: Report, causes: Sequence[LeakCause]) -> NextStep | None:
    """Return what to do after a `check`: explain its copies, fix them, or accept them."""
    if report.command != "check":
        return None
    is_typed = report.repeat[:2] == ["pudica", "check"]
    if report.has_passed and is_typed and (written := option_value(report, "--write-baseline")):
        return _again(
            report, "To fail on new copies only", ["--baseline", written], "--write-baseline"
        )
    if not causes:
        return None
    owners = {cause.remedy.owner for cause in causes}
    was_tried = "--explain" in _own_words(report) or any(
        cause.is_explained or cause.unexplained for cause in causes
    )
    if not was_tried:
        purpose = "To name the code that left each copy"
        return (
            _again(report, purpose, ["--explain"])
            if is_typed
            else NextStep(f"{purpose}, pass explain=True.")
        )
    if CopyOwner.USER in owners:
        return NextStep("Next, make the first fix above, and run the same check again.")
    # A check that was cut off may not have got as far as naming the user's own code.
    if not (is_typed and report.complete) or option_value(report, "--write-baseline"):
        return None
    purpose = (
        "To accept the copies that you cannot remove, and fail on new ones"
        if CopyOwner.UNKNOWN in owners
        else "Only copies of libraries or runtimes remain. To accept them, and fail on new ones"
    )
    file = option_value(report, "--baseline") or BASELINE
    return _again(report, purpose, ["--write-baseline", file], "--baseline")


def way_to_detail(report: Report, is_only_step: bool) -> NextStep | None:
    """Return where the report's page is, or how to get one."""
    if folder := option_value(report, "--out") or option_value(report, "--pudica-out"):
        return NextStep(f"The detail is in {folder.rstrip('/')}/report.html")
    if report.repeat[:1] != ["pudica"]:
        return None
    if is_only_step:
        return _again(report, "For the detail", ["--out", FOLDER])
    return NextStep(f"For the detail, add --out {FOLDER}.")


def saved_detail(saved: Path, out: Path | None) -> NextStep:
    """Return where the page of a saved report is, or how to make it without another run."""
    page = (out or (saved if saved.is_dir() else saved.parent)) / "report.html"
    if out or ((saved.is_dir() or saved.name == "report.json") and page.is_file()):
        return NextStep(f"The detail is in {page}")
    command = shell_line(["pudica", "report", str(saved), "--out", FOLDER])
    if len(command) > LONGEST_COMMAND:
        return NextStep(f"For the detail, add --out {FOLDER}.")
    return NextStep("For the detail:", command)
