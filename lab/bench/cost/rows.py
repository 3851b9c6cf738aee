"""The names by which the rows of two reports are matched."""

from pudica.validators.common.table import Row

COST_PARTS = ("memory", "redis", "pubsub")  # and their tables
KEPT, TO_BASELINE = "kept", "to the baseline"
_UNITS = {"kib": "KiB", "records": "records", "bytes": "bytes", "rate": "a second"}


def row_name(row: Row) -> str:
    """Return the workload with its size and rate, such as "random read, 64 KiB"."""
    sizes = (f"{row[column]} {unit}" for column, unit in _UNITS.items() if column in row)
    return ", ".join([str(row.get("workload")), *sizes])


def ratio_name(row: Row, has_launcher: bool) -> str:
    """Return the name of the row's `kept` in the table of ratios."""
    return f"{row_name(row)}, {KEPT if has_launcher else TO_BASELINE}"
