"""Gathers what the tests found into one report, in the process that controls the session."""

from collections.abc import Sequence
from dataclasses import replace

import pytest

from pudica.lab.output.checkpoints import Checkpoints
from pudica.lab.plugin.cases import Cases, case_test_id
from pudica.lab.plugin.hosts import join_values, outlive_lost_hosts
from pudica.lab.run.claims import claims_left_out
from pudica.lab.verdicts.merging import demanding_a_lab_case, merge, part_for_ended_test
from pudica.reports.json_file import from_json
from pudica.reports.report import Report
from pudica.reports.terminal import report_text
from pudica.reports.text import listed
from pudica.validators.errors import PudicaError

COMMAND = "pytest"
ENDED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)


def _named(test: str, number: int, report: Report) -> Report:
    prefix = f"{test} #{number}" if number > 1 else test
    cases = [replace(c, target=f"{prefix} {c.target}".rstrip()) for c in report.cases]
    return replace(report, cases=cases)


class Gatherer:
    """The plugin that merges the tests' results into one report, and saves it."""

    def __init__(self, config: pytest.Config, cases: Cases | None) -> None:
        out = config.option.pudica_out
        self._cases, self._planned = cases, cases.test_ids if cases else []
        self._selected = self._planned
        targets = cases.plan.targets + cases.plan.slow_targets if cases else []
        self._claims = claims_left_out(targets, attacks=[])
        self._results: dict[str, list[Report]] = {}
        self._collected: set[str] = set()  # any of them may make a check
        self._ended: set[str] = set()
        self._lost_tests = False
        self._report: Report | None = None
        folder = config.invocation_params.dir / out if out else None
        self._checkpoints = Checkpoints(folder, [COMMAND, *config.invocation_params.args])
        try:
            self._checkpoints.begin(COMMAND)
        except PudicaError as error:
            raise pytest.UsageError(f"pudica: {error}") from None

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, config: pytest.Config) -> None:
        join_values(config)
        outlive_lost_hosts(config)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        """Note which tests were collected, and which of the planned ones are among them."""
        self._selected = [test for test in self._planned if test in ids]
        self._collected.update(ids)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        """Note a worker that crashed, as tests may have been lost with it."""
        self._lost_tests |= error is not None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._lost_tests |= report.failed

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Take a test's results, and save the report so far."""
        if report.when == "teardown" or report.failed:
            self._ended.add(report.nodeid)
        if (texts := getattr(report, "pudica", None)) is None:
            return
        parts, found = self._results.get(report.nodeid, []), [*map(from_json, texts)]
        explained = not all(part.has_passed for part in parts + found)
        if not (report.passed or explained or report.nodeid in self._planned):
            found.append(part_for_ended_test(report.skipped and not hasattr(report, "wasxfail")))
        if found:
            for part in found:
                parts.append(
                    _named(report.nodeid, len(parts) + 1, part) if part.is_search else part
                )
            self._results[report.nodeid] = parts
            self._checkpoints.checkpoint(self._merged())

    def _merged(self) -> Report:
        order = [*self._planned, *sorted(self._results.keys() - self._planned)]
        parts = [part for test in order for part in self._results.get(test, ())]
        if not self._cases:
            return merge(COMMAND, parts)
        plan = self._cases.plan
        report = merge(COMMAND, parts, plan.settings.named, plan.settings.require_native)
        report = demanding_a_lab_case(report, parts)
        left = [test for test in self._planned if test not in self._selected]
        deselected = [f"Deselected: {listed(left)}."] if left else []
        notes = plan.notes + deselected + report.notes
        waiting = [test for test in self._selected if test not in self._results]
        # The parts know nothing of a target whose cases were all deselected.
        not_run = [
            c for c in self._claims if case_test_id(c.target, c.attack) not in self._selected
        ]
        return replace(
            report, seed=plan.settings.seed, notes=notes, unfinished=waiting, not_run=not_run
        )

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        """Save the last report, and fail the session unless that is a pass."""
        report = self._merged()
        stopped = exitstatus not in ENDED or session.shouldstop or session.shouldfail
        if stopped or self._lost_tests or self._collected - self._ended or report.unfinished:
            self._checkpoints.checkpoint(report)
            self._report = self._checkpoints.abandon("pytest did not finish every test")
        else:
            self._report = self._checkpoints.finish(report)
        # Each test can pass while the run does not: no case passed, or only in the model.
        if not self._report.has_passed:
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._report:
            terminalreporter.section("pudica")
            terminalreporter.write_line(report_text(self._report))
