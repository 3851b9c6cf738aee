"""The Python API. Only the names in `__all__` are public; see docs/api.md."""

import inspect
import os
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from pudica.attacks.base import Attack, Checked, Denied, Observations, Scene, Taken
from pudica.lab.check.checker import check_program
from pudica.lab.inputs.kinds import File, Files, type_taken
from pudica.lab.inputs.options import CheckOptions, ScanOptions
from pudica.lab.inputs.scenario import scenario_of
from pudica.lab.output.provenance import now, stamped
from pudica.lab.output.saved import load_report
from pudica.lab.run.catalogue import own_targets, pick
from pudica.lab.run.plan import make_plan
from pudica.lab.run.settings import Settings
from pudica.lab.scan.dumps import DumpScan
from pudica.reports.comparison import compare
from pudica.reports.folder import write_report
from pudica.reports.report import Case, Report
from pudica.reports.verdict import Verdict
from pudica.targets.base import Capability, Service, Setup, Target
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import Machine
from pudica.targets.process.service import ProcessService
from pudica.targets.protocol.client import Client
from pudica.validators.capture import MemoryCapture
from pudica.validators.encodings.form import Form
from pudica.validators.errors import InputError, PudicaError
from pudica.validators.findings import Finding, Problem
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.keys.weights import weights_of
from pudica.validators.places import Place, Region, Usage

__all__ = [
    "Attack",
    "Capability",
    "Case",
    "Checked",
    "Client",
    "Denied",
    "Evidence",
    "Finding",
    "Form",
    "InputError",
    "Kind",
    "Machine",
    "MemoryCapture",
    "Observations",
    "Place",
    "Problem",
    "ProcessService",
    "PudicaError",
    "Region",
    "Report",
    "Scene",
    "Secret",
    "Service",
    "Setup",
    "Taken",
    "Target",
    "Usage",
    "Verdict",
    "bench",
    "builtin_target",
    "check",
    "compare",
    "load_report",
    "run",
    "scan",
    "weights_of",
    "write_report",
]

Progress = Callable[[str], None]
Arguments = ParamSpec("Arguments")
Options = TypeVar("Options")


def _names(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _taking(
    kind: Callable[Arguments, Options],
) -> Callable[[Callable[[Options], Report]], Callable[Arguments, Report]]:
    """Make a function of one dataclass of options take that class's fields as its arguments."""

    def decorate(work: Callable[[Options], Report]) -> Callable[Arguments, Report]:
        @wraps(work)
        def function(*arguments: Arguments.args, **named: Arguments.kwargs) -> Report:
            started = now()
            return stamped(work(kind(*arguments, **named)), started)

        fields = inspect.signature(kind).parameters.values()
        parameters = [each.replace(annotation=type_taken(each.annotation)) for each in fields]
        function.__annotations__ = {each.name: each.annotation for each in parameters} | {
            "return": Report
        }
        vars(function)["__signature__"] = inspect.Signature(parameters, return_annotation=Report)
        return function

    return decorate


def builtin_target(name: str) -> Target:
    """Return one of Pudica's own targets, to build on or to name as a control."""
    return pick({target.name: target for target in own_targets()}, [name], "target")[0]


def run(
    targets: str | Sequence[str] = (),
    attacks: str | Sequence[str] = (),
    *,
    everything: bool = False,
    require_native: bool = False,
    bits: int = Settings.bits,
    splits: int | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    progress: Progress = lambda _: None,
) -> Report:
    """Attack the lab's targets, as `pudica run` does."""
    started, names = now(), (_names(targets), _names(attacks))
    plan = make_plan(*names, everything, require_native, bits, splits, seed=seed, jobs=jobs)
    return stamped(plan.run(progress), started)


def bench(
    parts: str | Sequence[str] = (),
    *,
    libcrypto: Files = (),
    rounds: int = 9,
    soak_seconds: int = 60,
    baseline: File | None = None,
    tolerance: int = 10,
    under: str | Sequence[str] | None = None,
    loopback: bool = False,
    progress: Progress = lambda _: None,
) -> Report:
    """Time the service, or workloads `under` a launcher, as `pudica bench` does."""
    from pudica.lab.bench.benchmark import Benchmark

    started, earlier = now(), Path(baseline) if baseline else None
    libraries = [*map(Path, [libcrypto] if isinstance(libcrypto, str | os.PathLike) else libcrypto)]
    benchmark = Benchmark(
        _names(parts), libraries, rounds, soak_seconds, earlier, tolerance, under, loopback
    )
    return stamped(benchmark.run(progress), started)


@_taking(ScanOptions)
def scan(options: ScanOptions) -> Report:
    """Search dump files or a running process for keys, as `pudica scan` does."""
    return DumpScan(options).run()


@_taking(CheckOptions)
def check(options: CheckOptions) -> Report:
    """Run a program and search its memory, as `pudica check` does. Options override a scenario."""
    return check_program(scenario_of(options), None, options.progress)
