"""From a scenario to a report."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from pudica.lab.check.canaries import Placeholders
from pudica.lab.check.capturing import Capturer, file_id
from pudica.lab.check.key_use import follow_up_use, tail
from pudica.lab.check.searches import Searches
from pudica.lab.check.session import Failure, Session
from pudica.lab.inputs.scenario import MOMENTS, Scenario
from pudica.lab.inputs.sought import load_sought
from pudica.lab.verdicts.rule import skipped
from pudica.lab.verdicts.run import judge_run
from pudica.lab.verdicts.search import SearchRules, judge_crash, judge_search, with_model_control
from pudica.reports.report import Case, Report
from pudica.targets.host.evidence import Evidence
from pudica.targets.host.machine import this_machine
from pudica.validators.common.native import native_file
from pudica.validators.errors import InputError

LIMITS = "the moments captured, not the time between them"
OUTPUT_SHOWN = 200


def check_program(
    scenario: Scenario,
    keep_in: Path | None = None,
    progress: Callable[[str], None] = lambda _: None,
    checkpoint: Callable[[Report], None] = lambda _: None,
) -> Report:
    """Run the scenario's program, search its memory, and return a case for each moment.

    The cores are kept in `keep_in`, if given. If the check is cut off, `checkpoint` gets what it
    has found.
    """
    if not scenario.command:
        raise InputError("name a program after --, or give a --scenario that has a command")
    with tempfile.TemporaryDirectory(prefix="pudica-") as name:
        check = _Check(scenario, Path(name), keep_in, progress)
        if lacking := this_machine().lacks("ptrace"):
            verdict, reason = skipped(lacking)
            cases = [Case(check.name, "exit", verdict, Evidence.NATIVE, reason)]
        else:
            try:
                cases = check.run()
            except (KeyboardInterrupt, SystemExit, OSError):
                checkpoint(_report(check.cases(["the check was cut off"])))
                raise
    # Captures ignore protection keys, real or modelled, so only modelled RTM could hide a leak.
    if any(c.has_passed and "model_commits" in c.details for c in cases):
        progress("running the model's control")
        control = _unwiped_case()
        cases = [with_model_control(case, control) for case in cases]
    return _report(cases)


def _report(cases: list[Case]) -> Report:
    return Report("check", *judge_run(cases), asdict(this_machine()), cases)


def _unwiped_case() -> Case:
    """Check the model's control, a transaction without its wipe, and return its last case."""
    scenario = Scenario([str(native_file("lab-unwiped")), "{aes}"])
    with tempfile.TemporaryDirectory(prefix="pudica-") as name:
        return _Check(scenario, Path(name), None, lambda _: None).run()[-1]


def _last_line(path: Path) -> str:
    return tail(path).decode(errors="replace").strip().rpartition("\n")[2][:OUTPUT_SHOWN]


class _Check:
    """One check of one program: its keys, its session, and the cases that come of them."""

    def __init__(
        self,
        scenario: Scenario,
        folder: Path,
        keep_in: Path | None,
        progress: Callable[[str], None],
    ) -> None:
        self.name = Path(scenario.command[0]).name
        self._scenario = scenario
        self._places = places = Placeholders(folder, scenario.texts())
        own = load_sought(scenario)
        self._keys = [*places.keys.values(), *own.values()]
        if not self._keys:
            raise InputError(
                "there is no key to search for: put {rsa}, {p256}, {ed25519} or {aes} in the "
                "program's arguments, or give --key"
            )
        self._searches = Searches(self._keys, folder, keep_in is not None)
        paths = places.key_files | {path: key.name for path, key in own.items()}
        key_files = {file_id(path.stat()): name for path, name in paths.items()}
        self._capturer = Capturer(self._searches, key_files, keep_in or folder)
        self._key_on_stdin = key_files.get(file_id(os.fstat(0)))
        self._session = Session(scenario, places, self._capturer, progress)

    def run(self) -> list[Case]:
        """Run the program, and return the judged cases."""
        scenario, capturer = self._scenario, self._capturer
        for name, text in scenario.files.items():
            Path(self._places.fill("{dir}"), name).write_text(self._places.fill(text), "utf-8")
        problems = []
        try:
            self._session.run()
        except Failure as failure:
            last_words = self._last_words(failure.output)
            if failure.output == self._places.output and not capturer.started:
                raise InputError(f"cannot run {_last_line(failure.output)}") from None
            problems.append(f"{failure}{last_words}")
        capturer.search_released()
        with suppress(OSError):
            if self._key_on_stdin and os.lseek(0, 0, os.SEEK_CUR):
                capturer.opened_keys.add(self._key_on_stdin)
        uses = follow_up_use(
            self._keys,
            scenario,
            self._places,
            self._searches,
            outputs=(self._places.signature, self._places.output, self._session.load_output),
            handshakes=self._session.proven,
            opened=capturer.opened_keys,
        )
        problems += [
            f"the program shows no sign of using {name}: it never opened the file, and no "
            "signature or handshake verifies"
            for name, signs in uses.items()
            if not signs
        ]
        problems += [f"process {pid} ended uncaptured" for pid in sorted(self._session.uncaptured)]
        cases = self.cases(problems)
        return [replace(case, details=case.details | {"signs_of_use": uses}) for case in cases]

    def cases(self, problems: Sequence[str]) -> list[Case]:
        """Judge each moment that has been captured so far. `problems` count against all."""
        cases = [self._case(moment, problems) for moment in MOMENTS if self._has_case(moment)]
        operations = len(self._session.proven)
        modelled = self._session.model.details()
        evidence = Evidence.MODEL if modelled else Evidence.NATIVE
        details = self._capturer.program | modelled
        return [
            replace(case, operations=operations, evidence=evidence, details=case.details | details)
            for case in cases or [self._case("exit", problems)]
        ]

    def _has_case(self, moment: str) -> bool:
        denied = moment == "crash" and self._session.undumpable
        return bool(self._capturer.results[moment] or self._capturer.problems[moment] or denied)

    def _case(self, moment: str, problems: Sequence[str]) -> Case:
        scenario, results = self._scenario, self._capturer.results[moment]
        problems = [*problems, *self._capturer.problems[moment]]
        rules = SearchRules(LIMITS, scenario.policy, scenario.require_complete)
        if moment == "crash":
            return judge_crash(self.name, results, rules, problems, self._session.undumpable)
        return judge_search(self.name, moment, results, rules, problems)

    def _last_words(self, output: Path | None) -> str:
        """Return the last line of `output`, to end a message with, if all keys are canaries.

        A program can print the user's own key in more ways than any search knows.
        """
        if self._scenario.keys or self._scenario.derived:
            return " (its output is withheld, as it might show your key)" if output else ""
        return f": {words}" if output and (words := _last_line(output)) else ""
