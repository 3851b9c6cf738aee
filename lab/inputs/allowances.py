"""Reads the tables of a scenario that say which copies of a key are accepted."""

from collections.abc import Sequence

from pudica.lab.inputs.toml_table import TomlTable
from pudica.lab.verdicts.policy import SESSION_SECRET, Allowance
from pudica.validators.errors import InputError
from pudica.validators.places import Region

MOMENTS = ("before", "during", "after", "crash", "exit", "frees")
SCAN = "scan"  # what `when` calls the one moment of a dump
SECRETS = ("p", "q", "d", "dp", "dq", "qinv", "master", "key", SESSION_SECRET)


def _allowance(table: TomlTable, when: Sequence[str]) -> Allowance:
    allowance = Allowance(
        when,
        table.strings("secret", SECRETS),
        table.strings("encoding"),
        table.strings("where"),
        table.count("max"),
        table.strings("region", [*Region]),
        table.strings("symbol"),
    )
    table.close()
    return allowance


def _has_no_condition(allowance: Allowance) -> bool:
    return allowance == Allowance([], [], [], [], None, [], [])


def scenario_allowance(values: object, step_names: Sequence[str]) -> Allowance:
    """Return what an [[allow]] accepts. Its `when` may name the steps."""
    table = TomlTable(values, "[[allow]]")
    allowance = _allowance(table, table.strings("when", (*MOMENTS, SCAN, *step_names)))
    if _has_no_condition(allowance):
        raise InputError("an [[allow]] with no condition would allow every leak")
    return allowance


def step_allowance(values: object) -> Allowance:
    """Return what a [[step.allow]] accepts. It has no `when`, as it belongs to its step."""
    allowance = _allowance(TomlTable(values, "[[step.allow]]"), [])
    if _has_no_condition(allowance):
        raise InputError(
            "a [[step.allow]] with no condition would allow every leak; "
            "if that is meant, name the step in the `when` of an [[allow]]"
        )
    return allowance
