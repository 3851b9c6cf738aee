"""The files of a report."""

import importlib
import os
from pathlib import Path

from pudica.reports.report import Report
from pudica.validators.common.files import write_atomically
from pudica.validators.errors import InputError

JSON = "report.json"
# Each writer is loaded only when it is needed. The JSON is last, so that it vouches for the rest.
FILES = {
    "junit.xml": ("junit", "to_junit"),
    "report.sarif": ("sarif", "to_sarif"),
    "summary.md": ("markdown", "to_markdown"),
    "report.html": ("page", "to_html"),
    JSON: ("json_file", "to_json"),
}


def make_folder(folder: Path) -> None:
    """Make the folder if need be. Raise InputError unless it can be written to."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"cannot write into the folder {folder}")


def render(report: Report, name: str) -> bytes:
    """Return the content of the report's file `name`, which is one of FILES."""
    module, function = FILES[name]
    text: str = getattr(importlib.import_module(f"{__package__}.{module}"), function)(report)
    return text.encode()


def write_report(report: Report, folder: str | os.PathLike[str]) -> None:
    """Write every format into the folder, which is made if need be."""
    make_folder(Path(folder))
    for name, data in {name: render(report, name) for name in FILES}.items():
        write_atomically(Path(folder, name), data)
