"""The Python API. Only the names in `__all__` are public; see docs/api.md."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pudica.attacks.base import Attack, Checked, Denied, Observations, Scene, Taken
from pudica.lab.check.checker import check_program
from pudica.lab.inputs.scenario import Scenario, load_scenario
from pudica.lab.output.provenance import now, stamped
from pudica.lab.run.catalogue import own_targets, pick
from pudica.lab.run.plan import make_plan
from pudica.lab.run.settings import Settings
from pudica.lab.scan.dumps import build_scanner, scan_dumps
from pudica.reports.comparison import compare
from pudica.reports.folder import write_report
from pudica.reports.json_file import load_report
from pudica.reports.report import Case, Report, Verdict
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
    "Problem",
    "ProcessService",
    "PudicaError",
    "Report",
    "Scene",
    "Secret",
    "Service",
    "Setup",
    "Taken",
    "Target",
    "Verdict",
    "builtin_target",
    "check",
    "compare",
    "load_report",
    "run",
    "scan",
    "weights_of",
    "write_report",
]

File = str | os.PathLike[str]
Files = File | Sequence[File]
Progress = Callable[[str], None]


def _names(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _paths(files: Files) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else [*map(Path, files)]


def _scenario(file: File | None) -> Scenario:
    return Scenario() if file is None else load_scenario(Path(file))


def _words(command: str | Sequence[File]) -> list[str]:
    if not isinstance(command, str):
        return [os.fspath(word) for word in command]
    try:
        return shlex.split(command)
    except ValueError as error:
        raise InputError(f"command: {error}") from None


def builtin_target(name: str) -> Target:
    """One of Pudica's own, to build on or to name as a control."""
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
    progress: Progress = lambda _: None,
) -> Report:
    """`pudica run`."""
    started, names = now(), (_names(targets), _names(attacks))
    plan = make_plan(*names, everything, require_native, bits, splits, seed=seed)
    return stamped(plan.run(progress), started)


def scan(
    dumps: Files,
    *,
    keys: Files = (),
    certificates: Files = (),
    find_aes: bool = False,
    password_file: File | None = None,
    policy: File | None = None,
    require_complete: bool = False,
    progress: Progress = lambda _: None,
) -> Report:
    """`pudica scan`."""
    started, public = now(), _paths(certificates)
    password = Path(password_file) if password_file else None
    scanner = build_scanner(_paths(keys), public, find_aes, password)
    rules = _scenario(policy).policy
    report = scan_dumps(_paths(dumps), scanner, rules, require_complete, bool(public), progress)
    return stamped(report, started)


def check(
    command: str | Sequence[File] = (),
    *,
    scenario: File | None = None,
    keys: Files = (),
    password_file: File | None = None,
    setup: str = "",
    ready: str = "",
    load: str = "",
    handshake: bool = False,
    timeout: float | None = None,
    env: Mapping[str, str] | None = None,
    require_complete: bool = False,
    progress: Progress = lambda _: None,
) -> Report:
    """`pudica check`. The other arguments override the scenario file."""
    started = now()
    plan = _scenario(scenario).overridden(
        _paths(keys),
        env or {},
        command=_words(command),
        password_file=password_file and Path(password_file),
        setup=setup,
        ready=ready,
        load=load,
        handshake=handshake,
        timeout=timeout,
        require_complete=require_complete,
    )
    return stamped(check_program(plan, None, progress), started)
