"""One run of a checked program, from its setup to its judged cases."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from pudica.lab.check import messages
from pudica.lab.check.canaries import Placeholders
from pudica.lab.check.capture.capturing import Capturer
from pudica.lab.check.capture.descriptors import file_id
from pudica.lab.check.capture.following import Follower
from pudica.lab.check.capture.frees import FREES, FreedBlocks
from pudica.lab.check.capture.given import GivenFiles
from pudica.lab.check.capture.labels import Labeller
from pudica.lab.check.key_use import follow_up_use
from pudica.lab.check.life.session import Failure, Session
from pudica.lab.check.life.stdin import ProgramInput
from pudica.lab.check.searches import Searches
from pudica.lab.inputs.scenario import Scenario
from pudica.lab.verdicts.search import SearchRules, judge_crash, judge_search
from pudica.reports.report import Case
from pudica.targets.host.evidence import Evidence
from pudica.validators.errors import InputError
from pudica.validators.keys.user_keys import UserKey

LIMITS = (
    "memory at the moments captured, not in the time between them, and what the program "
    "released, wrote or sent; and nonces only of the signatures that the lab saw"
)
FREES_LIMITS = "the blocks given to free and realloc, not those that a program's own pools reuse"


@dataclass(frozen=True)
class CheckInputs:
    """What all runs of one check share."""

    scenario: Scenario
    places: Placeholders
    keys: Sequence[UserKey]
    key_files: dict[Path, str]  # to the key's name
    stdin: ProgramInput
    folder: Path  # private, and deleted at the end
    keep_in: Path | None  # for the cores
    progress: Callable[[str], None]

    @property
    def work(self) -> Path:
        """The folder that {dir} stands for."""
        return Path(self.places.fill("{dir}"))


class ProgramRun:
    """Runs the program once: to capture its moments or, with `frees`, the blocks that it frees."""

    def __init__(self, inputs: CheckInputs, frees: bool = False) -> None:
        self._inputs, self._frees = inputs, frees
        self._scenario, self._places = scenario, places = inputs.scenario, inputs.places
        self.signs_of_use: dict[str, list[str]] = {}
        folder = Path(tempfile.mkdtemp(prefix="captures-", dir=inputs.folder))
        keeps_cores = inputs.keep_in is not None
        self._searches = Searches(inputs.keys, folder, keeps_cores, scenario.session_secrets)
        self._searches.scanner.is_thorough = scenario.require_complete
        self._given = GivenFiles(inputs.key_files, (inputs.work / name for name in scenario.files))
        self._follower: Follower = (
            FreedBlocks(self._searches, self._given)
            if frees
            else Capturer(
                self._searches, self._given, Labeller(places, inputs.keys), inputs.keep_in or folder
            )
        )
        self._session = Session(scenario, places, self._follower, inputs.progress)

    def run(self, excused: Sequence[str] = ()) -> list[Case]:
        """Run the program, and return the judged cases. `excused` keys need no sign of use."""
        follower, places = self._follower, self._places
        with closing(self._given), closing(follower):
            problems = self._run_program()
            follower.finish()
        stdin_key = self._given.key_names.get(file_id(os.fstat(0)))
        if stdin_key and self._inputs.stdin.was_read:
            follower.opened_keys.add(stdin_key)
        self.signs_of_use = uses = follow_up_use(
            self._inputs.keys,
            self._scenario,
            places,
            self._searches,
            outputs=(places.signature, places.output, self._session.load_output),
            handshakes=self._session.proven,
            opened=follower.opened_keys,
            proof_succeeded=self._session.proof_succeeded,
        )
        if self._scenario.session_secrets and not any(h.secrets for h in self._session.proven):
            problems.append("no session secret was learned, so none was searched for")
        problems += [
            f"the program shows no sign of using {name}: it never opened the file, and no "
            "signature or handshake verifies; --proof can show it in another way"
            for name, signs in uses.items()
            if not signs and name not in excused
        ]
        problems += [f"process {pid} ended uncaptured" for pid in sorted(self._session.uncaptured)]
        cases = self.cases(problems)
        return [replace(case, details=case.details | {"signs_of_use": uses}) for case in cases]

    def _run_program(self) -> list[str]:
        """Write the scenario's files, and run its setup and its program. Return what went wrong."""
        scenario, places = self._scenario, self._places
        for name, text in scenario.files.items():
            (self._inputs.work / name).write_text(places.fill(text), "utf-8")
        try:
            self._given.note()
            self._session.set_up()
            self._given.note()
            with self._inputs.stdin.opened() as stdin:
                self._session.run(stdin)
        except Failure as failure:
            if failure.output == places.output and not self._follower.started:
                raise InputError(messages.cannot_run(scenario, places)) from None
            words = messages.last_words(failure.output, scenario, places, self._searches.scanner)
            return [f"{failure}{words}"]
        return []

    @property
    def searches(self) -> Searches:
        """What the run has found."""
        return self._searches

    @property
    def name(self) -> str:
        """The program's name, for its cases."""
        is_known = self._follower.started or messages.program_title(self._scenario, self._places)
        return Path(self._scenario.command[0]).name if is_known else "program"

    def cases(self, problems: Sequence[str]) -> list[Case]:
        """Judge each moment that has been captured so far. `problems` count against all."""
        follower = self._follower
        moments = [moment for moment in self._scenario.moments if self._has_case(moment)]
        modelled = self._session.model.details()
        details = follower.program | modelled | self._searches.details
        return [
            replace(
                case,
                operations=len(self._session.proven),
                evidence=Evidence.MODEL if modelled else Evidence.NATIVE,
                controls=[*case.controls, *follower.controls],
                details=case.details | details,
            )
            for case in (self._case(each, problems) for each in moments or [follower.last_moment])
        ]

    def _has_case(self, moment: str) -> bool:
        denied = moment == "crash" and self._session.undumpable
        # A step that never ran must show, as a case without a capture.
        is_due = denied or any(step.name == moment for step in self._scenario.steps)
        has_news = self._searches.results[moment] or self._follower.problems[moment]
        return bool(has_news) or (is_due and not self._frees)

    def _case(self, moment: str, problems: Sequence[str]) -> Case:
        scenario, results = self._scenario, self._searches.results[moment]
        problems = [*problems, *self._follower.problems[moment]]
        limits = FREES_LIMITS if moment == FREES else LIMITS
        rules = SearchRules(limits, scenario.policy_at(moment), scenario.require_complete)
        if moment == "crash":
            return judge_crash(self.name, results, rules, problems, self._session.undumpable)
        return judge_search(self.name, moment, results, rules, problems)
