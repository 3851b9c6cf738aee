"""Opens a report that was saved as JSON."""

import os
from pathlib import Path

from pudica.lab.verdicts.saved import against_a_pass
from pudica.reports.json_file import from_json
from pudica.reports.report import Report
from pudica.validators.common.files import decode_text, read_small
from pudica.validators.errors import InputError

MAX_SIZE = 256 << 20


def load_report(path: str | os.PathLike[str]) -> Report:
    """Read a report.json, or the one in a folder. Refuse a pass that its content contradicts."""
    file = Path(path, "report.json") if os.path.isdir(path) else Path(path)
    text = decode_text(read_small(file, MAX_SIZE, "report"))
    try:
        if text is None:
            raise InputError("it is not text")
        report = from_json(text)
        if report.has_passed and (cause := against_a_pass(report)):
            raise InputError(f"it is not a valid report: it says pass, but {cause}")
        return report
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
