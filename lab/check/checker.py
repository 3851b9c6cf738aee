"""From a scenario to a report."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pudica.lab.check import baselines
from pudica.lab.check.canaries import Placeholders
from pudica.lab.check.life.stdin import ProgramInput
from pudica.lab.check.runs import CheckInputs, ProgramRun
from pudica.lab.check.searches import Searches
from pudica.lab.inputs.announcing import announce_fields
from pudica.lab.inputs.scenario import Scenario
from pudica.lab.inputs.sought import load_sought
from pudica.lab.verdicts.rule import skipped
from pudica.lab.verdicts.run import judge_run
from pudica.lab.verdicts.search import with_model_control
from pudica.reports.report import Case, Report
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import this_machine
from pudica.validators.common.native import native_file
from pudica.validators.errors import InputError
from pudica.validators.keys.user_keys import UserKey

# The run for --frees takes no cores, so it cannot show this sign of use.
IN_MEMORY = ["held it in memory"]
RANDOMISING = "checking again, with randomised addresses"


class _FinishedRun(NamedTuple):
    cases: list[Case]
    searches: Searches
    is_hooked: bool = False  # it is the run for --frees


def check_program(
    scenario: Scenario,
    keep_in: Path | None = None,
    progress: Callable[[str], None] = lambda _: None,
    checkpoint: Callable[[Report], None] = lambda _: None,
) -> Report:
    """Run the scenario's program, search wherever it put its keys, and return a case a moment.

    The cores are kept in `keep_in`, if given. If the check is cut off, `checkpoint` gets what it
    has found.
    """
    if not scenario.command:
        raise InputError("name a program after --, or give a --scenario that has a command")
    gate = baselines.gate_of(scenario, progress)
    own = load_sought(scenario)
    announce_fields(own.values(), progress)
    with tempfile.TemporaryDirectory(prefix="pudica-") as name:
        runs_again = scenario.frees or scenario.explain or gate
        stdin = ProgramInput(Path(name, "stdin") if runs_again else None)

        def check(variant: Scenario = scenario) -> list[Case]:
            with tempfile.TemporaryDirectory(prefix="pudica-") as folder:
                inputs = _inputs(variant, own, stdin, Path(folder), keep_in, progress)
                return _check_once(inputs, checkpoint)

        def check_randomised() -> list[Case]:
            from pudica.lab.check.explain import explainer

            progress(RANDOMISING)
            cases = check(replace(scenario, explain=False))
            return explainer.unexplained(cases, explainer.ONLY_RANDOMISED)

        # What a baseline accepts at fixed addresses must hold at random ones too.
        ways = [check, check_randomised] if gate and _fixes_addresses(scenario) else [check]
        cases, notes = gate(ways) if gate else (check(), [])
    # Captures ignore protection keys, real or modelled, so only modelled RTM could hide a leak.
    if any(c.has_passed and "model_commits" in c.details for c in cases):
        progress("running the model's control")
        control = _unwiped_case()
        cases = [with_model_control(case, control) for case in cases]
    return replace(_report(cases), notes=notes)


def _fixes_addresses(scenario: Scenario) -> bool:
    if not scenario.explain:
        return False
    from pudica.lab.check.explain import explainer

    return not explainer.explain_lacks()


def _inputs(
    scenario: Scenario,
    own: Mapping[Path, UserKey],
    stdin: ProgramInput,
    folder: Path,
    keep_in: Path | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> CheckInputs:
    """Make fresh keys for the placeholders, and put them beside the user's own."""
    same_sizes = bool(scenario.baseline or scenario.write_baseline)
    places = Placeholders(folder, scenario.texts(), same_sizes)
    if not (keys := [*places.keys.values(), *own.values()]) and not scenario.session_secrets:
        raise InputError(
            "there is no key to search for: put {rsa}, {p256}, {ed25519} or {aes} in the "
            "program's arguments, or give --key"
        )
    key_files = places.key_files | {path: key.name for path, key in own.items()}
    return CheckInputs(scenario, places, keys, key_files, stdin, folder, keep_in, progress)


def _check_once(inputs: CheckInputs, checkpoint: Callable[[Report], None]) -> list[Case]:
    """Make one whole check, and return its cases, explained if that is asked."""
    if lacking := this_machine().lacks("ptrace"):
        verdict, reason = skipped(lacking)
        return [Case(ProgramRun(inputs).name, "exit", verdict, Evidence.NATIVE, reason)]
    start_afresh = partial(_start_afresh, inputs, _contents(inputs.folder))
    if inputs.scenario.explain:
        return _run_explained(inputs, start_afresh, checkpoint)
    return _cases(_run_all(inputs, start_afresh, checkpoint))


def _run_all(
    inputs: CheckInputs, start_afresh: Callable[[], None], checkpoint: Callable[[Report], None]
) -> list[_FinishedRun]:
    """Run the program, and once more for --frees."""
    finished: list[_FinishedRun] = []
    run = ProgramRun(inputs)
    try:
        finished.append(_FinishedRun(run.run(), run.searches))
        if inputs.scenario.frees:
            excused = [name for name, signs in run.signs_of_use.items() if signs == IN_MEMORY]
            run = ProgramRun(inputs, frees=True)
            inputs.progress("starting again, to search what is freed")
            start_afresh()
            finished.append(_FinishedRun(run.run(excused), run.searches, is_hooked=True))
    except (KeyboardInterrupt, SystemExit, OSError):
        judged = {case.attack for case in _cases(finished)}
        rest = [case for case in run.cases(["the check was cut off"]) if case.attack not in judged]
        checkpoint(_report([*_cases(finished), *rest]))
        raise
    return finished


def _run_explained(
    inputs: CheckInputs, start_afresh: Callable[[], None], checkpoint: Callable[[Report], None]
) -> list[Case]:
    """Run the program so that its addresses repeat, and then rerun it to explain its copies."""
    from pudica.lab.check.explain import explainer

    if lacking := explainer.explain_lacks():
        inputs.progress(f"no copy can be explained: {lacking}")
        return explainer.unexplained(_cases(_run_all(inputs, start_afresh, checkpoint)), lacking)
    with explainer.repeatable(inputs) as fixed:
        finished = _run_all(fixed, start_afresh, checkpoint)
        cases = _cases(finished)
        try:
            cases = [
                case
                for run in finished
                for case in explainer.explain(
                    run.cases, explainer.Original(fixed, run.searches, start_afresh, run.is_hooked)
                )
            ]
        except (KeyboardInterrupt, SystemExit):
            checkpoint(_report(cases))
            raise
    if all(case.has_passed for case in cases):
        # What is left in memory can depend on the addresses, so a pass must hold without them too.
        inputs.progress(RANDOMISING)
        start_afresh()
        plain = _cases(_run_all(inputs, start_afresh, checkpoint))
        if not all(case.has_passed for case in plain):
            return explainer.unexplained(plain, explainer.ONLY_RANDOMISED)
    return cases


def _cases(finished: list[_FinishedRun]) -> list[Case]:
    return [case for run in finished for case in run.cases]


def _contents(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def _start_afresh(inputs: CheckInputs, fresh: dict[Path, bytes]) -> None:
    """Leave the placeholders as the first run found them, but for a new port."""
    aside = Path(tempfile.mkdtemp(dir=inputs.folder))
    files = [path for path in inputs.folder.iterdir() if not path.is_dir()]
    for path in filter(Path.exists, [inputs.work, *files]):
        path.rename(aside / path.name)
    inputs.work.mkdir(0o700)
    for path, content in fresh.items():
        path.touch(0o600)
        path.write_bytes(content)
    inputs.places.renew_port()


def _report(cases: list[Case]) -> Report:
    return Report("check", *judge_run(cases), asdict(this_machine()), cases)


def _unwiped_case() -> Case:
    """Check the model's control, a transaction without its wipe, and return its last case."""
    scenario = Scenario([str(native_file("lab-unwiped")), "{aes}"])
    with tempfile.TemporaryDirectory(prefix="pudica-") as name:
        return ProgramRun(_inputs(scenario, {}, ProgramInput(None), Path(name))).run()[-1]
