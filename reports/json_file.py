"""The report as JSON."""

import json
from dataclasses import asdict

from pudica.reports.report import SCHEMA, Report


def to_json(report: Report) -> str:
    return json.dumps({"schema": SCHEMA} | asdict(report), indent=2) + "\n"
