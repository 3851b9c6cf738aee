"""One benchmark, from what the command or the API's caller asked for."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from pudica.lab.bench.baseline import Baseline
from pudica.lab.bench.cost.launcher import Launcher
from pudica.lab.bench.cost.rows import COST_PARTS
from pudica.lab.bench.plan import BenchPlan
from pudica.lab.bench.runner import PARTS, run_bench
from pudica.reports.report import Report
from pudica.targets.host.cache import Progress
from pudica.targets.host.machine import this_machine
from pudica.validators.errors import InputError

ONLY_BY_NAME = ("soak", "xomos", *COST_PARTS)
RANGES = {"rounds": range(1, 1001), "soak_seconds": range(1, 86401), "tolerance": range(100)}


class Benchmark:
    """Checks the options and reads the baseline at once, so that `run` may overwrite its file."""

    def __init__(
        self,
        parts: Sequence[str],
        libcrypto: Sequence[Path],
        rounds: int,
        soak_seconds: int,
        baseline: Path | None,
        tolerance: int,
        under: str | Sequence[str] | None = None,
        loopback: bool = False,
    ) -> None:
        numbers = rounds, soak_seconds, tolerance
        for (name, allowed), value in zip(RANGES.items(), numbers, strict=True):
            if not isinstance(value, int) or value not in allowed:
                raise InputError(f"{name} is from {allowed[0]} to {allowed[-1]}, not {value!r}")
        if unknown := [part for part in parts if part not in PARTS]:
            raise InputError(f"there is no part {unknown[0]!r}: choose from {', '.join(PARTS)}")
        self._launcher = None if under is None else Launcher.parse(under)
        if self._launcher or loopback:
            parts = parts or COST_PARTS
            if others := [part for part in parts if part not in COST_PARTS]:
                option = "--under" if self._launcher else "--loopback"
                raise InputError(
                    f"{option} is for the parts {', '.join(COST_PARTS)}; "
                    f"{others[0]} measures Pudica's own code, and runs without it"
                )
        self._loopback = loopback
        self._named = bool(parts)
        self._parts = [p for p in PARTS if (p in parts if parts else p not in ONLY_BY_NAME)]
        self._libcrypto, self._rounds, self._soak_seconds = libcrypto, rounds, soak_seconds
        self._baseline = None
        if baseline:
            self._baseline = Baseline.load(
                baseline, self._parts, tolerance / 100, self._launcher, loopback
            )

    def run(
        self, progress: Progress, checkpoint: Callable[[Report], None] = lambda _: None
    ) -> Report:
        """Run the parts, and return their report. `checkpoint` gets it before each part."""
        with tempfile.TemporaryDirectory(prefix="pudica-") as folder:
            plan = BenchPlan(
                this_machine(),
                Path(folder),
                self._rounds,
                self._soak_seconds,
                progress,
                self._libcrypto,
                launcher=self._launcher,
                loopback=self._loopback,
                earlier_rows=self._baseline.cost_rows if self._baseline else {},
            )
            return run_bench(plan, self._parts, self._named, self._baseline, checkpoint)
