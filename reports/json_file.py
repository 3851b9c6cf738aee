"""The report as JSON: writing, reading, and the schema."""

import json
import math
from dataclasses import fields, is_dataclass
from typing import Any

from pudica.reports.migration import with_place_fields
from pudica.reports.report import SCHEMA, Report
from pudica.reports.verdict import Verdict
from pudica.validators.errors import InputError

MAX_DIGITS = 100
RUN_VERDICTS = [Verdict.PASS, Verdict.FAIL, Verdict.INCONCLUSIVE]


def _plain(value: object) -> object:
    """Return the value in JSON's own types.

    Details can hold anything. Of what JSON lacks, such as bytes, only the type is named.
    """
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value) if each.repr}
    if isinstance(value, dict):
        return {str(_plain(key)): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(each) for each in value]
    return f"<{type(value).__name__}>"


def json_data(report: Report) -> dict[str, Any]:
    """Return the report as dicts and lists, with the number of its schema."""
    data = _plain(report)
    assert isinstance(data, dict)
    return {"schema": SCHEMA} | data


def to_json(report: Report) -> str:
    return json.dumps(json_data(report), indent=2) + "\n"


def _whole_number(digits: str) -> int:
    if len(digits) > MAX_DIGITS:
        raise ValueError(f"a number has over {MAX_DIGITS} digits")
    return int(digits)


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Return a JSON object's members, and refuse a name that comes twice.

    Of two verdicts, a person would read the first and Python the last.
    """
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("an object has a name twice")
    return members


def from_json(text: str) -> Report:
    """Return the report in the text. Raise InputError unless it fits this schema."""
    import msgspec

    try:
        data = json.loads(text, parse_int=_whole_number, object_pairs_hook=_object)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not JSON: {error}") from None
    if not isinstance(data, dict) or "schema" not in data:
        raise InputError("it is not a report: it names no schema")
    if data["schema"] != SCHEMA:
        raise InputError(f"it has schema {data['schema']!r:.20}; this Pudica reads {SCHEMA}")
    try:
        report = msgspec.convert(_plain(data), Report)
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise InputError(f"it is not a valid report: {error}") from None
    if report.verdict not in RUN_VERDICTS:
        raise InputError(f"it is not a valid report: {report.verdict} is no verdict of a run")
    for case, saved_case in zip(report.cases, data["cases"], strict=True):
        for number, saved in enumerate(saved_case.get("findings", ())):
            if "region" not in saved:
                case.findings[number] = with_place_fields(case.findings[number], report.is_search)
    return report


def json_schema() -> dict[str, Any]:
    """Return the report's JSON Schema. It is made from the types, so the two cannot differ."""
    import msgspec

    _, types = msgspec.json.schema_components([Report], schema_hook=lambda _: {"title": "Any"})
    root = types.pop("Report")
    root["required"] = ["schema", *root["required"]]
    root["properties"] = {"schema": {"const": SCHEMA}} | root["properties"]
    root["properties"]["verdict"] = {"enum": RUN_VERDICTS}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **root,
        "title": f"Pudica report, schema {SCHEMA}",
        "if": {"properties": {"complete": {"const": False}}, "required": ["complete"]},
        "then": {"properties": {"verdict": {"not": {"const": Verdict.PASS}}}},
        "$defs": _plain(types),
    }
