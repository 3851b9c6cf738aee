"""What the SGX/SEV study found on its own machines (section V), to stand beside our rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pudica.reports.curves import SGX_LIMIT_KIB
from pudica.validators.common.table import Row, Table


class _Finding(NamedTuple):
    """One finding, in the terms of `kept` where the study's text has a number."""

    figure: int
    subject: str
    on_sgx: str
    on_sev: str
    covers: Callable[[Row], bool]
    of_energy: bool = False


def _memory(is_stress: bool, least_kib: float, most_kib: float = 1e9) -> Callable[[Row], bool]:
    def covers(row: Row) -> bool:
        fits = least_kib <= float(row["kib"] or 0) <= most_kib
        return fits and str(row["workload"]).startswith("stress-ng") == is_stress

    return covers


def _having(**cells: str | int) -> Callable[[Row], bool]:
    return lambda row: cells.items() <= row.items()


def _load(records: int) -> Callable[[Row], bool]:
    return _having(workload="load", records=records)


_EQUAL = "about 1"
_FINDINGS = {
    "memory": [
        _Finding(4, "stress-ng, 4 MiB", "1", "1", _memory(True, 0, 4096)),
        _Finding(
            4,
            "stress-ng, past 93.5 MiB",
            "down to 0.05",
            "near 1; less if random",
            _memory(True, SGX_LIMIT_KIB),
        ),
        _Finding(5, "sweep, up to 256 KiB", "1", "1", _memory(False, 0, 256)),
        _Finding(
            5,
            "sweep, past 93.5 MiB",
            "far lower, most if random",
            "very near 1",
            _memory(False, SGX_LIMIT_KIB),
        ),
        _Finding(
            6,
            "energy of stress-ng, past 93.5 MiB",
            "more than plain",
            "as plain, within 3.7%",
            _memory(True, SGX_LIMIT_KIB),
            of_energy=True,
        ),
    ],
    "redis": [
        # It gives the time that SGX adds: 24%, 76% and 127% to a load, and about 10% to a scan.
        _Finding(7, "load, smallest size", "0.81", _EQUAL, _load(1_000)),
        _Finding(7, "load, middle size", "0.57", _EQUAL, _load(10_000)),
        _Finding(7, "load, past 93.5 MiB", "0.44", _EQUAL, _load(100_000)),
        _Finding(7, "scan", "about 0.91", _EQUAL, _having(workload="scan")),
        _Finding(8, "latency of workload A", "worse", "worse", _having(by="latency")),
    ],
    "pubsub": [
        _Finding(9, "latency", "clearly worse", "worse", _having(by="latency")),
        _Finding(10, "energy", "much as plain", "much as plain", _having(), of_energy=True),
    ],
}


def _energy_ratio(row: Row) -> float | None:
    pairs = ("under_joules_each", "joules_each"), ("joules_each", "baseline_joules_each")
    for protected, plain in ((row.get(one), row.get(other)) for one, other in pairs):
        if isinstance(protected, float) and isinstance(plain, float) and plain > 0:
            return protected / plain
    return None


def _ours(finding: _Finding, rows: Sequence[Row]) -> str | None:
    cells = (_energy_ratio(r) if finding.of_energy else r.get("kept") for r in rows)
    if not (values := [cell for cell in cells if isinstance(cell, float)]):
        return None
    span = " to ".join(dict.fromkeys(f"{value:.3g}" for value in (min(values), max(values))))
    return f"{span} times plain" if finding.of_energy else span


def beside(part: str, rows: Sequence[Row]) -> Table:
    """Return the study's findings for a part, each with the range of our rows that it covers."""
    compared: list[Row] = [
        {
            "figure": finding.figure,
            "subject": finding.subject,
            "paper_on_sgx": finding.on_sgx,
            "paper_on_sev": finding.on_sev,
            "ours": _ours(finding, [*filter(finding.covers, rows)]),
        }
        for finding in _FINDINGS[part]
    ]
    note = (
        "The share of speed that was kept, unless it is of energy. The paper's columns are theirs, "
        "from the text of the SGX/SEV study: SGX on a Xeon E3-1275 v6 (through Graphene, but for a "
        "port of stress-ng), and SEV on an EPYC 7281, with energy measured at the plug. Ours is "
        "this run, and needs --under or --baseline."
    )
    return Table(f"{part}_paper", f"The paper's findings for {part}, beside ours", compared, note)
